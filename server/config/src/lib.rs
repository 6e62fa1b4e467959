//! Settings, the user's and a project's, and what is secret.
//!
//! Never reads the process environment: whatever it needs is passed in. A project never widens anything.

mod agents;
pub mod claude;
pub mod codex;
mod credentials;
mod desktop;
mod display;
mod edit;
mod extensions;
mod gateway;
mod guardrails;
mod hooks;
mod json;
mod keys;
mod launchers;
mod layers;
mod loopback;
mod mask;
pub mod mcp;
mod models;
mod overrides;
mod permissions;
mod plain;
mod project;
mod providers;
pub mod registries;
mod rule;
mod secrets;
mod settings;
mod team;
mod tool_names;
mod toolbox;
mod traces;
mod undo;
mod values;
mod voice;
mod worktree;

pub use agents::AgentSettings;
pub use credentials::{Credentials, CredentialsLock, Renewal, StoredKey};
pub use desktop::DesktopSettings;
pub use display::with_secrets_hidden;
pub use edit::{append, replace, set, set_all, set_minding_address};
pub use extensions::{ClaudeSettings, McpSettings, SkillSettings, ToolSettings, matches_any};
pub use gateway::GatewaySettings;
pub use guardrails::{Guardrail, GuardrailAction, GuardrailBackend, OnError};
pub use hooks::{Hook, Matcher};
pub use json::json_object;
pub use keys::schema;
pub use launchers::{ContainerSettings, LauncherSettings, SshSettings};
pub use loopback::{is_loopback, names_this_machine};
pub use mask::Masker;
pub use models::{CacheLife, ContextSettings, ModelFacts, ModelSettings};
pub use overrides::Overrides;
pub use permissions::{Permissions, Sandbox};
pub use plain::doubtful_words_in;
pub use project::Project;
pub use providers::{Api, Auth, ProviderSettings, fill_header};
pub use rule::{Rule, RuleKind};
pub use secrets::{is_harmless, is_secret, random_values_in, secrets_in, settings_in};
pub use settings::{CheckSettings, Limits, Notify, Requests, Settings, Timeouts, Verify};
pub use team::TeamSettings;
pub use tool_names::ClaudeNames;
pub use toolbox::{
    BrowserSettings, LanguageFamily, LspSettings, MemorySettings, SearchEngine, SearchSettings, WebSettings,
};
pub use traces::TraceSettings;
pub use undo::UndoSettings;
pub use voice::VoiceSettings;
pub use worktree::WorktreeSettings;
