#!/bin/sh
# Git's filter for a hidden file, whose path is $1. It gives git what is staged already, so the file counts as unchanged.

# A file that was only announced, with `git add -N`, is staged as empty.
size=$(git cat-file -s ":$1" 2>/dev/null)
if [ "${size:-0}" -gt 0 ] || git cat-file -e "HEAD:$1" 2>/dev/null; then
    exec git cat-file blob ":$1"
fi
printf "%s is hidden, so only the user can stage it. Leave it out with the pathspec ':!%s'.\n" "$1" "$1" >&2
exit 1
