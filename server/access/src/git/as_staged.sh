#!/bin/sh
# Git's filter for a hidden file, whose path is $1. It gives git what is staged already, so the file counts as unchanged.

is_staged() {
    size=$(git cat-file -s ":$1" 2>/dev/null) || return
    [ "$size" -gt 0 ] || git cat-file -e "HEAD:$1" 2>/dev/null && return
    # A file that was only announced, with `git add -N`, is in the index as empty.
    ! git diff --cached --quiet --ita-invisible-in-index -- ":(literal)$1"
}

# A stash would stop half way at a stand-in, with the work taken out of the tree. One that names its paths does not.
if [ ! -w "$1" ]; then
    # A stash has another process fill an index, whose name ends in the stash's own process id.
    case $GIT_INDEX_FILE in
    *.stash.*) git=${GIT_INDEX_FILE##*.} ;;
    *) git=$PPID ;;
    esac
    caller=$(tr '\0' ' ' 2>/dev/null <"/proc/$git/cmdline")
    case ${caller#* } in
    *" -- "*) ;;
    "stash " | "stash -"* | "stash push "* | "stash save "* | "stash create autostash ")
        printf "%s is hidden, so nothing was stashed. Send 'git stash' by itself, and not through a script.\n" "$1" >&2
        exit 1
        ;;
    esac
fi
if is_staged "$1"; then
    exec git cat-file blob ":$1"
fi
# Git locks the index before it stages a file. A command that only looks, such as `git diff`, must not fail.
if [ -e "$(git rev-parse --git-path index).lock" ]; then
    printf "%s is hidden, so only the user can stage it. Leave it out with the pathspec ':!%s'.\n" "$1" "$1" >&2
    exit 1
fi
