//! The daemon's side of a session's shell.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use crate::spool::{Excerpt, Spool, Writer};
use crate::wire::{self, Order, Report, Run, Status};
use crate::{ShellState, supervisor};

/// Linux takes no longer argument than 128 KiB.
pub const MAX_COMMAND_BYTES: usize = 120 << 10;
/// How many finished jobs stay in the list.
const FINISHED_JOBS: usize = 32;

/// Sees a command's output as it arrives.
pub type OnOutput = Box<dyn FnMut(&[u8]) + Send>;

/// A command to start.
pub struct Launch {
    /// Names the job and its output. It must be new to the session.
    pub id: u64,
    /// What bash runs.
    pub command: String,
    /// Where, and with what variables.
    pub state: ShellState,
    /// Whether it stays in the list of jobs after it ends.
    pub background: bool,
    /// Sees its output as it arrives, until bash exits. It is called on another thread.
    pub on_output: OnOutput,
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
    listed: bool,
}

/// How a command's bash came to an end.
pub enum Ending {
    /// It exited.
    Exited {
        /// How.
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
}

/// A command whose bash has ended.
pub struct Finished {
    /// How.
    pub ending: Ending,
    /// What it printed.
    pub output: Excerpt,
    /// Why the output is incomplete, if it could not all be stored.
    pub spool_error: Option<io::Error>,
}

/// A command that has been started.
pub struct Running(oneshot::Receiver<Finished>);

impl Running {
    /// Waits for its bash to end. Dropping this future loses nothing, but it finishes only once.
    pub async fn finished(&mut self) -> Finished {
        let lost = |_| Finished { ending: Ending::Lost, output: Excerpt::default(), spool_error: None };
        (&mut self.0).await.unwrap_or_else(lost)
    }
}

type Jobs = watch::Sender<BTreeMap<u64, Job>>;

/// Runs one session's commands through a supervisor, which starts with the first and goes, with every
/// process under it, when this is closed or dropped.
pub struct Shell {
    program: PathBuf,
    tag: String,
    spool: Spool,
    jobs: Jobs,
    link: Mutex<Option<Link>>,
}

struct Link {
    orders: ChildStdin,
    arrivals: mpsc::UnboundedSender<(u64, Follower)>,
}

struct Follower {
    writer: Writer,
    spool_error: Option<io::Error>,
    waiter: Option<(oneshot::Sender<Finished>, OnOutput)>,
}

impl Shell {
    /// `program` must call [`supervisor::run`] when it is given [`supervisor::FLAG`]. `tag` must be unique
    /// on the machine: see [`crate::sweep`].
    pub fn new(program: PathBuf, tag: String, spool: Spool) -> Arc<Self> {
        Arc::new(Self { program, tag, spool, jobs: Jobs::default(), link: Mutex::default() })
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

    /// Starts a command.
    pub async fn start(&self, launch: Launch) -> io::Result<Running> {
        let Launch { id, command, state: ShellState { cwd, env }, background, on_output } = launch;
        let job = Job { command: command.clone(), status: None, alive: true, listed: background };
        let order = wire::line(&Order::Run(Run { id, command, cwd, env }))?;
        let mut slot = self.link.lock().await;
        let link = match slot.take() {
            Some(link) if !link.arrivals.is_closed() => slot.insert(link),
            _ => slot.insert(self.connect().await?),
        };
        let (done, running) = oneshot::channel();
        let follower =
            Follower { writer: self.spool.writer(id), spool_error: None, waiter: Some((done, on_output)) };
        self.jobs.send_modify(|jobs| drop(jobs.insert(id, job)));
        if link.arrivals.send((id, follower)).is_err() {
            self.jobs.send_modify(|jobs| drop(jobs.remove(&id)));
        }
        // If this fails the supervisor has died, and the command is reported as lost.
        let _ = link.orders.write_all(&order).await;
        Ok(Running(running))
    }

    /// Has a job's whole tree killed.
    pub async fn kill(&self, id: u64) {
        if let (Some(link), Ok(order)) = (&mut *self.link.lock().await, wire::line(&Order::Kill { id })) {
            let _ = link.orders.write_all(&order).await;
        }
    }

    /// Kills every process, and waits until the supervisor has gone.
    pub async fn close(&self) {
        if let Some(Link { orders, arrivals }) = self.link.lock().await.take() {
            drop(orders);
            arrivals.closed().await;
        }
    }

    async fn connect(&self) -> io::Result<Link> {
        let mut command = Command::new(&self.program);
        command.args([supervisor::FLAG, &self.tag]).stdin(Stdio::piped()).stdout(Stdio::piped());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::arg0(command.env_clear(), "coder-shell");
        let mut child = tokio::task::spawn_blocking(move || command.stderr(Stdio::null()).spawn()).await??;
        let (orders, reports) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (sender, arrivals) = mpsc::unbounded_channel();
        let (spool, jobs, tag) = (self.spool.clone(), self.jobs.clone(), format!("{}.", self.tag));
        let listener = Listener { spool, jobs, arrivals, followers: HashMap::new() };
        std::thread::Builder::new().name("shell".into()).spawn(move || listener.run(child, reports, &tag))?;
        Ok(Link { orders: ChildStdin::from_std(orders)?, arrivals: sender })
    }
}

/// Reads a supervisor's reports, on a thread of its own because it writes files.
struct Listener {
    spool: Spool,
    jobs: Jobs,
    arrivals: mpsc::UnboundedReceiver<(u64, Follower)>,
    followers: HashMap<u64, Follower>,
}

impl Listener {
    fn run(mut self, mut supervisor: Child, reports: ChildStdout, tag: &str) {
        if self.listen(BufReader::new(reports)).is_err() {
            let _ = supervisor.kill();
        }
        if !supervisor.wait().is_ok_and(|status| status.success()) {
            crate::sweep(tag);
        }
        self.arrivals.close();
        self.admit();
        for id in self.followers.keys().copied().collect::<Vec<_>>() {
            self.finish(id, Ending::Lost);
        }
    }

