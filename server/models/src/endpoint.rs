//! From what the user said, to one model at one URL with one key.

use std::num::NonZeroU32;

use coderd_protocol::event::ModelChoice;
use coderd_protocol::{Env, Problem, ProblemKind};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use crate::Api;
use crate::presets::{ANY_KEY, COMPATIBLE, PRESETS, Preset};

/// Fills in a whole choice from layers, the most specific first, then from the environments. A layer that
/// names another provider than the one chosen has no say.
pub fn choose(layers: &[&ModelChoice], client: &Env, service: &Env) -> Result<ModelChoice, Problem> {
    let preset = match layers.iter().find_map(|layer| layer.provider.as_deref()) {
        Some(name) => preset(name)?,
        None => guess(layers, [client, service])?,
    };
    let relevant =
        || layers.iter().filter(|layer| layer.provider.as_ref().is_none_or(|it| it == preset.name));
    let base_url = relevant().find_map(|layer| layer.base_url.as_deref());
    let base_url = base_url.or_else(|| configured_url(preset, client)).or_else(|| own_url(preset, service));
    let base_url = base_url.ok_or_else(|| {
        settings(format!("the provider `{}` has no address", preset.name))
            .advise("Pass --base-url URL, or set base_url under [model] in the settings.")
    })?;
    let name = relevant().find_map(|layer| layer.name.as_deref().filter(|name| !name.is_empty()));
    let name = name.or(preset.default_model).ok_or_else(|| {
        settings(format!("no model was chosen for the provider `{}`", preset.name))
            .advise("Pass --model NAME, or set name under [model] in the settings.")
    })?;
    parse_url(base_url)?;
    Ok(ModelChoice::new()
        .provider(preset.name.to_owned())
        .name(name.to_owned())
        .base_url(base_url.to_owned()))
}

/// Checks the parts that a choice has, before it is logged.
pub fn check(choice: &ModelChoice) -> Result<(), Problem> {
    choice.provider.as_deref().map(preset).transpose()?;
    choice.base_url.as_deref().map(parse_url).transpose().map(drop)
}

fn preset(name: &str) -> Result<&'static Preset, Problem> {
    PRESETS.iter().find(|preset| preset.name == name).ok_or_else(|| {
        let known: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
        settings(format!("there is no provider `{name}`"))
            .advise(format!("Choose from: {}.", known.join(", ")))
    })
}

fn guess(layers: &[&ModelChoice], envs: [&Env; 2]) -> Result<&'static Preset, Problem> {
    let name = layers.iter().find_map(|layer| layer.name.as_deref()).unwrap_or_default();
    let by_name = PRESETS.iter().find(|preset| preset.model_prefix.is_some_and(|it| name.starts_with(it)));
    let has_key =
        |preset: &&Preset| preset.key_variables.iter().any(|it| envs.iter().any(|env| env.get(it).is_some()));
    if layers.iter().any(|layer| layer.base_url.is_some()) {
        return by_name.filter(has_key).map_or_else(|| preset(COMPATIBLE), Ok);
    }
    by_name.or_else(|| PRESETS.iter().find(has_key)).ok_or_else(|| {
        settings("no model is set up: there is no provider key in the environment").advise(
            "Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or use a local model: --provider ollama --model NAME.",
        )
    })
}

fn configured_url<'e>(preset: &Preset, env: &'e Env) -> Option<&'e str> {
    env.get(preset.base_url_variable?)
}

/// The one address that a key in the daemon's own environment is meant for.
fn own_url<'e>(preset: &Preset, service: &'e Env) -> Option<&'e str> {
    configured_url(preset, service).or(preset.base_url)
}

fn parse_url(text: &str) -> Result<Url, Problem> {
    match Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
        Some(url) if url.password().is_none() && url.username().is_empty() => Ok(url),
        Some(_) => Err(settings("the base URL holds a user name or password, which would end up in the log")
            .advise(format!("Take it out, and put the key in {ANY_KEY}."))),
        None => Err(settings(format!("the base URL `{text}` is not an http or https URL"))
            .advise("Write it in full, as in http://localhost:8080/v1.")),
    }
}

fn settings(message: impl Into<String>) -> Problem {
    ProblemKind::Settings.because(message)
}

