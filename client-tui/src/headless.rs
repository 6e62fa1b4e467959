//! The commands that need no terminal, one module for each group.

pub(crate) mod agents;
pub(crate) mod audit;
pub(crate) mod auth;
pub(crate) mod changes;
pub(crate) mod choices;
pub(crate) mod config;
pub(crate) mod cost;
pub(crate) mod daemon;
pub(crate) mod doctor;
pub(crate) mod eval;
mod follow;
pub(crate) mod import;
pub(crate) mod inbox;
pub(crate) mod land;
pub(crate) mod mcp;
pub(crate) mod models;
pub(crate) mod permissions;
pub(crate) mod race;
mod report;
pub(crate) mod rpc;
pub(crate) mod run;
mod service;
pub(crate) mod sessions;
pub(crate) mod skills;
mod stop;
pub(crate) mod trust;
pub(crate) mod turns;
