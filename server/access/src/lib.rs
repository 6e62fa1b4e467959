//! What a session may touch, and the sandbox that enforces it.
//!
//! [`build_config`] joins the settings, the trusted project files and a person's grants into a [`SessionConfig`]. That is a
//! value, which is built again when any of those changes. A [`SessionSandbox`] holds the state that enforces one.

#![allow(missing_docs, reason = "a comment that only repeats a name says nothing")]

mod baseline;
mod building;
mod config;
mod configs;
mod credential_scan;
mod dependencies;
pub mod extensions;
mod files;
mod fixtures;
pub mod git;
mod git_settings;
mod hiding;
mod inventory;
mod launchers;
mod personas;
mod profile;
pub mod project;
mod quick_scan;
mod remedy;
mod report;
mod repositories;
mod restoration;
mod safeguards;
mod sandbox;
mod secret_files;
mod settings_files;
mod setup;
mod signing;
pub mod subfolders;
mod surroundings;
mod tracked;
mod user_home;
pub mod variables;
mod withheld;
mod worktree;

pub use baseline::FILE as BASELINE_FILE;
pub use building::{Earlier, build_config};
pub use config::{ConfigInputs, SessionConfig, agents_over};
pub use configs::Configs;
pub use fixtures::may_bring_secret;
pub use hiding::read_hiding;
pub use inventory::inventory;
pub use launchers::select_filesystem;
pub use quick_scan::is_credential_file;
pub use report::report;
pub use safeguards::Safeguard;
pub use sandbox::{SandboxStatus, SessionSandbox};
pub use setup::Setup;
