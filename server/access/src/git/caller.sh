#!/bin/sh
# What our filters need in order to tell which git has run them.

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

# Git reads each file of a patch before it changes any. If it has locked the index, it may be looking at a file for another reason.
refuse_patch() {
    [ ! -e "$(git rev-parse --git-path index).lock" ] || return 0
    printf "The sandbox stopped git's patch at %s, which it guards. None of the patch is applied. Leave that file out with --exclude, or tell the user.\n" "$1" >&2
    exit 1
}
