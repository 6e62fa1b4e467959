//! `commandId`: a request that is sent twice acts once, and gets its first result both times.

use std::hash::{BuildHasher, RandomState};

use coderd_agent::Command;
use coderd_protocol::api::Request;
use coderd_protocol::{Problem, ProblemKind};
use coderd_store::Store;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard};

const MAX_ID_BYTES: usize = 128;
const STRIPES: usize = 256;

pub(super) struct Commands {
    store: Store,
    /// Makes a repeat wait for a first attempt that is still under way.
    stripes: Vec<Mutex<()>>,
    hasher: RandomState,
}

/// One try at a request, with or without a `commandId`.
pub(super) struct Attempt<'a> {
    store: &'a Store,
    command: Option<(Command, MutexGuard<'a, ()>)>,
    earlier: Option<String>,
}

impl Commands {
    pub(super) fn new(store: Store) -> Self {
        Self { store, stripes: (0..STRIPES).map(|_| Mutex::new(())).collect(), hasher: RandomState::new() }
    }

    pub(super) async fn begin<R: Request>(&self, request: &mut R) -> Result<Attempt<'_>, Problem> {
        let store = &self.store;
        let Some(id) = request.command_id_mut().and_then(Option::take) else {
            return Ok(Attempt { store, command: None, earlier: None });
        };
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(ProblemKind::InvalidParams
                .because(format!("`commandId` must have 1 to {MAX_ID_BYTES} bytes")));
        }
        let fingerprint = fingerprint(R::METHOD, request);
        let alone = self.stripes[self.hasher.hash_one(&id) as usize % STRIPES].lock().await;
        let earlier = store.command_record(id.clone()).await?;
        if earlier.as_ref().is_some_and(|receipt| receipt.fingerprint != fingerprint) {
            return Err(ProblemKind::CommandReused
                .because("this `commandId` was used before, for a different request")
                .advise("Use a new one for each request, and the same one only to retry."));
        }
        Ok(Attempt {
            store,
            command: Some((Command { id, fingerprint }, alone)),
            earlier: earlier.map(|it| it.result),
        })
    }
}

/// `env` is left out: a retry may come from another shell, and no digest of a secret is stored.
fn fingerprint(method: &str, request: &impl Serialize) -> String {
    let mut params = serde_json::to_value(request).unwrap_or_default();
    params.as_object_mut().map(|params| params.remove("env"));
    params.sort_all_objects();
    coderd_store::digest(format!("{method} {params}").as_bytes())
}

impl Attempt<'_> {
    pub(super) fn command(&self) -> Option<&Command> {
        self.command.as_ref().map(|(command, _)| command)
    }

    pub(super) fn earlier_result<T: DeserializeOwned>(&self) -> Result<Option<T>, Problem> {
        Ok(self
            .earlier
            .as_deref()
            .map(serde_json::from_str)
            .transpose()
            .map_err(coderd_store::Error::from)?)
    }

    /// A request that committed events has stored its receipt with them. This covers the others.
    pub(super) async fn finish<T: Serialize>(&self, result: T) -> Result<T, Problem> {
        if let Some(receipt) = self.command().map(|command| command.command_record(&result))
            && let Err(error) = self.store.keep_receipt(receipt).await
        {
            tracing::warn!("can't keep a command's result: {error}");
        }
        Ok(result)
    }
}
