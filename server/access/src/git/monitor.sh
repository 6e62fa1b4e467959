#!/usr/bin/env bash
# Git runs its file monitor before it trusts the index. This one asks the daemon, through the proxy, whether the git whose process id
# is $1 may go on. The proxy answers only once the sandbox has been checked for new credential files. The monitor always fails, so
# git looks at every file as usual.
address=${CODERD_PROXY#http://}
login=$(printf %s "${address%@*}" | base64)
{ exec 3<>"/dev/tcp/127.0.0.1/${address##*:}"; } 2>/dev/null || exit 1
{
    printf 'POST http://git.coderd.invalid/ HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n' "$login"
    {
        printf '%s\0' "$1" "$PWD/$GIT_PREFIX"
        head -c 100000 "/proc/$1/cmdline" 2>/dev/null
    } | base64
    printf '\0'
} >&3
IFS= read -r -d '' objection <&3
if [[ $objection ]]; then
    printf '%s\n' "$objection" >&2
    kill "$1"
    # Past the wrapper, git now has no exit code. A tool such as lint-staged, in a hook or not, would take it that the changes were
    # set aside, and go on to commit the wrong lines. So the whole command is ended.
    case ${GIT_TRACE2_PARENT_NAME##*commit/} in
    checkout | restore | stash) [[ $CODERD_GIVES_EXIT_CODE ]] || kill 0 ;;
    esac
    exit 1
fi

# If that git applies a patch, the daemon goes on to send its words. It may have been started past our wrapper.
patching=()
while IFS= read -r -d '' word <&3; do
    patching+=("$word")
done
mark=$XDG_RUNTIME_DIR/.git-patch-${GIT_TRACE2_PARENT_SID##*/}
if ((${#patching[@]} > 0)) && [[ ! $CODERD_HAS_CHECKED_PATCH && ! -e $mark ]]; then
    # Git may ask again for each file, and one check is enough.
    [[ $GIT_TRACE2_PARENT_SID ]] && touch "$mark" 2>/dev/null
    # shellcheck source=server/access/src/git/patch.sh
    . "${0%/*}/patch"
    git=(git)
    # Git has moved to the top of the repository, from which it may have named these.
    [[ $GIT_DIR == [!/]* ]] && GIT_DIR=$PWD/$GIT_DIR
    [[ $GIT_WORK_TREE == [!/]* ]] && GIT_WORK_TREE=$PWD/$GIT_WORK_TREE
    cd "./$GIT_PREFIX" && read_words "${patching[@]}" && ! check_running "$1" </dev/null && kill "$1"
fi
exit 1
