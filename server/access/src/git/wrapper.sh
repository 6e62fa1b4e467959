#!/usr/bin/env bash
# Commands run this in the place of git where no system call can be held. Git applies a patch by deleting every file in it and
# then writing each anew, so it would leave files deleted if it could not write one. This refuses such a patch first.

while IFS= read -r git && [[ $git -ef $0 ]]; do :; done <<<"$(type -ap git)"
if [[ ! $git ]]; then
    echo 'git: command not found' >&2
    exit 127
fi
own=()
while [[ $1 == -* ]]; do
    if [[ $1 == -[Cc] || $1 == --git-dir || $1 == --work-tree ]] && (($# > 1)); then
        own+=("$1")
        shift
    fi
    own+=("$1")
    shift
done
case $1 in
apply | am) ;;
# These would write a stand-in anew unless the index has its times.
checkout | switch | restore | reset)
    "$git" "${own[@]}" update-index -q --refresh >/dev/null 2>&1
    exec "$git" "${own[@]}" "$@"
    ;;
*) exec "$git" "${own[@]}" "$@" ;;
esac
for word; do
    case $word in
    --cached | --continue | --resolved | -r | --skip | --abort | --quit | --show-* | --retry | -h | --help) exec "$git" "${own[@]}" "$@" ;;
    --stat | --numstat | --summary) [[ " $* " == *" --apply "* ]] || exec "$git" "${own[@]}" "$@" ;;
    esac
done

copies=$(mktemp -d) || exit
trap 'rm -rf "$copies"' EXIT
words=("$1")
# Those of them that decide which files a patch names.
naming=()
while shift && (($# > 0)); do
    word=$1
    case $word in
    -[pC])
        word=$1$2
        shift
        ;;
    --whitespace | --directory | --exclude | --include | --patch-format)
        word=$1=$2
        shift
        ;;
    [!-]*)
        # A pipe can be read only once.
        if [[ -p $word ]]; then
            word=$copies/$#
            cat "$1" >"$word"
        fi
        ;;
    esac
    words+=("$word")
    case $word in -p* | --directory=* | --exclude=* | --include=* | --recount | [!-]*) naming+=("$word") ;; esac
done

# A patch that renames a file has the old name as its new one when it is reversed.
list() {
    "$git" "${own[@]}" apply --numstat -z "${naming[@]}" <"$1" 2>/dev/null &&
        "$git" "${own[@]}" apply --numstat -z --reverse "${naming[@]}" <"$1" 2>/dev/null
}

patch=/dev/null
if ! list "$patch" >/dev/null && [[ ! -t 0 ]]; then
    patch=$copies/input
    cat >"$patch"
    exec <"$patch"
fi
top=$("$git" "${own[@]}" rev-parse --show-toplevel 2>/dev/null) || top=$PWD
list "$patch" | while IFS=$'\t' read -r -d '' _ _ name; do
    path=$top/$name
    while [[ ! -e $path && $path == */* ]]; do
        path=${path%/*}
    done
    # Git can replace a file that only its mode keeps from being written.
    if [[ ! -L $path && ! -w $path ]] && ! touch -r "$path" "$path" 2>/dev/null; then
        echo "The sandbox stopped git's patch at $name, which it guards. None of the patch is applied. Leave that file out with --exclude, or tell the user." >&2
        exit 1
    fi
done || exit
"$git" "${own[@]}" "${words[@]}"
