//! The user's settings, and which environment variables are secret.
//!
//! Never reads the process environment: whatever it needs is passed in.

mod secrets;
mod settings;

pub use secrets::is_secret;
pub use settings::{Limits, ModelSettings, Notify, Requests, Settings};
