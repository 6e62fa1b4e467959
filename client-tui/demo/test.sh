#!/bin/sh
# shellcheck source=/dev/null
. ./slug.sh
status=0
expect() {
    if [ "$(slug "$1")" = "$2" ]; then
        echo "ok    $1"
    else
        echo "FAIL  $1: got $(slug "$1"), wanted $2"
        status=1
    fi
}
expect "Plain words" plain-words
expect "Hello, World!" hello-world
expect "  Rust 2024  " rust-2024
exit $status
