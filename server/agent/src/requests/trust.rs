//! Trust in a project's files, and accepting that they have lost a safeguard.

use std::path::Path;

use coderd_protocol::api::{GetTrust, ProjectFile, SetTrust, Trust};
use coderd_protocol::{Env, Problem, ProblemKind};
use coderd_store::Consent;

use super::{Command, MAX_LIST, at_most, locate};
use crate::access::{self, Safeguard};
use crate::{Agent, unblock};

/// A workspace's files as they are now, and the safeguards that they have lost.
struct Standing {
    files: Vec<access::ProjectFile>,
    lost: Vec<Safeguard>,
    trust: Trust,
}

impl Agent {
    async fn standing(&self, cwd: &str) -> Result<Standing, Problem> {
        let workspace = locate(cwd).await?.1;
        let trusted = self.setup.store.consents(&workspace, Consent::Trust).await?;
        let mut files = self.project_files(&workspace, &Env::default()).await;
        let current: Vec<_> = files.iter().flat_map(access::ProjectFile::safeguards).collect();
        let stored = self.setup.store.consents(&workspace, Consent::Safeguard).await?;
        let root = workspace.clone();
        let find_lost = move || {
            let all = stored.iter().filter_map(|it| Safeguard::read(it));
            all.filter(|it| it.is_lost(&current, root.as_ref())).collect::<Vec<_>>()
        };
        let lost = unblock(find_lost).await;
        files.retain(|file| !file.is_idle());
        let mut shown = Vec::new();
        for file in &files {
            let (effects, ignored) = file.effects()?;
            shown.push(ProjectFile::new(
                file.path.to_string_lossy(),
                &file.hash,
                file.is_trusted(&trusted),
                effects,
                ignored,
            ));
        }
        if !lost.is_empty() {
            let removals: Vec<_> = lost.iter().map(Safeguard::removal).collect();
            shown.push(ProjectFile::new(&workspace, hash_of(&lost), false, removals, Vec::new()));
        }
        Ok(Standing { files, lost, trust: Trust::new(workspace, shown) })
    }

    /// `trust/get`
    pub async fn trust(&self, request: GetTrust) -> Result<Trust, Problem> {
        Ok(self.standing(&request.cwd).await?.trust)
    }

    /// `trust/set`
    pub async fn set_trust(&self, request: SetTrust, _: Option<&Command>) -> Result<Trust, Problem> {
        at_most("hashes", request.hashes.len(), MAX_LIST)?;
        let workspace = locate(&request.cwd).await?.1;
        let before = self.setup.store.consents(&workspace, Consent::Trust).await?;
        if request.hashes.is_empty() {
            // A guard that is no longer trusted must not go on running.
            let mut guards = self.setup.store.consents(&workspace, Consent::Safeguard).await?;
            guards.retain(|it| {
                matches!(Safeguard::read(it), Some(Safeguard::Hook(..) | Safeguard::Settings(_)))
            });
            self.change_consents(&workspace, Consent::Safeguard, guards, Vec::new()).await?;
            self.change_consents(&workspace, Consent::Trust, before, Vec::new()).await?;
            return Ok(Trust::new(&workspace, []));
        }
        let Standing { files, lost, mut trust } = self.standing(&request.cwd).await?;
        if request.hashes.iter().any(|hash| trust.files.iter().all(|file| file.hash != *hash)) {
            return Err(ProblemKind::Busy
                .because("the project's files have changed since they were shown")
                .advise("Look at them again."));
        }
        for file in &mut trust.files {
            file.trusted = request.hashes.contains(&file.hash);
        }
        if request.hashes.contains(&hash_of(&lost)) {
            self.change_consents(
                &workspace,
                Consent::Safeguard,
                lost.iter().map(Safeguard::stored).collect(),
                Vec::new(),
            )
            .await?;
        }
        let marks = files
            .iter()
            .filter(|file| request.hashes.contains(&file.hash))
            .flat_map(access::ProjectFile::marks);
        self.change_consents(&workspace, Consent::Trust, before, marks.collect()).await?;
        Ok(trust)
    }

    /// Makes the user's own change to a project's file or folder. That keeps the trust that there was, and gives none
    /// to what others wrote.
    pub(super) async fn keeping_trust<T: Send + 'static>(
        &self,
        workspace: &str,
        path: &Path,
        change: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let marks = async || {
            let files = self.project_files(workspace, &Env::default()).await.into_iter();
            files.filter(|it| it.path == path && !it.is_idle()).flat_map(|it| it.marks()).collect::<Vec<_>>()
        };
        let before = marks().await;
        let trusted = self.setup.store.consents(workspace, Consent::Trust).await?;
        let changed = unblock(change).await?;
        if before.iter().all(|mark| trusted.contains(mark)) {
            self.change_consents(workspace, Consent::Trust, before, marks().await).await?;
        }
        Ok(changed)
    }
}

fn hash_of(lost: &[Safeguard]) -> String {
    coderd_workspace::hash(lost.iter().map(Safeguard::stored).collect::<String>().as_bytes())
}
