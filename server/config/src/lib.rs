//! Settings, the user's and a project's, and what is secret.
//!
//! Never reads the process environment: whatever it needs is passed in. A project never widens anything.

mod mask;
mod permissions;
mod project;
mod rule;
mod secrets;
mod settings;

pub use mask::Masker;
pub use permissions::{Permissions, Sandbox};
pub use project::Project;
pub use rule::{Rule, RuleKind};
pub use secrets::{dotenv_secrets, is_secret};
pub use settings::{CheckSettings, Limits, ModelSettings, Notify, Requests, Settings, Verify};
