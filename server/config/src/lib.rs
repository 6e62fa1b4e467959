//! Settings, the user's and a project's, and what is secret.
//!
//! Never reads the process environment: whatever it needs is passed in. A project never widens anything.

pub mod claude;
mod credentials;
mod display;
mod edit;
mod elsewhere;
mod extensions;
mod guardrails;
mod hooks;
mod json;
mod keys;
mod layers;
mod mask;
pub mod mcp;
mod models;
mod overrides;
mod permissions;
mod project;
pub mod registries;
mod rule;
mod secrets;
mod senses;
mod settings;
mod team;
mod toolbox;
mod undo;
mod values;

pub use credentials::Credentials;
pub use display::with_secrets_hidden;
pub use edit::{append, replace, set, set_minding_address};
pub use elsewhere::{
    ContainerSettings, GatewaySettings, LauncherSettings, SshSettings, TeamSettings, TraceSettings,
};
pub use extensions::{ClaudeSettings, McpSettings, SkillSettings, ToolSettings, matches_any};
pub use guardrails::{Guardrail, GuardrailAction, GuardrailBackend, OnError};
pub use hooks::{Hook, Matcher};
pub use keys::schema;
pub use mask::Masker;
pub use models::{Api, ContextSettings, ModelFacts, ModelSettings, ProviderSettings};
pub use overrides::Overrides;
pub use permissions::{Permissions, Sandbox};
pub use project::Project;
pub use rule::{Rule, RuleKind};
pub use secrets::{is_harmless, is_secret, secrets_in, settings_in};
pub use senses::{DesktopSettings, VoiceSettings};
pub use settings::{CheckSettings, Limits, Notify, Requests, Settings, Timeouts, Verify};
pub use team::{AgentSettings, WorktreeSettings};
pub use toolbox::{
    BrowserSettings, LanguageFamily, LspSettings, MemorySettings, SearchEngine, SearchSettings, WebSettings,
};
pub use undo::UndoSettings;
