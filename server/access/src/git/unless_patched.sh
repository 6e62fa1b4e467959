#!/bin/sh
# Git's filter for an ordinary file, which changes none. It has a patch checked when git reads the first file in it, since `git apply`
# may run no file monitor. Git starts it once, and speaks the protocol of a long-running filter.

# shellcheck source=server/access/src/git/caller.sh
. "${0%/*}/caller"

printf '0016git-filter-server\n000eversion=2\n0000'
if has_unchecked_patch; then
    printf '0015capability=clean\n0000'
    while read -r line; do
        case $line in *command=clean)
            check_any_patch
            printf '0011status=abort\n0000'
            break
            ;;
        esac
    done
else
    printf 0000
fi
exec cat >/dev/null
