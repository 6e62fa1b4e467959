#!/usr/bin/env bash
# Commands run this in the place of git where no system call can be held. It checks a patch before git applies it.

while IFS= read -r program && [[ $program -ef $0 ]]; do :; done <<<"$(type -ap git)"
if [[ ! $program ]]; then
    echo 'git: command not found' >&2
    exit 127
fi
git=("$program")
while [[ $1 == -* ]]; do
    if [[ $1 == -[Cc] || $1 == --git-dir || $1 == --work-tree ]] && (($# > 1)); then
        git+=("$1")
        shift
    fi
    git+=("$1")
    shift
done

# Git puts its own folder of programs first on a hook's PATH. This gives it one like that, in which git is this script.
wrap_hooks() {
    local own links
    own=$("$program" --exec-path)
    links=$XDG_RUNTIME_DIR/.git-programs$own
    if [[ $own/git -ef $0 || ! $XDG_RUNTIME_DIR ]]; then
        return
    elif [[ ! -L $links/git ]]; then
        mkdir -p "$links"
        ln -s "$own"/git?* "$own/mergetools" "$links"
        ln -s "$0" "$links/git"
    fi
    [[ $links/git -ef $0 ]] && export GIT_EXEC_PATH=$links
}

case $1 in
apply | am)
    script=$(readlink "$0") || script=$0
    # shellcheck source=server/access/src/git/patch.sh
    . "${script%/*}/../patch"
    if read_words "$@"; then
        check_and_apply
        exit
    fi
    ;;
# These would write a stand-in anew unless the index has its times.
checkout | switch | restore | reset) "${git[@]}" update-index -q --refresh >/dev/null 2>&1 ;;
# The hooks of these may set changes aside, and pipe them back to git.
commit | push) wrap_hooks 2>/dev/null ;;
esac
exec "${git[@]}" "$@"
