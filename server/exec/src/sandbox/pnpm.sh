#!/usr/bin/env bash
# pnpm writes its store's path into node_modules, and refuses to change anything there with another store. Where the sandbox
# has a store of its own, that path is swapped in while pnpm runs, so that the folder goes on working for the user.
# shellcheck disable=SC2154 # The sandbox sets both stores.
pnpm() { (
    swap() {
        for file in {.,..,../..,../../..,*,*/*}/node_modules/.modules.yaml; do
            [[ -w $file ]] && text=$(<"$file") && [[ $text == *"$1"* ]] && printf '%s\n' "${text//"$1"/"$2"}" >"$file"
        done
    }
    export npm_config_store_dir=$pnpm_config_store_dir
    # A server that is killed could not swap it back.
    if [[ " $* " =~ \ (add|i|install|remove|rm|uninstall|up|update|upgrade|dedupe|prune|rebuild|link|unlink|patch-commit)\  ]]; then
        swap "$CODERD_PNPM_STORE" "$pnpm_config_store_dir"
        trap 'swap "$pnpm_config_store_dir" "$CODERD_PNPM_STORE"' EXIT
    fi
    command pnpm "$@"
); }
