//! The work of a check's call: all the runs that its part of the proof needs, and their receipt.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_access::SessionConfig;
use coderd_config::Masker;
use coderd_engine::SessionFold;
use coderd_engine::files::{Role, role_of};
use coderd_exec::{Profile, SandboxBackend};
use coderd_history::{OtherFile, Scrutiny};
use coderd_proof::{Baselines, Change, Findings, Stopped, Support, Task, Tree, View};
use coderd_protocol::event::{
    ChangedTestFile, Check, CheckOutcome, Chooser, Proof, ProofResult, Receipt, ToolErrorCode, TurnQueued,
};
use coderd_protocol::{CallId, Problem};
use coderd_store::{Consent, random_id};
use coderd_tools::{CheckCommand, Failure, Handle, Outcome, unblock};

use super::bench::CheckBench;
use super::stand_in::StandIn;
use crate::recorder::Recorder;
use crate::session::LoadedSession;
use crate::{keeping, recall, whole_change};

const MAX_REQUEST_BYTES: usize = 64 << 10;

/// A check whose call is being planned.
pub(super) struct PlannedCheck {
    pub(super) session: Arc<LoadedSession>,
    pub(super) config: Arc<SessionConfig>,
    pub(super) masker: Arc<Masker>,
    pub(super) request: TurnQueued,
    pub(super) call_id: CallId,
    pub(super) check: Check,
    pub(super) baselines_folder: PathBuf,
    pub(super) stand_in: Option<StandIn>,
}

/// What a check is to judge.
struct Subject {
    change: Change,
    files: Vec<String>,
    is_reached: bool,
    /// The hash of the workspace.
    tree: Option<String>,
    asked: String,
    known_failures: Vec<String>,
    accepted_tests: Vec<ChangedTestFile>,
}

/// A check's earlier runs, and the hashes that they are filed under: the workspace's before the change, and with it.
struct Cache {
    baselines: Baselines,
    start: Option<String>,
    last: Option<String>,
}

impl PlannedCheck {
    /// Does the work, once policy has allowed the command.
    pub(super) async fn run(self, allowed: CheckCommand, handle: Handle) -> Result<Outcome, Failure> {
        let session = self.session.clone();
        let consents = session.services.setup.store.consents();
        let project = self.config.project_root().to_owned();
        let look = |fold: &SessionFold| (fold.turn.proof.task_of(&self.check), fold.accepted_tests.clone());
        let ((files, is_reached), accepted_tests) = session.read(look).await?;
        let recorder = keeping::recorder(&session).await?;
        let shared = recorder.clone();
        let sources = unblock(move || shared.sources(Scrutiny::Reports)).await?;
        let (root, change) = self.change().await?;
        let subject = Subject {
            change,
            files,
            is_reached,
            tree: sources.as_ref().map(|it| it.hash.clone()),
            asked: recall::requests(&session, MAX_REQUEST_BYTES).await?.join("\n"),
            known_failures: consents.list(&project, Consent::KnownFailure).await.map_err(Problem::from)?,
            accepted_tests,
        };
        let accepts_old_failures = self.request.proof.as_ref().is_some_and(|it| it.accept_old_failures);
        let work = move || {
            let mut bench = self.bench(allowed, handle, root, &subject.change);
            let can_prove = !subject.files.is_empty() && bench.view.is_some();
            let cache = can_prove.then(|| self.cache(&subject.change, &bench, &recorder));
            let mut findings = match &cache {
                Some(cache) => self.prove(&subject, cache, &mut bench),
                None => self.try_alone(&subject, &mut bench),
            };
            // A view may show an edit that was then taken back, and then these runs speak for no tree.
            let tree =
                if bench.view.is_some() { recorder.hash_if_unedited(sources.as_ref()) } else { subject.tree };
            if let (Some(cache), Ok(findings)) = (&cache, &findings) {
                self.remember(cache, findings, tree.is_some());
            }
            let known =
                findings.as_mut().map(|it| std::mem::take(&mut it.known_failures)).unwrap_or_default();
            (self.outcome(findings, tree), known)
        };
        let (outcome, known) = unblock(work).await;
        if accepts_old_failures {
            consents
                .change(&project, Consent::KnownFailure, Vec::new(), known)
                .await
                .map_err(Problem::from)?;
        }
        outcome
    }

