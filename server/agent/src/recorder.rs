//! Records what each mutating call of a turn changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_history::{Observation, Owner, Tracker, Window, capture_for};
use coderd_protocol::event::{Access, Attribution, Change, FileState, WorkspaceChanged};
use coderd_protocol::{CallId, Problem, SessionSummary};
use coderd_store::Contents;

use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{Agent, unblock};

const CHANGES_PER_EVENT: usize = 500;

/// One session's hold on the trackers of its folders. Its functions block.
pub(crate) struct Recorder {
    session: String,
    roots: Vec<PathBuf>,
    /// `None` for a folder that is not tracked.
    trackers: Vec<Option<Arc<Tracker>>>,
    /// `None` for a session that keeps no history.
    contents: Option<Arc<Contents>>,
    /// Whether the session's files are another host's.
    is_far: bool,
}

/// A call that is being recorded.
pub(crate) struct Recording {
    pub(crate) call_id: CallId,
    owner: Owner,
    windows: Vec<Window>,
    /// For a file tool: each path that it may change, and what was there.
    claimed: Option<Vec<(String, Option<FileState>)>>,
}

/// What a call changed, and the hash of the workspace before and after.
pub(crate) struct Recorded {
    pub(crate) events: Vec<WorkspaceChanged>,
    pub(crate) trees: [Option<String>; 2],
}

impl Recorded {
    pub(crate) fn log(&self, batch: &mut Batch) {
        self.events.iter().for_each(|event| batch.push(event.clone()));
    }
}

impl Agent {
    /// The trackers that sessions hold now, of the folders that hold some paths.
    pub(crate) fn live_trackers(&self, paths: &[String]) -> Vec<Arc<Tracker>> {
        let trackers = self.trackers.lock();
        let holding =
            trackers.iter().filter(|(root, _)| paths.iter().any(|path| Path::new(path).starts_with(root)));
        holding.filter_map(|(_, tracker)| tracker.upgrade()).collect()
    }
}

impl Session {
    /// Starts the first snapshot of each folder that has no tracker, and does not wait for it.
    pub(crate) async fn recorder(&self, writer: &mut Writer<'_>) -> Arc<Recorder> {
        if let Some(recorder) = &writer.recorder {
            return recorder.clone();
        }
        let envs = [&self.environment().await.client, &self.agent.setup.service_env];
        let homes = envs.map(|env| PathBuf::from(env.get("HOME").or(env.get("USERPROFILE")).unwrap_or("/")));
        let homes = unblock(move || homes.map(|home| coderd_workspace::resolve(&home).unwrap_or(home))).await;
        let is_far = self.guard(writer).await.is_ok_and(|guard| guard.far_folder().is_some());
        let recorder = self.track(&writer.ledger.state.summary, &homes, is_far);
        writer.recorder.insert(recorder).clone()
    }

    /// Adds what background jobs have changed to a batch, and forgets those that have ended.
    pub(crate) async fn collect_from_jobs(
        &self,
        writer: &mut Writer<'_>,
        batch: &mut Batch,
    ) -> Result<(), Problem> {
        if writer.jobs.is_empty() {
            return Ok(());
        }
        let (recorder, alive) = (self.recorder(writer).await, writer.backend.shell.jobs());
        let jobs = std::mem::take(&mut writer.jobs);
        let read = move || (jobs.iter().map(|job| recorder.read(job)).collect::<Result<Vec<_>, _>>(), jobs);
        let recorded;
        (recorded, writer.jobs) = unblock(read).await;
        writer.jobs.retain(|job| alive.get(&job.owner.call).is_some_and(|job| job.alive));
        recorded.map(|all| all.iter().for_each(|recorded| recorded.log(batch)))
    }

    /// Logs what has changed while jobs ran on between turns. It is part of no turn, since it may well be the user's.
    pub(crate) async fn record_strays(&self, writer: &mut Writer<'_>) -> Result<(), Problem> {
        let mut batch = Batch::new(None);
        if writer.ledger.state.running.is_none() {
            self.collect_from_jobs(writer, &mut batch).await?;
        }
        if batch.events.is_empty() { Ok(()) } else { writer.commit(batch).await.map(drop) }
    }

