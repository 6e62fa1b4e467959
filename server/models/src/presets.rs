//! The providers that `--provider` names.

use crate::Api;

/// A key in this variable is used for any provider, ahead of the provider's own.
pub(crate) const ANY_KEY: &str = "CODERD_API_KEY";

pub(crate) struct Preset {
    pub(crate) name: &'static str,
    pub(crate) api: Api,
    pub(crate) base_url: Option<&'static str>,
    /// The variable with which the provider's own SDK overrides the base URL.
    pub(crate) base_url_variable: Option<&'static str>,
    pub(crate) key_variables: &'static [&'static str],
    /// Whether it is a service that needs a key, rather than a server that the user may run.
    pub(crate) hosted: bool,
    pub(crate) default_model: Option<&'static str>,
    /// How the names of its own models start.
    pub(crate) model_prefix: Option<&'static str>,
}

const fn local(name: &'static str, base_url: Option<&'static str>) -> Preset {
    Preset {
        name,
        api: Api::Chat,
        base_url,
        base_url_variable: None,
        key_variables: &[],
        hosted: false,
        default_model: None,
        model_prefix: None,
    }
}

const fn hosted(
    name: &'static str,
    base_url: &'static str,
    key_variables: &'static [&'static str],
) -> Preset {
    Preset { key_variables, hosted: true, ..local(name, Some(base_url)) }
}

pub(crate) const COMPATIBLE: &str = "openai-compatible";

/// With no provider named, the first whose key is set is used.
pub(crate) const PRESETS: &[Preset] = &[
    Preset {
        api: Api::Messages,
        base_url_variable: Some("ANTHROPIC_BASE_URL"),
        default_model: Some("claude-sonnet-5-6"),
        model_prefix: Some("claude-"),
        ..hosted("anthropic", "https://api.anthropic.com", &["ANTHROPIC_API_KEY"])
    },
    Preset {
        base_url_variable: Some("OPENAI_BASE_URL"),
        default_model: Some("gpt-5.5"),
        model_prefix: Some("gpt-"),
        ..hosted("openai", "https://api.openai.com/v1", &["OPENAI_API_KEY"])
    },
    Preset {
        default_model: Some("gemini-pro-latest"),
        model_prefix: Some("gemini-"),
        ..hosted(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
        )
    },
    Preset {
        default_model: Some("openrouter/auto"),
        ..hosted("openrouter", "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"])
    },
    hosted("deepseek", "https://api.deepseek.com", &["DEEPSEEK_API_KEY"]),
    hosted("groq", "https://api.groq.com/openai/v1", &["GROQ_API_KEY"]),
    hosted("together", "https://api.together.ai/v1", &["TOGETHER_API_KEY"]),
    local("ollama", Some("http://localhost:11434/v1")),
    local("lmstudio", Some("http://localhost:1234/v1")),
    local("llama.cpp", Some("http://127.0.0.1:8080/v1")),
    // Nothing is sent to its address.
    local(crate::demo::PROVIDER, Some("http://demo.invalid")),
    Preset {
        base_url_variable: Some("OPENAI_BASE_URL"),
        key_variables: &["OPENAI_API_KEY"],
        ..local(COMPATIBLE, None)
    },
];

/// Every variable that a provider key is read from.
pub fn key_variables() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().flat_map(|preset| preset.key_variables).copied().chain([ANY_KEY])
}
