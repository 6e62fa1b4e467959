#!/bin/sh
# Git's filter for an ordinary file, whose path is $1. It passes the file as it is, but stages none that has gained the notice,
# whose start is in a file beside this script.

# shellcheck source=server/access/src/git/caller.sh
. "${0%/*}/caller"

has_notice() {
    grep -qsIFf "${0%/*}/notice" -- "$@"
}

check_any_patch
# Git locks the index before it stages a file. A command that only looks, such as `git diff`, must not fail.
if has_notice "./$1" && [ -e "$(git rev-parse --git-path index).lock" ] && ! git cat-file blob ":$1" 2>/dev/null | has_notice; then
    printf '%s has in it the notice that stands for a hidden file. Put it right, or leave it out.\n' "$1" >&2
    exit 1
fi
exec cat