    /// A home folder is never copied.
    fn track(&self, summary: &SessionSummary, homes: &[PathBuf], is_far: bool) -> Arc<Recorder> {
        let all: Vec<_> =
            [&summary.workspace].into_iter().chain(&summary.add_dirs).map(PathBuf::from).collect();
        let roots: Vec<_> = all
            .iter()
            .filter(|root| !all.iter().any(|other| other != *root && root.starts_with(other)))
            .cloned()
            .collect();
        let (setup, contents) =
            (&self.agent.setup, (!self.is_ephemeral).then(|| self.agent.contents.clone()));
        let mut shared = self.agent.trackers.lock();
        shared.retain(|_, tracker| tracker.strong_count() > 0);
        let mut track = |root: &PathBuf| match shared.get(root).and_then(std::sync::Weak::upgrade) {
            _ if is_far || homes.iter().any(|home| home.starts_with(root)) => None,
            None => {
                let tracker = Tracker::start(
                    root.clone(),
                    [&setup.state_dir, &setup.sandbox_dir].map(PathBuf::clone).into(),
                    contents.clone(),
                    self.agent.windows.clone(),
                );
                shared.extend(contents.is_some().then(|| (root.clone(), Arc::downgrade(&tracker))));
                Some(tracker)
            }
            tracker => tracker,
        };
        let trackers = roots.iter().map(&mut track).collect();
        Arc::new(Recorder { session: self.id.to_string(), roots, trackers, contents, is_far })
    }
}

fn join(hashes: impl Iterator<Item = Option<u128>>) -> Option<String> {
    hashes.map(|hash| Some(format!("{:032x}", hash?))).collect()
}

impl Recorder {
    /// The hash of the workspace. `None` if any of it is not tracked.
    pub(crate) fn tree(&self) -> Result<Option<String>, Problem> {
        let hashes: Vec<_> = self
            .trackers
            .iter()
            .map(|it| it.as_ref().map_or(Ok(None), |it| it.hash()))
            .collect::<Result<_, _>>()?;
        Ok(join(hashes.into_iter()))
    }

    /// Makes sure that what a call is about to change can be brought back. `id` is the `seq` of its start.
    pub(crate) fn begin(&self, call_id: &CallId, id: u64, accesses: &[Access]) -> Result<Recording, Problem> {
        let owner = Owner { session: self.session.clone(), call: id };
        let claims = self.claims(accesses);
        let windows = self
            .trackers
            .iter()
            .flatten()
            .map(|tracker| tracker.open(owner.clone(), claims.clone()))
            .collect::<Result<_, _>>()?;
        let claimed = claims.map(|paths| {
            capture_for(&owner, &paths, self.contents.as_deref())
                .map(|states| paths.into_iter().zip(states).collect())
        });
        Ok(Recording { call_id: call_id.clone(), owner, windows, claimed: claimed.transpose()? })
    }

    /// The paths in the workspace that a file tool writes, with the folders that it must make. `None` for a command
    /// or a server.
    fn claims(&self, accesses: &[Access]) -> Option<Vec<String>> {
        let mut paths = Vec::new();
        for access in accesses {
            match access {
                _ if self.is_far => return None,
                Access::Process { .. } | Access::Mcp { .. } => return None,
                Access::FileWrite { path } | Access::FileDelete { path }
                    if self.roots.iter().any(|root| Path::new(path).starts_with(root)) =>
                {
                    let missing = Path::new(path).ancestors().skip(1).take_while(|folder| !folder.exists());
                    paths.extend(
                        missing.map(|folder| folder.to_string_lossy().into_owned()).chain([path.clone()]),
                    );
                }
                _ => {}
            }
        }
        Some(paths)
    }

