//! Packs the programs' relocations where the C library can read them so. Every process that starts then reads a few KB of
//! them, rather than some MB.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=server/bin/build.rs");
    if var("HOST") == var("TARGET") && glibc().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    var("CARGO_CFG_TARGET_ENV").ok().filter(|it| it == "gnu")?;
    let output =
        String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = output.trim().strip_prefix("glibc ")?.split('.').map(|it| it.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
