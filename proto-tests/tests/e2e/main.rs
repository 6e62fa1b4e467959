//! Black-box tests of the real binaries.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod approvals;
mod attach;
mod bad_input;
mod context;
mod cost;
mod crashes;
mod edits;
mod eval;
mod gates;
mod input;
mod life_cycle;
mod models;
mod notify;
mod permissions;
mod proof;
mod run;
mod search;
mod sessions;
mod setup;
mod shell;
mod streams;
mod strictness;
mod turns;
mod ui;
mod undo;
mod wire;
