//! Gives libFuzzer's inputs to the parser that `PARSER` names. `../run` builds and starts it.

#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<coderd_fuzz::Check> =
    LazyLock::new(|| coderd_fuzz::named(&std::env::var("PARSER").expect("PARSER is not set")));

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
