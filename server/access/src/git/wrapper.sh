#!/usr/bin/env bash
# Commands run this in the place of git where no system call can be held. It checks a patch before git applies it.

while IFS= read -r program && [[ $program -ef $0 ]]; do :; done < <(type -ap git)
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

# The monitor stops git with a signal, and a tool such as lint-staged takes a git that has no exit code for one that worked.
run_for_exit_code() {
    CODERD_GIVES_EXIT_CODE=yes "${git[@]}" "$@"
    exit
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
checkout | switch | restore | reset)
    # These would write a stand-in anew unless the index has its times.
    "${git[@]}" update-index -q --refresh >/dev/null 2>&1
    run_for_exit_code "$@"
    ;;
# A filter must find the merge that has started `git stash create` as its parent.
stash) [[ $2 == create ]] || run_for_exit_code "$@" ;;
# These stage nothing, so no process need look for the notice in each file.
diff | status | show | log) git+=(-c filter.coderd-copy.required=false -c filter.coderd-copy.clean=) ;;
# The hooks and the commands that these run may pipe a patch to git, and so may an alias.
commit | push | rebase | bisect) wrap_hooks 2>/dev/null ;;
?*) "${git[@]}" config "alias.$1" >/dev/null 2>&1 && wrap_hooks 2>/dev/null ;;
esac
exec "${git[@]}" "$@"
