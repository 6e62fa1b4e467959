//! The daemon's side of a session's shell.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use crate::links::{Link, Links, MAX_SILENT_JOBS};
use crate::listener::Follower;
use crate::network::Checkpoint;
use crate::spool::Spool;
use crate::wire::{self, Order, Run, Status};
use crate::{Egress, Excerpt, Lookout, OnIntent, Profile, Relocation, ShellState, programs};

/// Linux takes no longer argument than 128 KiB.
pub const MAX_COMMAND_BYTES: usize = 120 << 10;

/// How long a job that has only just been started gets to open its port.
const SERVER_WAIT: Duration = Duration::from_secs(5);

/// Sees a command's output as it arrives.
pub type OnOutput = Box<dyn FnMut(&[u8]) + Send>;
/// Removes what it can from the start of the buffered output, and returns that with secrets masked. It must take everything
/// when its second argument marks the end.
pub type Filter = Box<dyn FnMut(&mut Vec<u8>, bool) -> Vec<u8> + Send>;

/// A command to start.
pub struct Launch {
    /// Names the job and its output. It must be new to the session.
    pub id: u64,
    /// What bash runs.
    pub command: String,
    /// What it runs first.
    pub preamble: String,
    /// Whether it gets a terminal, at which it can be [told](Shell::tell) things.
    pub has_terminal: bool,
    /// The folder and variables that it starts with.
    pub state: ShellState,
    /// Variables that are set or unset for this command, and don't carry over.
    pub fixed: BTreeMap<String, Option<String>>,
    /// Its sandbox, if it has one.
    pub confinement: Option<Confinement>,
    /// Sees its output before the spool or anything else does.
    pub filter: Filter,
    /// Whether it stays in the list of jobs after it ends.
    pub background: bool,
    /// Sees its output as it arrives, until bash exits. It is called on another thread.
    pub on_output: OnOutput,
}

impl Launch {
    /// The only command of a shell, with no sandbox and nobody to see its output.
    pub fn plain(command: String, state: ShellState) -> Self {
        let filter = Box::new(|buffer: &mut Vec<u8>, _| std::mem::take(buffer));
        let on_output = Box::new(|_: &[u8]| {});
        Self {
            id: 0,
            command,
            preamble: String::new(),
            has_terminal: false,
            state,
            fixed: BTreeMap::new(),
            confinement: None,
            filter,
            background: false,
            on_output,
        }
    }
}

/// The sandbox of one command.
pub struct Confinement {
    /// What it may touch.
    pub profile: Arc<Profile>,
    /// What judges its connections.
    pub egress: Egress,
    /// A port on which commands may serve this machine, from now until the shell closes.
    pub expose: Option<u16>,
    /// Hears of each change to a file before it happens. The backend must be one that can intercept.
    pub on_intent: Option<OnIntent>,
    /// Finds the hidden files that appear while it runs. It must be present if the profile [has](Profile::has_lookout) one.
    pub lookout: Option<Arc<dyn Lookout>>,
}

/// A command, and whatever it started.
#[derive(Clone, Debug)]
pub struct Job {
    /// What bash runs.
    pub command: String,
    /// How bash ended, once it has.
    pub status: Option<Status>,
    /// Whether any of its processes is left.
    pub alive: bool,
    /// Whether it has a terminal.
    pub has_terminal: bool,
    /// How many bytes it has printed.
    pub printed: u64,
    pub(crate) listed: bool,
}

/// How a command's bash came to an end.
pub enum Ending {
    /// Bash exited, or a signal killed it.
    Exited {
        /// Its exit code or signal.
        status: Status,
        /// Its last folder and variables, unless it was killed or replaced itself.
        state: Option<ShellState>,

        /// Whether it left processes running.
        lingers: bool,
    },
    /// It could not be started.
    Failed(String),
    /// Its supervisor died.
    Lost,
    /// The sandbox killed it, since it may have read a hidden file. The end of its output has these words too.
    Halted(String),
}

