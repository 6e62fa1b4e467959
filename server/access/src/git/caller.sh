#!/bin/sh
# What our filters need in order to tell which git has run them, and on what.

# Whether a hidden file is out of the command's reach. A stand-in is on a read-only mount, or in a folder that is, while the real file
# may be read-only by its mode.
is_stand_in() {
    [ ! -w "$1" ] || return
    [ ! -r "$1" ] || [ ! -w "$(dirname "./$1")" ] || [ "$(find "./$1" -prune -perm -200)" ]
}

# Prints the command and the arguments of the git whose process id is $1, each followed by a space. Git's own options are left out.
words_of() {
    tr '\0' '\n' 2>/dev/null <"/proc/$1/cmdline" | {
        read -r word
        while read -r word; do
            case $word in
            -C | -c | --git-dir | --work-tree) read -r word ;;
            -*) ;;
            *) break ;;
            esac
        done
        printf '%s ' "$word"
        tr '\n' ' '
    }
}

# Whether the git that has run this filter applies a patch that our wrapper has not checked. Git names its command to its children
# only while it writes a trace, as it does wherever there is a wrapper.
has_unchecked_patch() {
    [ "${GIT_TRACE2_PARENT_NAME##*/}" = apply ] && [ "$CODERD_WRAPPERS" ] && [ ! "$CODERD_HAS_CHECKED_PATCH" ]
}

# Git reads each file of a patch before it changes any. The monitor ends it then, if it could not finish.
check_any_patch() {
    if has_unchecked_patch; then
        bash "$CODERD_WRAPPERS/../monitor" "$PPID" </dev/null >/dev/null
    fi
}
