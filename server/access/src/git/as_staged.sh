#!/bin/sh
# Git's filter for a hidden file, whose path is $1. For a stand-in it gives git what is staged, so that counts as unchanged.
# It also stops what would end half way at a stand-in, which git can't replace.

# shellcheck source=server/access/src/git/caller.sh
. "${0%/*}/caller"

is_staged() {
    size=$(git cat-file -s ":$1" 2>/dev/null) || return
    [ "$size" -gt 0 ] || git cat-file -e "HEAD:$1" 2>/dev/null && return
    # A file that was only announced, with `git add -N`, is in the index as empty.
    ! git diff --cached --quiet --ita-invisible-in-index -- ":(literal)$1"
}

parent_of() {
    sed -n 's/^PPid:[[:space:]]*//p' "/proc/$1/status" 2>/dev/null
}

# Whether any file but the hidden ones has changes. `git diff` gets the arguments.
others_differ() {
    ! env -u GIT_INDEX_FILE git diff --quiet --ignore-submodules "$@" -- :/ ':(exclude,attr:coderd-hidden)'
}

# Has git take the file for changed, if the daemon has said that it is. Its stand-in then has a date in the future.
# The notice is what no commit has.
show_change() {
    if git config coderd.showChanges >/dev/null && [ "$(date -r "./$1" +%s)" -gt "$(date +%s)" ]; then
        exec cat "${0%/*}/notice"
    fi
}

# Git locks the index before it stages a file. A command that only looks, such as `git diff`, must not fail.
may_stage() {
    [ -e "$(git rev-parse --git-path index).lock" ]
}

refuse_staging() {
    printf "%s is hidden, so only the user can stage it. Leave it out with the pathspec ':!%s'.\n" "$1" "$1" >&2
    exit 1
}

is_stored() {
    git cat-file -e "$(git -c filter.coderd.clean= -c filter.coderd.required=false hash-object -- "$1")" 2>/dev/null
}

check_any_patch
if ! is_stand_in "$1"; then
    # This is the real file, which the command has been shown. If git were told that it has no changes, it would note that in the
    # index, and the user's own git would believe it.
    if ! may_stage || is_stored "$1"; then
        exec cat
    fi
    refuse_staging "$1"
fi

# A stash has another process fill an index, whose name ends in the stash's own process id.
case $GIT_INDEX_FILE in
*.stash.*) git=${GIT_INDEX_FILE##*.} ;;
*) git=$PPID ;;
esac
case $(words_of "$git") in
# A stash would stop with the work taken out of the tree. One that names its paths does not.
"stash"*" -- "?*) ;;
"stash " | "stash -"* | "stash push "* | "stash save "* | "stash create autostash ")
    printf "%s is hidden, so nothing was stashed. Send 'git stash' by itself, and not through a script.\n" "$1" >&2
    exit 1
    ;;
# A merge that fails resets every file, and then brings back the changes from such a stash.
"stash create ")
    if [ "$git" = "$PPID" ]; then
        # It is only looking. It would fail if a file that seemed to have changes turned out to have none.
        show_change "$1"
    elif words_of "$(parent_of "$git")" | grep -q '^merge ' && { others_differ --cached || others_differ; }; then
        printf "%s is hidden and has changes, so a merge that failed would lose the other uncommitted work. Nothing was merged. Commit or stash that work first.\n" "$1" >&2
        exit 1
    fi
    ;;
# These refuse to begin if they would replace a file that has changes.
"switch "* | "checkout "* | "merge "* | "pull "* | "rebase "* | "cherry-pick "* | "revert "* | "am "* | "reset "* | \
    "stash pop "* | "stash apply "* | "stash branch "*)
    show_change "$1"
    ;;
esac
if is_staged "$1"; then
    exec git cat-file blob ":$1"
fi
if may_stage; then
    refuse_staging "$1"
fi
