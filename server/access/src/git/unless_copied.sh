#!/bin/sh
# Git's filter for a file that is named like a hidden one, whose path is $1. It passes the file as it is, but stages no copy of the
# notice, which is beside this script. A short file has only the start of the notice.

start=$(head -c 200 2>/dev/null <"$1" | tr '\0' 0)
case $(cat "$(dirname "$0")/notice") in
"$start"*)
    # Git locks the index before it stages a file. A command that only looks, such as `git diff`, must not fail.
    if [ ${#start} -gt 2 ] && [ -e "$(git rev-parse --git-path index).lock" ] &&
        [ "$(git cat-file blob ":$1" 2>/dev/null)" != "$start" ]; then
        printf '%s is only a copy of the notice that stands for a hidden file. Put it right, or leave it out.\n' "$1" >&2
        exit 1
    fi
    ;;
esac
exec cat
