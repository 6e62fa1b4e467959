//! `[team]`: sharing sessions through PostgreSQL.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::values::{as_seconds, seconds};

/// `[team]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TeamSettings {
    /// What others see this machine as. The default is its host name.
    pub machine: Option<String>,
    /// Seconds for which a machine that was at work on a session keeps it, once it is no longer heard from.
    #[serde(deserialize_with = "seconds", serialize_with = "as_seconds")]
    #[schemars(with = "f64")]
    pub lease: Duration,
}

impl Default for TeamSettings {
    fn default() -> Self {
        Self { machine: None, lease: Duration::from_secs(60) }
    }
}

pub(crate) fn database_url<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    match String::deserialize(value)? {
        url if url.starts_with("postgres://") || url.starts_with("postgresql://") => Ok(Some(url)),
        _ => Err(de::Error::custom("expected a URL that starts with postgres://")),
    }
}
