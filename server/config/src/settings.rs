//! `config.toml`. A key that is unknown, or a value that can't be used, is an error that names its line.

use std::io::ErrorKind;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use coderd_protocol::event::{Mode, ModelChoice};
use coderd_protocol::{Problem, ProblemKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, de};

use crate::{Permissions, Sandbox};

/// The user's settings.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The mode of a new session.
    #[serde(deserialize_with = "known")]
    pub mode: Mode,
    /// The model of a session that names none.
    pub model: ModelSettings,
    /// What is allowed, asked about and denied.
    pub permissions: Permissions,
    /// What holds commands.
    pub sandbox: Sandbox,
    /// What proves that a change works.
    pub verify: Verify,
    /// Where turns stop.
    pub limits: Limits,
    /// How long a model request may stall, and how often it is retried.
    pub requests: Requests,
    /// Who hears of a turn that nobody is watching.
    pub notify: Notify,
}

/// `[model]`
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub(crate) provider: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) base_url: Option<String>,
    /// The most tokens in one reply.
    pub max_output_tokens: Option<NonZeroU32>,
}

impl ModelSettings {
    /// The provider, name and base URL.
    pub fn choice(&self) -> ModelChoice {
        ModelChoice::new()
            .provider(self.provider.clone())
            .name(self.name.clone())
            .base_url(self.base_url.clone())
    }
}

/// `[verify]`
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// How often each gate may hold a turn.
    pub interceptions: u8,
    /// What the daemon runs when code has changed.
    pub checks: Vec<CheckSettings>,
}

impl Default for Verify {
    fn default() -> Self {
        Self { interceptions: 2, checks: Vec::new() }
    }
}

/// `[[verify.checks]]`
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct CheckSettings {
    /// It runs at the root of the workspace.
    pub command: String,
    /// If there are any, it runs only when a change matches one.
    #[serde(default)]
    pub paths: Vec<String>,
    /// In seconds.
    pub timeout: Option<u32>,
}

/// `[limits]`
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Model replies in one turn.
    #[serde(deserialize_with = "positive")]
    pub max_steps: u32,
    /// Steps in a row in which every call fails.
    #[serde(deserialize_with = "positive")]
    pub max_consecutive_errors: u32,
    /// Turns that run at once, over all sessions.
    #[serde(deserialize_with = "positive")]
    pub concurrent_turns: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_steps: 2000, max_consecutive_errors: 20, concurrent_turns: 32 }
    }
}

/// `[requests]`
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Requests {
    /// Further tries after a request fails in a way that may pass.
    pub retries: u32,
    /// The wait before the first retry. It doubles each time.
    #[serde(deserialize_with = "seconds")]
    pub retry_delay: Duration,
    /// The longest time without a byte from the provider.
    #[serde(deserialize_with = "seconds")]
    pub silence_timeout: Duration,
    /// The longest time with nothing but keep-alives.
    #[serde(deserialize_with = "seconds")]
    pub progress_timeout: Duration,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            retries: 8,
            retry_delay: Duration::from_millis(500),
            silence_timeout: Duration::from_secs(300),
            progress_timeout: Duration::from_secs(600),
        }
    }
}

/// `[notify]`
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// Show a desktop notification.
    pub desktop: bool,
    /// Run this shell command, with the notice as JSON on its standard input.
    pub command: Option<String>,
    /// POST the notice as JSON to this URL.
    #[serde(deserialize_with = "http_url")]
    pub webhook: Option<String>,
}

impl Settings {
    /// Reads a settings file. A missing file means the defaults.
    pub fn load(path: &Path) -> Result<Self, Problem> {
        match std::fs::read(path) {
            Ok(bytes) => parse(&bytes).map_err(|cause| broken(path, &cause)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(broken(path, &format!(": {error}"))),
        }
    }
}

pub(crate) fn broken(path: &Path, cause: &str) -> Problem {
    ProblemKind::Settings
        .because(format!("{}{cause}", path.display()))
        .advise("Fix that file, or move it away to use the defaults.")
}

/// The error is `:LINE: cause`. It never quotes the line, which may hold a secret.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let line_at = |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    if let Some(offset) = text.find(char::REPLACEMENT_CHARACTER).filter(|_| damaged) {
        return Err(format!(":{}: this line is not UTF-8; save the file as UTF-8", line_at(offset)));
    }
    toml::from_str(&text).map_err(|error| {
        format!(":{}: {}", line_at(error.span().unwrap_or_default().start), error.message().trim())
    })
}

/// A value of one of the protocol's open enums that this version knows.
pub(crate) fn known<'de, D: Deserializer<'de>, T: std::str::FromStr<Err = String>>(
    value: D,
) -> Result<T, D::Error> {
    String::deserialize(value)?.parse().map_err(de::Error::custom)
}

pub(crate) fn positive<'de, D: Deserializer<'de>>(value: D) -> Result<u32, D::Error> {
    let number = i64::deserialize(value).ok().filter(|number| (1..=1_000_000).contains(number));
    number.map(|number| number as u32).ok_or_else(|| de::Error::custom("expected a number from 1 to 1000000"))
}

pub(crate) fn seconds<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    let seconds = f64::deserialize(value).ok().filter(|seconds| *seconds > 0.0 && *seconds <= 86_400.0);
    let expected = || de::Error::custom("expected a number of seconds, above 0 and at most 86400");
    seconds.map(Duration::from_secs_f64).ok_or_else(expected)
}

fn http_url<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    match String::deserialize(value)? {
        url if url.starts_with("https://") || url.starts_with("http://") => Ok(Some(url)),
        _ => Err(de::Error::custom("expected a URL that starts with https:// or http://")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "mode = \"edit\"\n[requests]\nsilence_timeout = 2\n";

    #[test]
    fn files_load_the_same_however_they_were_saved() {
        let expected = parse::<Settings>(SAMPLE.as_bytes()).unwrap();
        assert_eq!((expected.mode, expected.requests.silence_timeout), (Mode::Edit, Duration::from_secs(2)));
        let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse::<Settings>(windows.as_bytes()).unwrap(), expected);
        assert_eq!(parse::<Settings>(&utf16).unwrap(), expected);
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let error = |text: &str| parse::<Settings>(text.as_bytes()).unwrap_err();
        assert!(
            error("\n[limits]\nmax_step = 3").starts_with(":3: unknown field `max_step`, expected one of")
        );
        assert_eq!(error("mode = 'yolo'"), ":1: `yolo` is not one of: plan, ask, edit, auto, full");
        assert_eq!(error("[limits]\nmax_steps = 0"), ":2: expected a number from 1 to 1000000");
        assert!(error("[requests]\nretry_delay = nan").starts_with(":2: expected a number of seconds"));
    }
}
