#!/usr/bin/env bash
# Git runs its file monitor before it trusts the index. This one asks the daemon, through the proxy, whether that git may go on.
# The proxy answers only once the sandbox has been checked for new credential files. The monitor always fails, so git looks at
# every file as usual.
address=${CODERD_PROXY#http://}
login=$(printf %s "${address%@*}" | base64)
{ exec 3<>"/dev/tcp/127.0.0.1/${address##*:}"; } 2>/dev/null || exit 1
{
    printf 'POST http://git.coderd.invalid/ HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n' "$login"
    {
        printf '%s\0' "$PPID" "$PWD/$GIT_PREFIX"
        head -c 100000 "/proc/$PPID/cmdline" 2>/dev/null
    } | base64
    printf '\0'
} >&3
IFS= read -r -d '' objection <&3
if [[ $objection ]]; then
    printf '%s\n' "$objection" >&2
    kill "$PPID"
fi
exit 1
