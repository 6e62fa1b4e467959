#!/usr/bin/env bash
# Checks a patch where no system call can be held. Git applies one by deleting every file in it and then writing each anew, so it
# would leave files deleted if it could not write one.
#
# The functions find git's program and its own options in the array `git`.
declare -a git

# Reads `apply` or `am` and its arguments. It fails if they change no file, or give no patch.
read_words() {
    local word is_report='' is_forced=''
    words=("$1")
    # The places in `words` of the files that hold the patch, and the options that decide which files the patch names.
    places=()
    naming=()
    resumes=''
    while shift && (($# > 0)); do
        word=$1
        case $word in
        --cached | --abort | --quit | --show-* | -h | --help) return 1 ;;
        --continue | --resolved | -r | --skip | --retry) resumes=$word ;;
        --check | --stat | --numstat | --summary) is_report=yes ;;
        --apply) is_forced=yes ;;
        -[pC])
            word=$1$2
            shift
            ;;
        --whitespace | --directory | --exclude | --include | --patch-format | --empty | --quoted-cr | --resolvemsg)
            word=$1=$2
            shift
            ;;
        - | [!-]*) places+=("${#words[@]}") ;;
        esac
        case $word in -p* | --directory=* | --exclude=* | --include=* | --recount) naming+=("$word") ;; esac
        words+=("$word")
    done
    [[ $is_forced || ! $is_report ]]
}

# Whether a word names something that only git itself could read, and only once.
is_stream() {
    [[ $1 == - || $1 == /dev/* || $1 == /proc/* || -p $1 ]]
}

# Prints the patches in some mailboxes. A mail may have its patch in another encoding.
unpack_mail() {
    local mails mail
    mails=$(mktemp -d) || return
    "${git[@]}" mailsplit -b -o"$mails" -- "$@" >/dev/null
    for mail in "$mails"/*; do
        "${git[@]}" mailinfo /dev/null "$mails/patch" <"$mail" >/dev/null && cat "$mails/patch"
    done
    rm -rf "$mails"
}

# Lists the files that the patches in some files change. A reversed patch has the old name of a renamed file as its new one.
list_files() {
    local direction
    for direction in --no-reverse --reverse; do
        if [[ ${words[0]} == am ]]; then
            unpack_mail "$@" | "${git[@]}" -C "$top" apply --numstat -z "$direction" "${naming[@]}"
        else
            "${git[@]}" apply --numstat -z "$direction" "${naming[@]}" -- "$@"
        fi
    done
}

# Fails if git could not write one of the files that the patches in some files change.
check_patches() {
    local top name path
    top=$("${git[@]}" rev-parse --show-toplevel 2>/dev/null) || top=$PWD
    list_files "$@" 2>/dev/null | while IFS=$'\t' read -r -d '' _ _ name; do
        path=$top/$name
        while [[ ! -e $path && $path == */* ]]; do
            path=${path%/*}
        done
        # Git can replace a file that only its mode keeps from being written.
        if [[ ! -L $path && ! -w $path ]] && ! touch -r "$path" "$path" 2>/dev/null; then
            echo "The sandbox stopped git's patch at $name, which it guards. None of the patch is applied. Leave that file out with --exclude, or tell the user." >&2
            exit 1
        fi
    done
}

# Checks the mails that are left of a series which has stopped, as with the options that it began with.
check_series() (
    folder=$("${git[@]}" rev-parse --absolute-git-dir)/rebase-apply
    read -r first 2>/dev/null <"$folder/next" || return 0
    [[ $resumes == --retry ]] || first=$((first + 1))
    mails=()
    for mail in "$folder"/[0-9]*; do
        ((10#${mail##*/} >= first)) && mails+=("$mail")
    done
    options=()
    while IFS= read -r option; do
        options+=("$option")
    done <<<"$(xargs printf '%s\n' <"$folder/apply-opt")"
    read_words am "${options[@]}"
    ((${#mails[@]} == 0)) || check_patches "${mails[@]}"
)

# Checks the patch that `words` gives, and then has git apply it. What can be read only once is copied first.
check_and_apply() {
    local place files=()
    copies=$(mktemp -d) || return
    trap 'rm -rf "$copies"' EXIT
    for place in "${places[@]}"; do
        if is_stream "${words[place]}"; then
            cat "${words[place]}" >"$copies/$place"
            words[place]=$copies/$place
        fi
        files+=("${words[place]}")
    done
    if [[ $resumes ]]; then
        check_series || return
    elif ((${#files[@]} == 0)) && [[ ! -t 0 ]]; then
        files=("$copies/input")
        cat >"$copies/input"
        exec <"$copies/input"
    fi
    if ((${#files[@]} > 0)); then
        check_patches "${files[@]}" || return
    fi
    CODERD_HAS_CHECKED_PATCH=yes "${git[@]}" "${words[@]}"
}

# Checks the patch that `words` gives to a git which is running already, and whose process id is $1.
check_running() {
    local place files=() file input=/proc/$1/fd/0
    if [[ $resumes ]]; then
        check_series
        return
    fi
    for place in "${places[@]}"; do
        files+=("${words[place]}")
    done
    ((${#files[@]} > 0)) || files=(-)
    for place in "${!files[@]}"; do
        file=${files[place]}
        if [[ $file == - || $file == /dev/stdin ]] && [[ -f $input ]]; then
            files[place]=$input
        elif is_stream "$file"; then
            # Git makes the patches of these from its own commits, and the daemon has judged those.
            case $GIT_TRACE2_PARENT_NAME in *stash/apply | *rebase/am) return 0 ;; esac
            echo "The sandbox can't check a patch that is piped to this git, which was started by its path or from another PATH. None of the patch is applied. Save it in a file, and give git the file's name." >&2
            return 1
        fi
    done
    check_patches "${files[@]}"
}