    fn listen(&mut self, mut reports: impl BufRead) -> io::Result<()> {
        let mut buffer = Vec::new();
        loop {
            buffer.clear();
            if reports.by_ref().take(16 << 20).read_until(b'\n', &mut buffer)? == 0 {
                return Ok(());
            }
            self.admit();
            match serde_json::from_slice(&buffer)? {
                Report::Output { id, bytes } => {
                    buffer.clear();
                    reports.by_ref().take(bytes.min(1 << 20) as u64).read_to_end(&mut buffer)?;
                    self.followers.get_mut(&id).into_iter().for_each(|follower| follower.take_in(&buffer));
                }
                Report::Exited { id, status, state, lingers } => {
                    self.finish(id, Ending::Exited { status, state, lingers });
                }
                Report::Failed { id, error } => self.finish(id, Ending::Failed(error)),
                Report::Gone { id } => self.retire(id),
            }
        }
    }

    fn admit(&mut self) {
        self.followers.extend(std::iter::from_fn(|| self.arrivals.try_recv().ok()));
    }

    fn finish(&mut self, id: u64, ending: Ending) {
        let Some(follower) = self.followers.get_mut(&id) else { return };
        let (waiter, spool_error) = (follower.waiter.take(), follower.spool_error.take());
        let lingers = matches!(ending, Ending::Exited { lingers: true, .. });
        if let Ending::Exited { status, .. } = ending {
            self.update(id, |job| (job.status, job.listed) = (Some(status), job.listed || lingers));
        }
        if !lingers {
            self.retire(id);
        }
        if let Some((done, _)) = waiter {
            let _ = done.send(Finished { ending, output: self.spool.excerpt(id), spool_error });
        }
    }

    fn retire(&mut self, id: u64) {
        if self.followers.remove(&id).is_some_and(|follower| follower.writer.written() > 16 << 10) {
            self.spool.trim(|other| other != id && !self.followers.contains_key(&other));
        }
        self.update(id, |job| job.alive = false);
    }

    fn update(&self, id: u64, change: impl FnOnce(&mut Job)) {
        self.jobs.send_modify(|jobs| {
            jobs.get_mut(&id).map(change);
            jobs.retain(|_, job| job.alive || job.listed);
            let finished = jobs.iter().rev().filter(|(_, job)| !job.alive);
            if let Some(oldest) = finished.map(|(id, _)| *id).nth(FINISHED_JOBS) {
                jobs.remove(&oldest);
            }
        });
    }
}

impl Follower {
    fn take_in(&mut self, bytes: &[u8]) {
        if self.spool_error.is_none() {
            self.spool_error = self.writer.write(bytes).err();
        }
        if let Some((_, on_output)) = &mut self.waiter {
            on_output(bytes);
        }
    }
}