    /// The session's folder that the check runs in, and what has changed there.
    async fn change(&self) -> Result<(PathBuf, Change), Problem> {
        let cwd = Path::new(self.check.cwd.as_deref().unwrap_or_default());
        if self.config.remote_root().is_some() {
            return Ok((self.config.policy.layout.roots[0].clone(), Change::default()));
        }
        let mut changes = whole_change::of(&self.session, &self.config).await?;
        let nth = changes.iter().position(|(root, _)| cwd.starts_with(root)).unwrap_or(0);
        let (root, mut change) = changes.swap_remove(nth);
        change.note_script(cwd.strip_prefix(&root).unwrap_or(Path::new("")), &self.check.command);
        Ok((root, change))
    }

    /// Blocks.
    fn bench(&self, allowed: CheckCommand, handle: Handle, root: PathBuf, change: &Change) -> CheckBench {
        let layout = &self.config.policy.layout;
        let support = match allowed.profile().map(|it| &it.backend) {
            Some(SandboxBackend::Launched(_)) => None,
            Some(SandboxBackend::Bubblewrap { .. }) => Some(Support::Overlay),
            Some(SandboxBackend::Container(_)) => Some(Support::Mount),
            Some(SandboxBackend::Landlock(_) | SandboxBackend::Seatbelt) => Some(Support::Rules),
            Some(SandboxBackend::Job) | None => Some(Support::Nothing),
        };
        let hidden_by = |profile: &Profile| {
            profile.hidden.iter().chain(&profile.sealed).map(|it| it.path.clone()).collect()
        };
        let hidden = allowed.profile().map_or_else(|| self.config.credential_files(), hidden_by);
        let folder = self.session.services.setup.passing_sandbox_dir().join(random_id());
        let mut others = layout.roots.clone();
        others.extend(self.config.inputs.worktree.iter().map(|it| PathBuf::from(&it.repository)));
        others.extend(coderd_access::git::folder_elsewhere(&root));
        CheckBench {
            session: self.session.clone(),
            call_id: self.call_id.clone(),
            id: handle.id,
            command: self.check.command.clone(),
            request_access: handle.request_access,
            cancel: handle.cancel,
            masker: self.masker.clone(),
            view: support.map(|support| View::new(root.clone(), folder, support, hidden)),
            as_installed: self.request.landing.is_some()
                && !change.changes_dependencies()
                && self.config.settings.worktree.setup.is_none(),
            tree: Tree::new(),
            allowed,
            root,
            others,
        }
    }

    /// Blocks.
    fn cache(&self, change: &Change, bench: &CheckBench, recorder: &Recorder) -> Cache {
        let state = bench.allowed.state();
        let folder = state.cwd.strip_prefix(&bench.root).unwrap_or(&state.cwd);
        let place = (self.config.inputs.worktree.is_some(), self.request.landing.is_some());
        let backend = bench.allowed.profile().map(|it| &it.backend);
        let packages = Path::new(self.config.project_root()).join(folder);
        let key = format!("{}\n{folder:?}\n{backend:?}\n{place:?}", self.check.command);
        Cache {
            baselines: Baselines::new(self.baselines_folder.clone(), &key, &state.env, &packages),
            start: hash_of(recorder, &bench.root, &change.start()),
            last: hash_of(recorder, &bench.root, &change.last()),
        }
    }

    /// Runs the check on the workspace alone. Blocks.
    fn try_alone(&self, subject: &Subject, bench: &mut CheckBench) -> Result<Findings, Stopped> {
        let command = &self.check.command;
        let mut findings = coderd_proof::try_alone(command, subject.change.last(), bench)?;
        if findings.proof.is_none() && !subject.files.is_empty() {
            let remark =
                format!("`{command}` passes, but behind a launcher it can't be run on any other tree.");
            findings.proof = Some(Proof::new(ProofResult::NoCheck).remarks([remark]));
        }
        Ok(findings)
    }