    /// What has changed since the recording began or was last read.
    pub(crate) fn read(&self, recording: &Recording) -> Result<Recorded, Problem> {
        let (observations, after): (Vec<Observation>, Vec<_>) =
            recording.windows.iter().map(Window::read).collect::<Result<_, _>>()?;
        let is_whole = self.trackers.iter().all(Option::is_some);
        let trees = [join(recording.windows.iter().map(|window| window.opened_on)), join(after.into_iter())]
            .map(|tree| tree.filter(|_| is_whole));
        if let Some(claimed) = &recording.claimed {
            return Ok(Recorded {
                events: self.exact(&recording.call_id, &recording.owner, claimed.clone())?,
                trees,
            });
        }
        let attribution = if observations.iter().any(|it| it.is_shared) {
            Attribution::Ambiguous
        } else {
            Attribution::Observed
        };
        let untracked = self
            .roots
            .iter()
            .zip(&self.trackers)
            .filter(|(_, it)| it.as_ref().is_none_or(|it| it.is_too_large()));
        let untracked = untracked.map(|(root, _)| root.to_string_lossy().into_owned());
        let ignored = untracked.chain(observations.iter().flat_map(|it| &it.ignored).cloned()).collect();
        let span = observations.iter().find_map(|it| it.span);
        let changes = observations.into_iter().flat_map(|it| it.changes).collect();
        let events = events(&recording.call_id, attribution, changes, ignored);
        Ok(Recorded { events: events.into_iter().map(|it| it.span(span)).collect(), trees })
    }

    fn exact(
        &self,
        call_id: &CallId,
        owner: &Owner,
        before: Vec<(String, Option<FileState>)>,
    ) -> Result<Vec<WorkspaceChanged>, Problem> {
        let after = capture_for(
            owner,
            &before.iter().map(|(path, _)| path.clone()).collect::<Vec<_>>(),
            self.contents.as_deref(),
        )?;
        let changes = before
            .into_iter()
            .zip(after)
            .map(|((path, before), after)| Change::new(path).before(before).after(after));
        Ok(events(
            call_id,
            Attribution::Exact,
            changes.filter(|it| it.before != it.after).collect(),
            Vec::new(),
        ))
    }

    /// What a call that was cut off may have changed. Anyone could have written since, so none of it is sure.
    pub(crate) fn recover(
        &self,
        call_id: &CallId,
        id: u64,
        accesses: &[Access],
    ) -> Result<Vec<WorkspaceChanged>, Problem> {
        let (owner, Some(contents)) = (Owner { session: self.session.clone(), call: id }, &self.contents)
        else {
            return Ok(Vec::new());
        };
        if self.claims(accesses).is_some() {
            let exact = self.exact(call_id, &owner, contents.originals(&self.session, id)?)?;
            return Ok(events(
                call_id,
                Attribution::Ambiguous,
                exact.into_iter().flat_map(|it| it.changes).collect(),
                Vec::new(),
            ));
        }
        let changes: Vec<_> = self
            .trackers
            .iter()
            .flatten()
            .map(|tracker| tracker.recover(&owner))
            .collect::<Result<_, _>>()?;
        Ok(events(call_id, Attribution::Ambiguous, changes.concat(), Vec::new()))
    }
}

impl Recording {
    /// Keeps it open for what its command has left running.
    pub(crate) fn linger(&self) {
        self.windows.iter().for_each(Window::linger);
    }
}

fn events(
    call_id: &CallId,
    attribution: Attribution,
    changes: Vec<Change>,
    ignored: Vec<String>,
) -> Vec<WorkspaceChanged> {
    let mut events: Vec<_> = changes
        .chunks(CHANGES_PER_EVENT)
        .map(|chunk| WorkspaceChanged::new(call_id, attribution, chunk))
        .collect();
    match events.first_mut() {
        Some(first) => first.ignored = ignored,
        None => events.extend(
            (!ignored.is_empty()).then(|| WorkspaceChanged::new(call_id, attribution, []).ignored(ignored)),
        ),
    }
    events
}
