#!/bin/sh
# Git's filter for a file that git can read and can't change, whose path is $1. It passes the file as it is, but not to a patch, or
# into the stash with which a merge that fails resets every file. Each would stop half way at it.

# shellcheck source=server/access/src/git/caller.sh
. "${0%/*}/caller"

# Git makes a stash in an index of its own.
case $GIT_REFLOG_ACTION:$GIT_INDEX_FILE in merge*:*.stash.* | pull*:*.stash.*)
    printf "%s can't be stashed in the sandbox, so nothing was merged. Tell the user, who can commit it.\n" "$1" >&2
    exit 1
    ;;
esac
check_any_patch
exec cat
