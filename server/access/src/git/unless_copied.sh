#!/bin/sh
# Git's filter for a file that is named like a hidden one, whose path is $1. It passes the file as it is, unless that is a copy of
# the notice, which is beside this script. A short file has only the start of the notice.

start=$(head -c 200 2>/dev/null <"$1" | tr '\0' 0)
case $(cat "$(dirname "$0")/notice") in
"$start"*)
    if [ ${#start} -gt 1 ]; then
        printf '%s is only a copy of the notice that stands for a hidden file. Delete it, or leave it out.\n' "$1" >&2
        exit 1
    fi
    ;;
esac
exec cat
