//! The user's settings and consents, from which every session's configuration is built.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use coderd_config::Settings;
use coderd_protocol::{Env, Problem};
use coderd_store::Consent;
use coderd_tools::unblock;
use tokio::sync::{Mutex, MutexGuard};

use crate::setup::Setup;

/// Reads the settings file, and keeps count of the changes to grants and trust.
pub struct Configs {
    pub(crate) setup: Arc<Setup>,
    /// A configuration that was built at an earlier count is out of date.
    consent_changes: AtomicU64,
    editing: Mutex<()>,
    pub(crate) halts: Halts,
}

/// The halts of sandboxes that the user has yet to be told of, each with its workspace. They outlast a configuration.
pub(crate) type Halts = Arc<parking_lot::Mutex<Vec<(String, Problem)>>>;

impl Configs {
    pub fn new(setup: Arc<Setup>) -> Self {
        Self { setup, consent_changes: AtomicU64::new(0), editing: Mutex::default(), halts: Halts::default() }
    }

    /// The settings as they are now. They are read for each request, so that an edit needs no restart.
    pub async fn settings(&self, client: &Env) -> Result<Settings, Problem> {
        let path = self.setup.places.settings_file();
        let client = client.clone();
        unblock(move || Settings::load(&path, &client)).await
    }

    /// Hold the result while a file of the user's is rewritten, so that two edits don't lose each other.
    pub async fn begin_edit(&self) -> MutexGuard<'_, ()> {
        self.editing.lock().await
    }

    /// Changes a workspace's grants, trust or safeguards. Each session builds its configuration again before its next call.
    pub async fn change_consents(
        &self,
        workspace: &str,
        kind: Consent,
        removed: Vec<String>,
        added: Vec<String>,
    ) -> Result<(), Problem> {
        self.setup.store.consents().change(workspace, kind, removed, added).await?;
        self.consent_changes.fetch_add(1, Ordering::Release);
        Ok(())
    }

    pub(crate) fn consent_changes(&self) -> u64 {
        self.consent_changes.load(Ordering::Acquire)
    }
}