/// A command whose bash has ended.
pub struct Finished {
    /// How bash came to an end.
    pub ending: Ending,
    /// The start and end of what it printed.
    pub output: Excerpt,
    /// Why the output is incomplete, if it could not all be stored.
    pub spool_error: Option<io::Error>,
}

/// A command that has been started.
pub struct Running {
    finished: oneshot::Receiver<Finished>,
    /// The variables that stayed on this machine, and are still part of the shell's state.
    withheld: BTreeMap<String, String>,
    relocation: Option<Relocation>,
}

impl Running {
    /// Waits for its bash to end. Dropping this future loses nothing, but it finishes only once.
    pub async fn finished(&mut self) -> Finished {
        let lost = |_| Finished { ending: Ending::Lost, output: Excerpt::default(), spool_error: None };
        let mut finished = (&mut self.finished).await.unwrap_or_else(lost);
        if let Ending::Exited { state: Some(state), .. } = &mut finished.ending {
            self.withheld.append(&mut state.env);
            state.env = std::mem::take(&mut self.withheld);
            if let Some(relocation) = &self.relocation {
                state.cwd = relocation.outside(&state.cwd);
            }
        }
        finished
    }
}

pub(crate) type Jobs = watch::Sender<BTreeMap<u64, Job>>;

/// Runs one session's commands through supervisors, which go, with every process under them, when this is
/// closed or dropped.
pub struct Shell {
    spool: Spool,
    jobs: Jobs,
    links: Mutex<Links>,
}

impl Shell {
    /// `program` must call [`crate::supervisor::run`] when it is given [`crate::supervisor::FLAG`]. `tag` must
    /// be unique on the machine: see [`crate::sweep`].
    pub fn new(program: PathBuf, tag: String, spool: Spool) -> Arc<Self> {
        let jobs = Jobs::default();
        let links = Mutex::new(Links::new(program, tag, spool.clone(), jobs.clone()));
        Arc::new(Self { spool, jobs, links })
    }

    /// The outputs of this session's commands.
    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    /// The jobs that are alive, and the latest background jobs that are not.
    pub fn jobs(&self) -> BTreeMap<u64, Job> {
        self.jobs.borrow().clone()
    }

    /// Whether any process is alive.
    pub fn is_occupied(&self) -> bool {
        self.jobs.borrow().values().any(|job| job.alive)
    }

    /// Waits until no process is alive.
    pub async fn vacant(&self) {
        let _ = self.jobs.subscribe().wait_for(|jobs| jobs.values().all(|job| !job.alive)).await;
    }

    /// Waits until a job has no process left.
    pub async fn gone(&self, id: u64) {
        let _ = self.jobs.subscribe().wait_for(|jobs| jobs.get(&id).is_none_or(|job| !job.alive)).await;
    }

    /// Waits until a job has printed more than some bytes, or has gone. It says whether the job is alive.
    pub async fn printed_past(&self, id: u64, bytes: u64) -> bool {
        let has_news =
            |jobs: &BTreeMap<u64, Job>| jobs.get(&id).is_none_or(|job| !job.alive || job.printed > bytes);
        let _ = self.jobs.subscribe().wait_for(has_news).await;
        self.is_alive(id)
    }

    /// Makes a command a background job, unless its bash has ended. It says whether it has.
    pub fn detach(&self, id: u64) -> bool {
        self.jobs.send_if_modified(|jobs| {
            jobs.get_mut(&id)
                .filter(|job| job.alive && job.status.is_none())
                .map(|job| job.listed = true)
                .is_some()
        })
    }

    /// Starts the sandbox for a profile, unless it is running and its mounts are as they should be.
    pub async fn prepare(&self, profile: &Arc<Profile>) -> io::Result<()> {
        let mut links = self.links.lock().await;
        if let Some(newest) = links.all.iter_mut().rfind(|link| link.site.is_some()) {
            newest.check_mounts().await;
        }
        links.choose(Some(profile)).await.map(drop)
    }

    /// Whether a job's sandbox no longer hides or protects all that it did at first, or lacks a drive that has been mounted.
    pub async fn is_outdated(&self, id: u64) -> bool {
        let mut links = self.links.lock().await;
        let Some(link) = links.of_job(id) else { return false };
        link.check_mounts().await;
        link.is_outdated
    }

