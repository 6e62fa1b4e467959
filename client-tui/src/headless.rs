//! The commands that need no terminal, one module for each group.

pub(crate) mod daemon;
pub(crate) mod inbox;
mod report;
pub(crate) mod rpc;
pub(crate) mod run;
mod service;
pub(crate) mod sessions;
mod stop;
pub(crate) mod turns;
