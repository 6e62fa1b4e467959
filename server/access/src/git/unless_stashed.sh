#!/bin/sh
# Git's filter for a file that git can read and can't change, whose path is $1. It passes the file as it is, but not into a stash,
# which would stop half way at it. Git makes a stash in an index of its own.

case $GIT_INDEX_FILE in *.stash.*)
    printf "%s can't be stashed in the sandbox, so nothing was. Stash the rest with: git stash push -- :/ ':!/%s'\n" "$1" "$1" >&2
    exit 1
    ;;
esac
exec cat