    /// Starts a command, and a supervisor for its sandbox if none is running.
    pub async fn start(&self, launch: Launch) -> io::Result<Running> {
        self.launch(launch, false).await
    }

    /// Starts a command that reads what it is [told](Self::tell) from descriptor 98, and gives its output, none of
    /// which is spooled. That must be read until it ends, or the other commands are held up.
    pub async fn converse(&self, launch: Launch) -> io::Result<mpsc::Receiver<Vec<u8>>> {
        let (sender, output) = mpsc::channel(16);
        let filter = Box::new(move |buffer: &mut Vec<u8>, _| {
            let _ = sender.blocking_send(std::mem::take(buffer));
            Vec::new()
        });
        self.launch(Launch { filter, ..launch }, true).await.map(|_| output)
    }

    async fn launch(&self, launch: Launch, listens: bool) -> io::Result<Running> {
        let Launch {
            id,
            command,
            preamble,
            has_terminal,
            mut state,
            mut fixed,
            background,
            confinement,
            filter,
            on_output,
        } = launch;
        let mut links = self.links.lock().await;
        let profile = confinement.as_ref().map(|it| it.profile.clone());
        let launcher = profile.as_ref().and_then(|it| it.backend.launcher());
        let withheld = launcher.map(|it| it.withhold(&mut state)).unwrap_or_default();
        let relocation = profile.as_ref().and_then(|it| it.relocation.clone());
        if let Some(relocation) = &relocation {
            state.cwd = relocation.inside(&state.cwd);
        }
        if let Some(port) = confinement.as_ref().and_then(|it| it.expose) {
            links.choose(profile.as_ref()).await?;
            if let Some(network) = &mut links.network {
                network.expose(port).await?;
            }
        }
        let on_intent = confinement.as_ref().and_then(|it| it.on_intent.clone());
        let git_check = confinement.as_ref().and_then(|it| it.egress.git_check.clone());
        let lookout = confinement.as_ref().and_then(|it| it.lookout.clone());
        let mut safe_path = None;
        if confinement.is_none() {
            let path =
                state.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH")).map(|it| it.1.clone());
            safe_path =
                Some(tokio::task::spawn_blocking(move || programs::safe_path(path.as_deref())).await?);
        }
        let nth = links.choose(profile.as_ref()).await?;
        let Links { all, network, .. } = &mut *links;
        let link = &mut all[nth];
        let proxied = network
            .as_ref()
            .zip(confinement)
            .map(|(network, it)| network.admit(id, it.egress, |job| self.is_alive(job)));
        for (name, value) in link.env.iter().cloned().chain(proxied.into_iter().flatten()) {
            let earlier = fixed.get(&name).cloned().unwrap_or_else(|| state.env.get(&name).cloned());
            // Java's options add up, where any other variable is replaced.
            let value = match earlier {
                Some(earlier) if name.ends_with("_OPTS") => format!("{earlier} {value}"),
                _ => value,
            };
            fixed.insert(name, Some(value));
        }

        let job = Job {
            command: command.clone(),
            status: None,
            alive: true,
            has_terminal,
            printed: 0,
            listed: background,
        };
        let is_intercepted = on_intent.is_some();
        let run = Run {
            id,
            command,
            cwd: state.cwd,
            env: state.env,
            fixed,
            listens,
            has_terminal,
            preamble,
            is_intercepted,
            safe_path,
        };
        let order = wire::line(&Order::Run(run))?;
        let (done, running) = oneshot::channel();
        let follower = Follower::new(self.spool.writer(id), filter, done, on_output, on_intent, git_check);
        let guarded = link.sentry.clone().zip(lookout);
        if let Some((sentry, lookout)) = guarded.clone() {
            crate::unblock(move || sentry.admit(id, lookout)).await;
        }
        self.jobs.send_modify(|jobs| drop(jobs.insert(id, job)));
        link.jobs.push(id);
        // Waiting for room could take for ever, and `links` is held, so nothing could kill a job to make some.
        if let Err(error) = link.arrivals.try_send((id, follower)) {
            self.jobs.send_modify(|jobs| drop(jobs.remove(&id)));
            if let Some(sentry) = link.sentry.clone() {
                crate::unblock(move || sentry.dismiss(id)).await;
            }
            if let TrySendError::Full(_) = error {
                return Err(io::Error::other(format!(
                    "{MAX_SILENT_JOBS} jobs are running already, so one must be stopped first"
                )));
            }
        }
        // If this fails the supervisor has died, and the command is reported as lost.
        let _ = link.orders.lock().await.write_all(&order).await;
        if let Some((sentry, lookout)) = guarded {
            tokio::spawn(crate::lookout::keep_checking(sentry, lookout, id, self.jobs.clone()));
        }
        Ok(Running { finished: running, withheld, relocation })
    }

