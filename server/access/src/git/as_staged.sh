#!/bin/sh
# Git's filter for a hidden file, whose path is $1. It gives git what is staged already, so the file counts as unchanged.

is_staged() {
    size=$(git cat-file -s ":$1" 2>/dev/null) || return
    [ "$size" -gt 0 ] || git cat-file -e "HEAD:$1" 2>/dev/null && return
    # A file that was only announced, with `git add -N`, is in the index as empty.
    ! git diff --cached --quiet --ita-invisible-in-index -- ":(literal)$1"
}

# An automatic stash would stop half way at this file, with the work in neither the tree nor the stash. Reading joins git's words.
read -r caller 2>/dev/null <"/proc/$PPID/cmdline"
case $caller in *stashcreateautostash)
    printf "%s is hidden, so git can't stash by itself. Nothing has changed. Run 'git stash', and then leave out --autostash.\n" "$1" >&2
    exit 1
    ;;
esac
if is_staged "$1"; then
    exec git cat-file blob ":$1"
fi
# Git locks the index before it stages a file. A command that only looks, such as `git diff`, must not fail.
if [ -e "$(git rev-parse --git-path index).lock" ]; then
    printf "%s is hidden, so only the user can stage it. Leave it out with the pathspec ':!%s'.\n" "$1" "$1" >&2
    exit 1
fi