/// One model at one URL.
pub struct Endpoint {
    pub(crate) preset: &'static Preset,
    pub(crate) model: String,
    pub(crate) url: Url,
    pub(crate) key: Option<(&'static str, SecretString)>,
    pub(crate) max_output_tokens: Option<NonZeroU32>,
}

impl Endpoint {
    /// Finds the key for a choice that [`choose`] filled in. A client's key goes wherever that client
    /// says. A key in `service`, the daemon's own environment, goes only to its own origin.
    pub fn new(
        choice: &ModelChoice,
        client: &Env,
        service: &Env,
        max_output_tokens: Option<NonZeroU32>,
    ) -> Result<Self, Problem> {
        let preset = preset(choice.provider.as_deref().unwrap_or_default())?;
        let mut url = parse_url(choice.base_url.as_deref().unwrap_or_default())?;
        let own = own_url(preset, service).and_then(|own| Url::parse(own).ok());
        let service = own.is_some_and(|own| own.origin() == url.origin()).then_some(service);
        let from = |env: &Env, variable| Some((variable, SecretString::from(env.get(variable)?.trim())));
        let key = Self::key_variables(choice).find_map(|variable| from(client, variable));
        let key = key.or_else(|| Self::key_variables(choice).find_map(|variable| from(service?, variable)));
        match (&key, preset.key_variables.first()) {
            (Some((variable, key)), _)
                if !key.expose_secret().bytes().all(|byte| byte.is_ascii_graphic()) =>
            {
                return Err(settings(format!("{variable} has a character that no key has"))
                    .advise("Copy the key again, without quotes or spaces."));
            }
            (None, Some(variable)) if preset.hosted => {
                return Err(settings(format!("there is no key for the provider `{}`", preset.name))
                    .advise(format!("Set {variable} in the environment.")));
            }
            _ => {}
        }
        let base = url.path().trim_end_matches('/');
        let path = match preset.api {
            Api::Chat => format!("{}/chat/completions", base.trim_end_matches("/chat/completions")),
            Api::Messages => {
                format!("{}/v1/messages", base.trim_end_matches("/messages").trim_end_matches("/v1"))
            }
        };
        url.set_path(&path);
        Ok(Self { preset, model: choice.name.clone().unwrap_or_default(), url, key, max_output_tokens })
    }

    /// The variables that a choice's key may come from, in order.
    pub fn key_variables(choice: &ModelChoice) -> impl Iterator<Item = &'static str> {
        let preset = choice.provider.as_deref().and_then(|name| preset(name).ok());
        [ANY_KEY].into_iter().chain(preset.into_iter().flat_map(|preset| preset.key_variables).copied())
    }

    /// Whether a key was found.
    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// The scheme, host and port, for messages.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Takes the key out of a provider's words, which are about to be logged.
    pub(crate) fn redact(&self, text: &str) -> String {
        match &self.key {
            Some((_, key)) if key.expose_secret().len() >= 8 => text.replace(key.expose_secret(), "[key]"),
            _ => text.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(provider: &str, name: &str, base_url: &str) -> ModelChoice {
        let some = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        ModelChoice::new().provider(some(provider)).name(some(name)).base_url(some(base_url))
    }

    fn env(pairs: &[(&str, &str)]) -> Env {
        pairs.iter().copied().collect()
    }

    #[test]
    fn a_key_alone_picks_the_provider_and_its_model() {
        let chosen = choose(&[], &env(&[("OPENAI_API_KEY", "k")]), &Env::default());
        assert_eq!(chosen, Ok(choice("openai", "gpt-5.5", "https://api.openai.com/v1")));
    }

    #[test]
    fn a_layer_for_another_provider_has_no_say() {
        let (flags, saved) =
            (choice("ollama", "small", ""), choice("anthropic", "big", "https://proxy.test"));
        let chosen = choose(&[&flags, &saved], &Env::default(), &Env::default());
        assert_eq!(chosen, Ok(choice("ollama", "small", "http://localhost:11434/v1")));
    }

    #[test]
    fn the_daemons_own_key_goes_only_to_its_own_origin() {
        let service = env(&[("ANTHROPIC_API_KEY", "k")]);
        let endpoint = |url| Endpoint::new(&choice("anthropic", "m", url), &Env::default(), &service, None);
        assert!(endpoint("https://api.anthropic.com").unwrap().key.is_some());
        assert!(endpoint("https://elsewhere.test").is_err());
    }

    #[test]
    fn a_base_url_may_be_given_with_or_without_its_ending() {
        let url = |provider, base| {
            let endpoint =
                Endpoint::new(&choice(provider, "m", base), &env(&[(ANY_KEY, "k")]), &Env::default(), None);
            endpoint.unwrap().url.to_string()
        };
        assert_eq!(url("anthropic", "http://h/v1/"), "http://h/v1/messages");
        assert_eq!(url("ollama", "http://h/v1/chat/completions?v=2"), "http://h/v1/chat/completions?v=2");
    }
}