    /// Blocks.
    fn prove(&self, subject: &Subject, cache: &Cache, bench: &mut CheckBench) -> Result<Findings, Stopped> {
        let change = &subject.change;
        let options = self.request.proof.clone().unwrap_or_default();
        let env = &bench.allowed.state().env;
        let stand_in = self.stand_in.as_ref();
        let task = Task {
            command: &self.check.command,
            is_users: self.check.chosen_by == Chooser::User,
            change,
            files: &subject.files,
            is_reached: subject.is_reached,
            request: &subject.asked,
            known_failures: &subject.known_failures,
            accepts_old_failures: options.accept_old_failures,
            allows_test_changes: options.allow_test_changes,
            accepted_tests: &subject.accepted_tests,
            baseline: cache
                .start
                .as_ref()
                .and_then(|tree| cache.baselines.get(tree, change.changes_dependencies())),
            stand_in: stand_in
                .and_then(|it| it.run_for(&self.check, env, subject.tree.as_ref(), (&bench.root, change))),
        };
        coderd_proof::prove(task, bench)
    }

    /// Blocks.
    fn remember(&self, cache: &Cache, findings: &Findings, is_unedited: bool) {
        // A session that keeps no history leaves no names of tests either.
        if self.session.is_ephemeral && self.request.has_model() {
            return;
        }
        Baselines::note_duration(&self.baselines_folder, &self.check.command, findings.last.duration_ms);
        for (tree, run) in [(&cache.start, findings.start.as_ref()), (&cache.last, Some(&findings.last))] {
            if is_unedited && let Some((tree, run)) = tree.as_ref().zip(run) {
                cache.baselines.put(tree, run);
            }
        }
    }

    fn outcome(&self, findings: Result<Findings, Stopped>, tree: Option<String>) -> Result<Outcome, Failure> {
        let Findings { proof, last, failed_before, output, .. } = match findings {
            Ok(findings) => findings,
            Err(Stopped::Cancelled) => return Err(Failure::cancelled()),
            Err(Stopped::Failed(why)) => return Err(Failure::new(ToolErrorCode::Io, why)),
        };
        let is_reviewers = self.check.chosen_by == Chooser::Reviewer;
        let shown = match &proof {
            Some(proof) if proof.result == ProofResult::NoCheck => CheckOutcome::Void,
            _ if last.has_passed() => CheckOutcome::Passed,
            _ if is_reviewers && last.exit_code.is_none() => CheckOutcome::Void,
            _ => CheckOutcome::Failed,
        };
        let paths = proof.iter().flat_map(|it| &it.test_files).map(|it| it.path.clone());
        let (settings, tests): (Vec<_>, Vec<_>) =
            paths.partition(|it| matches!(role_of(it), Role::RunnerSettings | Role::Manifest));
        let remarks =
            if shown == CheckOutcome::Void { proof.as_ref().map(|it| it.remarks.clone()) } else { None };
        let cwd = self.check.cwd.clone().unwrap_or_else(|| self.config.inputs.roots[0].clone());
        let receipt = Receipt::new(&self.call_id, &self.check.command, cwd, self.check.chosen_by, shown)
            .duration_ms(last.duration_ms)
            .output(output.as_str())
            .failed_before(failed_before)
            .changed_tests(tests)
            .changed_settings(settings)
            .remarks(remarks.unwrap_or_default())
            .exit_code(last.exit_code)
            .tree(tree)
            .proof(proof);
        let error = if last.has_passed() { None } else { Some(ToolErrorCode::CommandFailed) };
        Ok(Outcome { error, exit_code: last.exit_code, receipt: Some(receipt), ..Outcome::text(output) })
    }
}

/// Blocks.
fn hash_of(recorder: &Recorder, root: &Path, tree: &Tree) -> Option<String> {
    let mut files = Vec::new();
    for (path, contents) in tree {
        let file = contents.as_ref().map(|it| OtherFile {
            bytes: &it.bytes,
            is_link: it.is_link,
            is_executable: it.is_executable,
        });
        files.push((Path::new(path), file));
    }
    recorder.scope.hash_with(root, &files).ok().flatten()
}
