#!/usr/bin/env bash
# Checks a patch where no system call can be held. Git applies one by deleting every file in it and then writing each anew, so it
# would leave files deleted if it could not write one.
#
# The functions find git's program and its own options in the array `git`.
declare -a git

# Reads `apply` or `am` and its arguments. It fails if they change no file, or give no patch.
read_words() {
    local word is_report='' is_forced='' are_options_over=''
    words=("$1")
    # The places in `words` of the files that hold the patch, and the options that decide which files the patch names.
    places=()
    naming=()
    resumes=''
    while shift && (($# > 0)); do
        # Git takes several short options in one word, and any long one by the start of its name.
        [[ ! $are_options_over && $1 == -[!-pCS]?* ]] && set -- "${1:0:2}" "-${1:2}" "${@:2}"
        word=$1
        if [[ $are_options_over ]]; then
            places+=("${#words[@]}")
            words+=("$word")
            continue
        fi
        case $word in
        --) are_options_over=yes ;;
        # A rebase makes its patches from commits, and the daemon has judged those.
        --cached | --abort | --quit | --show-* | -h | --help | --rebasing) return 1 ;;
        --con* | --resolved | -r | --sk* | --ret*) resumes=$word ;;
        --check | --stat | --numstat | --summary) is_report=yes ;;
        --ap*) is_forced=yes ;;
        --*=*) ;;
        -[pC])
            word=$1$2
            shift
            ;;
        --w* | --di* | --ex* | --inc* | --pa* | --em* | --quo* | --resolvem*)
            word=$1=$2
            shift
            ;;
        - | [!-]*) places+=("${#words[@]}") ;;
        esac
        case $word in -p* | --di* | --ex* | --inc* | --rec*) naming+=("$word") ;; esac
        words+=("$word")
    done
    [[ $is_forced || ! $is_report ]]
}

# Whether a word names something that only git itself could read, and only once.
is_stream() {
    [[ $1 == - || $1 == /dev/* || $1 == /proc/* || -p $1 ]]
}

# Lists the files that one patch changes. A reversed patch has the old name of a renamed file as its new one.
list_patch() {
    "${git[@]}" "${@:2}" apply --numstat -z "${naming[@]}" -- "$1"
    "${git[@]}" "${@:2}" apply --numstat -z --reverse "${naming[@]}" -- "$1"
}

# Lists the files that the patches in some files change. Each is read by itself, since git lists nothing past one that it can't read.
list_files() {
    local file
    if [[ ${words[0]} == am ]]; then
        mkdir "$scratch/mails"
        "${git[@]}" mailsplit -b -o"$scratch/mails" -- "$@" >/dev/null
        for file in "$scratch"/mails/*; do
            # A mail may have its patch in another encoding.
            "${git[@]}" mailinfo /dev/null "$scratch/patch" <"$file" >/dev/null && list_patch "$scratch/patch" -C "$top"
        done
    else
        for file; do
            list_patch "$file"
        done
    fi
}

# Whether git could replace or make the file at a path. A link, like a new file, needs only its folder.
can_write() {
    local path=$1
    while [[ (! -e $path || -L $path) && $path == */* ]]; do
        path=${path%/*}
    done
    # Git can replace a file that only its mode keeps from being written.
    [[ -w $path ]] || touch -r "$path" "$path" 2>/dev/null
}

# Prints the first of some new files that would be hidden by its name. Git matches the rules, in a repository that has no others.
first_hidden() (
    rules=${BASH_SOURCE[0]%/*}/hidden-names
    unset GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE
    matcher=("${git[0]}" -C "$scratch" -c core.fsmonitor= -c core.excludesFile="$rules")
    "${matcher[@]}" init -q --template= || return
    IFS= read -r -d '' name < <(printf './%s\0' "$@" | "${matcher[@]}" check-ignore --no-index -z --stdin)
    printf %s "${name#./}"
)

# Fails if git could not write one of the files that the patches in some files change.
check_patches() (
    scratch=$(mktemp -d) || return
    trap 'rm -rf "$scratch"' EXIT
    # Outside a repository, names start from wherever git's options take it.
    top=$("${git[@]}" rev-parse --show-toplevel 2>/dev/null || "${git[@]}" -c 'alias.where=!pwd -P' where)
    guarded=''
    added=()
    while [[ ! $guarded ]] && IFS=$'\t' read -r -d '' _ _ name; do
        path=$name
        [[ $name == /* ]] || path=$top/$name
        can_write "$path" || guarded=$name
        [[ -e $path || $path == */../* ]] || added+=("${path#"$top"/}")
    done < <(list_files "$@" 2>/dev/null)
    if [[ ! $guarded ]] && ((${#added[@]} > 0)); then
        guarded=$(first_hidden "${added[@]}" 2>/dev/null)
    fi
    if [[ $guarded ]]; then
        echo "The sandbox stopped git's patch at $guarded, which it guards. None of the patch is applied. Leave that file out with --exclude, or tell the user." >&2
        return 1
    fi
)

# Checks the mails that are left of a series which has stopped, as with the options that it began with.
check_series() (
    folder=$("${git[@]}" rev-parse --absolute-git-dir)/rebase-apply
    [[ -e $folder/applying ]] || return 0
    read -r first <"$folder/next"
    [[ $resumes == --ret* ]] || first=$((first + 1))
    mails=()
    for mail in "$folder"/[0-9]*; do
        ((10#${mail##*/} >= first)) && mails+=("$mail")
    done
    options=()
    while IFS= read -r option; do
        options+=("$option")
    done < <(xargs printf '%s\n' <"$folder/apply-opt")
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
            case $GIT_TRACE2_PARENT_NAME in *stash/apply | *checkout/apply | *restore/apply) return 0 ;; esac
            echo "The sandbox can't check a patch that is piped to this git, which was started by its path or from another PATH. None of the patch is applied. Save it in a file, and give git the file's name." >&2
            return 1
        fi
    done
    check_patches "${files[@]}"
}
