//! The settings of the deferred tools.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::{as_seconds, http_url, positive, seconds};

/// `[lsp]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LspSettings {
    /// A server's command line for `rust`, `python`, `typescript`, `go`, `java` or `c`, or `""` for none.
    #[schemars(with = "BTreeMap<String, String>")]
    pub servers: BTreeMap<LanguageFamily, String>,
    /// Seconds for which an edit waits to hear of the errors that it caused.
    #[serde(deserialize_with = "seconds", serialize_with = "as_seconds")]
    #[schemars(with = "f64")]
    pub edit_timeout: Duration,
    /// Seconds after which a server that nothing has needed is stopped.
    #[serde(deserialize_with = "seconds", serialize_with = "as_seconds")]
    #[schemars(with = "f64")]
    pub idle_timeout: Duration,
}

impl Default for LspSettings {
    fn default() -> Self {
        let [edit_timeout, idle_timeout] = [2, 600].map(Duration::from_secs);
        Self { servers: BTreeMap::new(), edit_timeout, idle_timeout }
    }
}

/// Languages that one server serves.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum LanguageFamily {
    Rust,
    Python,
    Typescript,
    Go,
    Java,
    C,
}

/// `[search]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SearchSettings {
    /// What embeds passages: `PROVIDER:MODEL`, `local` for all-MiniLM-L6-v2, or `local:` and a folder or repository.
    pub embeddings: Option<String>,
}

/// `[memory]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemorySettings {
    /// End each turn with one more request, for facts to propose to you.
    pub reflect: bool,
    /// Bytes of the prompt for the latest facts. The model searches for those that don't fit.
    pub prompt_bytes: u16,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self { reflect: false, prompt_bytes: 2000 }
    }
}

/// `[web]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebSettings {
    /// `duckduckgo`, `searxng`, `brave` (with `BRAVE_API_KEY`) or `tavily` (with `TAVILY_API_KEY`).
    pub search: SearchEngine,
    /// The engine's address, if not its usual one. SearXNG needs it.
    #[serde(deserialize_with = "http_url")]
    pub search_url: Option<String>,
    /// MiB of a page that are fetched.
    #[serde(deserialize_with = "positive")]
    pub max_page: u32,
    /// MiB of a download.
    #[serde(deserialize_with = "positive")]
    pub max_download: u32,
}

impl Default for WebSettings {
    fn default() -> Self {
        Self { search: SearchEngine::DuckDuckGo, search_url: None, max_page: 10, max_download: 100 }
    }
}

/// What searches the web.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum SearchEngine {
    DuckDuckGo,
    SearXng,
    Brave,
    Tavily,
}

/// `[browser]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrowserSettings {
    /// Show its window.
    pub visible: bool,
    /// If given, the only hosts that it may reach beside the sandbox's own, as in `host(...)`. Policy still applies.
    pub hosts: Option<Vec<String>>,
    /// Its program, if that is not `chromium` or `google-chrome` on the PATH.
    pub program: Option<PathBuf>,
}