    /// Has a job's whole tree killed.
    pub async fn kill(&self, id: u64) {
        self.order(id, &Order::Kill { id }).await;
    }

    /// Writes to a command that has a terminal or was started by [`Self::converse`], unless it has ended.
    pub async fn tell(&self, id: u64, text: String) {
        self.order(id, &Order::Tell { id, text }).await;
    }

    /// A connection to a server that one of this shell's commands runs on its loopback, if there is one, and what must check
    /// its answers.
    pub(crate) async fn connect_own(&self, port: u16) -> Option<(TcpStream, Checkpoint)> {
        let links = self.links.lock().await;
        let network = links.network.as_ref()?;
        let (side, checkpoint) = (network.side_of_own(port)?, network.checkpoint.clone());
        drop(links);
        let deadline = Instant::now() + SERVER_WAIT;
        loop {
            match side.connect(port).await {
                Err(_) if self.is_occupied() && Instant::now() < deadline => {
                    tokio::time::sleep(SERVER_WAIT / 50).await
                }
                connected => return Some((connected.ok()?, checkpoint)),
            }
        }
    }

    async fn order(&self, id: u64, order: &Order) {
        let mut links = self.links.lock().await;
        if let (Some(link), Ok(order)) = (links.of_job(id), wire::line(order)) {
            let _ = link.orders.lock().await.write_all(&order).await;
        }
    }

    /// Ends the sandbox of one profile, with every process in it, and waits until it has gone.
    pub async fn dismiss(&self, profile: &Profile) {
        let mut links = self.links.lock().await;
        let is_its = |link: &mut Link| link.site.as_ref().is_some_and(|(own, _)| **own == *profile);
        for link in links.all.extract_if(.., is_its).collect::<Vec<_>>() {
            link.close().await;
        }
    }

    /// Kills every process, and waits until the supervisors have gone.
    pub async fn close(&self) {
        let mut links = self.links.lock().await;
        links.network = None;
        for link in std::mem::take(&mut links.all) {
            link.close().await;
        }
    }

    /// Whether a job has any process left.
    pub fn is_alive(&self, id: u64) -> bool {
        self.jobs.borrow().get(&id).is_some_and(|job| job.alive)
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn a_command_is_refused_rather_than_queued_behind_too_many_silent_jobs() {
        let folder = tempfile::tempdir().unwrap();
        let supervisor = folder.path().join("supervisor");
        std::fs::write(&supervisor, "#!/bin/sh\n/bin/cat >/dev/null\nexit 0\n").unwrap();
        std::fs::set_permissions(&supervisor, PermissionsExt::from_mode(0o755)).unwrap();
        let shell =
            Shell::new(supervisor, "silent-jobs-test".into(), Spool::new(folder.path().join("output")));
        let launch = |id| {
            let state = ShellState { cwd: "/".into(), env: BTreeMap::new() };
            Launch { id, ..Launch::plain("true".into(), state) }
        };
        for id in 0..MAX_SILENT_JOBS as u64 {
            shell.start(launch(id)).await.unwrap();
        }
        assert!(shell.start(launch(u64::MAX)).await.is_err());
        assert_eq!(shell.jobs().len(), MAX_SILENT_JOBS);
        shell.close().await;
        shell.vacant().await;
    }
}
