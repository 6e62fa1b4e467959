//! The small process that starts a session's commands, and kills them all when the daemon goes.
//!
//! It takes orders on standard input and reports on standard output, and shares nothing else with the
//! daemon, so that a sandbox can wrap it. The end of its input is the end of the daemon.

#[cfg_attr(unix, path = "supervisor/unix.rs")]
#[cfg_attr(windows, path = "supervisor/windows.rs")]
mod platform;
mod temp;
#[cfg(unix)]
mod terminal;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, Write};
#[cfg(target_os = "linux")]
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::process::Stdio;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::{Notify, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use self::platform::{Keeper, Tree};
use self::temp::TempLimit;
pub use self::temp::size_of;
#[cfg(target_os = "linux")]
use crate::intercept::{Broker, Informant, Interceptor};
use crate::sandbox::launcher::Surroundings;
use crate::sandbox::{ReadHiding, Setup};
use crate::wire::{Order, Report, Reports, Run};
use crate::{READY, bash};

/// The first argument with which the daemon's program runs as a supervisor. The second is its tag.
pub const FLAG: &str = "--supervise";

/// How long output is awaited after bash has exited, if something else still holds its pipe.
const DRAIN: Duration = Duration::from_millis(50);
const STATE_DELAY: Duration = Duration::from_millis(20);
const LINGER_POLL: Duration = Duration::from_millis(500);
/// Past this much output a command is slowed, so that `yes` can't keep the disk busy.
const FLOOD_BYTES: usize = 64 << 20;
const MAX_STATE_BYTES: usize = 4 << 20;
/// A command that leaves this many messages unread is killed.
const MAX_UNREAD: usize = 4096;

/// How often a running command is held against its limits.
const LIMIT_POLL: Duration = Duration::from_millis(250);

/// What each command of this supervisor must be started with, given its sandbox.
#[derive(Default)]
struct Terms {
    wrapper: Vec<String>,
    /// The most processes, and the most bytes of memory.
    limits: Option<(usize, u64)>,
    temp: Option<Rc<TempLimit>>,
    surroundings: Rc<Surroundings>,
    #[cfg(unix)]
    opener: Option<terminal::Opener>,
    #[cfg(target_os = "linux")]
    interceptor: Option<Arc<Interceptor>>,
}

/// Reads the first line, and enters the sandbox that it describes.
fn settle(
    env: BTreeMap<String, String>,
    reports: &Arc<Reports>,
    read_hiding: ReadHiding,
) -> io::Result<Terms> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Some(mut setup) = serde_json::from_str::<Option<Setup>>(&line)? else { return Ok(Terms::default()) };
    if let crate::SandboxBackend::Container(_) = setup.profile.backend {
        // Only a trial inside can tell. Undo does not rely on it there, but the sentry learns which files commands make.
        setup.can_intercept = crate::intercept::is_available();
    }
    let backend = &setup.profile.backend;
    let mut surroundings = Surroundings::default();
    if let Some(launcher) = backend.launcher() {
        bash::find_bash(env.get("PATH").map(String::as_str))
            .ok_or_else(|| io::Error::other("bash is not installed there"))?;
        let home = env.get("HOME").map(String::as_str);
        let mapping = launcher.mapping.clone().map(|it| it.settle(home)).transpose()?;
        surroundings = Surroundings { mapping, env: launcher.without_withheld(env) };
    }
    #[cfg(target_os = "linux")]
    let network = backend
        .has_own_network()
        .then(|| {
            let channel = match backend {
                crate::SandboxBackend::Container(_) => {
                    UnixStream::connect(crate::sandbox::container::CHANNEL)?
                }
                _ => error_socket()?,
            };
            io::Result::Ok((std::fs::File::open("/proc/self/ns/net")?, channel))
        })
        .transpose()?;
    #[cfg(target_os = "linux")]
    let can_intercept = setup.can_intercept;
    #[cfg(target_os = "linux")]
    let broker = match backend {
        crate::SandboxBackend::Landlock(_) if can_intercept => Some(Broker::start(&setup)?),
        _ => None,
    };
    #[cfg(unix)]
    let opener = matches!(backend, crate::SandboxBackend::Landlock(_)).then(terminal::Opener::start);
    let wrapper = setup.enter()?;
    #[cfg(target_os = "linux")]
    let informant =
        setup.profile.hiding.clone().map(read_hiding).transpose()?.map(|it| Informant::new(&setup, it));
    #[cfg(target_os = "linux")]
    let interceptor =
        can_intercept.then(|| Interceptor::new(&setup, informant.clone(), broker, reports.clone()));
    #[cfg(target_os = "linux")]
    serve_daemon(network, informant.filter(|_| setup.profile.has_lookout))?;
    platform::raw_stdout()?.write_all(READY.as_bytes())?;
    let temp = match backend {
        crate::SandboxBackend::Launched(_) => None,
        _ => Some(Rc::new(TempLimit::new(setup.profile.temp.clone(), setup.profile.max_temp))),
    };
    #[cfg(not(target_os = "linux"))]
    let _ = (reports, read_hiding);
    let memory = setup.profile.max_memory.map_or(u64::MAX, |mib| u64::from(mib) << 20);
    Ok(Terms {
        wrapper,
        limits: Some((setup.profile.max_processes as usize, memory)),
        temp,
        surroundings: Rc::new(surroundings),
        #[cfg(unix)]
        opener,
        #[cfg(target_os = "linux")]
        interceptor,
    })
}

/// Starts the threads that answer the daemon. `network` is the sandbox's own, with the socket over which it is handed out. Where
/// there is none, standard error is the sentry's socket.
#[cfg(target_os = "linux")]
fn serve_daemon(
    network: Option<(std::fs::File, UnixStream)>,
    informant: Option<Arc<Informant>>,
) -> io::Result<()> {
    let Some((namespace, channel)) = network else {
        return informant.map_or(Ok(()), |it| it.serve(error_socket()?));
    };
    let mut questions = None;
    if let Some(informant) = informant {
        let (ours, theirs) = UnixStream::pair()?;
        informant.serve(ours)?;
        questions = Some(theirs);
    }
    let serve = move || crate::network::inside::serve(&namespace, questions, channel);
    std::thread::Builder::new().spawn(serve).map(drop)
}

#[cfg(target_os = "linux")]
fn error_socket() -> io::Result<UnixStream> {
    Ok(std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?.into())
}

/// Runs until standard input ends. `env` is its own, which commands get only behind a launcher.
pub fn run(tag: &str, env: BTreeMap<String, String>, read_hiding: ReadHiding) -> io::Result<()> {
    crate::os::close_inherited();
    crate::os::volunteer_for_oom_kill();
    let reports = Arc::new(Reports::new(platform::raw_stdout()?));
    let terms =
        settle(env, &reports, read_hiding).inspect_err(|error| drop(writeln!(io::stderr(), "{error}")))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (sender, mut orders) = mpsc::channel(16);
    #[cfg(target_os = "linux")]
    let interceptor = terms.interceptor.clone();
    std::thread::spawn(move || {
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            let Ok(order) = serde_json::from_str::<Order>(&line) else { break };
            // A command waits for an answer, so it does not queue behind other work.
            #[cfg(target_os = "linux")]
            if let (Some(interceptor), Order::Answer { id, call, answer }) = (&interceptor, &order) {
                interceptor.answer(*id, *call, answer.clone());
                continue;
            }
            if sender.blocking_send(order).is_err() {
                break;
            }
        }
    });
    let tasks = LocalSet::new();
    let result = tasks.block_on(&runtime, async {
        let keeper = Keeper::new()?;
        let mut kills: HashMap<u64, Rc<Notify>> = HashMap::new();
        let mut inputs: HashMap<u64, SyncSender<String>> = HashMap::new();
        let mut dismissed = pin!(platform::dismissed());
        loop {
            let order = tokio::select! {
                order = orders.recv() => order,
                () = &mut dismissed => None,
            };
            match order {
                Some(Order::Run(run)) => {
                    kills.retain(|_, kill| Rc::strong_count(kill) > 1);
                    inputs.retain(|id, _| kills.contains_key(id));
                    let id = run.id;
                    let kill = Rc::new(Notify::new());
                    kills.insert(id, kill.clone());
                    match Command::start(&keeper, run, &format!("{tag}.{id}"), &terms, reports.clone()) {
                        Ok((command, input)) => {
                            inputs.extend(input.map(|input| (id, input)));
                            spawn_local(async move { command.follow(&kill).await });
                        }
                        Err(error) => reports.send(&Report::Failed { id, error: error.to_string() }, &[]),
                    }
                }
                Some(Order::Tell { id, text }) => {
                    if let Some(Err(TrySendError::Full(_))) = inputs.get(&id).map(|it| it.try_send(text))
                        && let Some(kill) = kills.get(&id)
                    {
                        kill.notify_one();
                    }
                }
                Some(Order::Kill { id }) => {
                    if let Some(kill) = kills.get(&id) {
                        kill.notify_one();
                    }
                }
                Some(Order::Echo) => reports.send(&Report::Echo, &[]),
                Some(Order::Answer { .. }) => {}
                None => break,
            }
        }
        keeper.kill_everything();
        Ok(())
    });
    runtime.shutdown_background();
    result
}

/// A way to a command's input that never blocks.
fn input(mut writer: impl Write + Send + 'static) -> io::Result<SyncSender<String>> {
    let (sender, texts) = sync_channel::<String>(MAX_UNREAD);
    std::thread::Builder::new()
        .spawn(move || texts.iter().try_for_each(|it| writer.write_all(it.as_bytes())))?;
    Ok(sender)
}

/// One command that the supervisor has started, with its process tree, pipes and limits.
struct Command {
    run: Run,
    tree: Tree,
    output: Output,
    state: std::process::ChildStderr,
    surroundings: Rc<Surroundings>,
    limits: Option<(usize, u64)>,
    temp: Option<Rc<TempLimit>>,
}

impl Command {
    fn start(
        keeper: &Rc<Keeper>,
        mut run: Run,
        marker: &str,
        terms: &Terms,
        reports: Arc<Reports>,
    ) -> io::Result<(Self, Option<SyncSender<String>>)> {
        terms.surroundings.enter(&mut run);
        let mut bash = bash::command(&run, marker, &terms.wrapper)?;
        bash.stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut told, mut pipe) = (None, None);
        // Windows has no terminal to give, so what is typed comes through a pipe.
        if run.listens || (run.has_terminal && cfg!(windows)) {
            let (reader, writer) = io::pipe()?;
            (told, pipe) = (Some(input(writer)?), Some(reader));
        }
        #[cfg(unix)]
        let screen = if run.has_terminal {
            let near = terminal::attach(&mut bash, terms.opener.as_ref())?;
            told = Some(input(terminal::Keyboard(near.try_clone()?.into()))?);
            Some(near.into())
        } else {
            std::os::unix::process::CommandExt::process_group(&mut bash, 0);
            None
        };
        #[cfg(not(unix))]
        let screen = None;
        let (tree, output, state) = keeper.spawn(bash, marker, pipe, |bash| {
            #[cfg(target_os = "linux")]
            if let Some(interceptor) = &terms.interceptor {
                return interceptor.spawn(&run, bash);
            }
            bash.spawn()
        })?;
        let pipe = screen.or(output).map(ChildStdout::from_std).transpose()?;
        let output = Output { id: run.id, pipe, buffer: Vec::with_capacity(64 << 10), sent: 0, reports };
        let command = Self {
            run,
            tree,
            output,
            state,
            surroundings: terms.surroundings.clone(),
            limits: terms.limits,
            temp: terms.temp.clone(),
        };
        Ok((command, told))
    }

    async fn follow(self, kill: &Notify) {
        let Self { run, tree, mut output, state, surroundings, limits, temp } = self;
        let id = run.id;
        let reports = output.reports.clone();
        let mut saved = pin!(async {
            // Bash writes its state a line at a time. A quick command's is read in one go, rather than woken for each.
            let _ = timeout(STATE_DELAY, tree.exit()).await;
            let report = read_state(state).await;
            bash::parse_state(&report, &run).map(|it| surroundings.leave(it))
        });
        let mut state = None;
        let mut watch = tokio::time::interval_at(Instant::now() + LIMIT_POLL, LIMIT_POLL);
        let stop = |excess: String| {
            let note = format!("\n[Killed by the sandbox: {excess}.]\n");
            reports.send(&Report::Output { id, bytes: note.len() }, note.as_bytes());
        };
        let police_temp = || {
            if let Some(temp) = &temp
                && let Some(excess) = temp.excess()
            {
                tree.kill();
                stop(format!("{excess}. These were deleted from $TMPDIR: {}", temp.shrink().join(", ")));
            }
        };
        let police = || {
            if let Some(excess) = limits.and_then(|limits| excess(tree.usage(), limits)) {
                tree.kill();
                stop(excess);
            }
            police_temp();
        };
        let status = loop {
            tokio::select! {
                _ = watch.tick(), if limits.is_some() => police(),
                status = tree.exit() => break status,
                () = output.pump() => {}
                parsed = &mut saved, if state.is_none() => state = Some(parsed),
                () = kill.notified() => tree.terminate().await,
            }
        };
        output.drain().await;
        police_temp();
        let state = match state {
            Some(state) => state,
            None => timeout(DRAIN, saved).await.unwrap_or_default(),
        };
        let lingers = tree.is_alive();
        reports.send(&Report::Exited { id, status, state, lingers }, &[]);
        if !lingers {
            return;
        }
        let mut poll = tokio::time::interval(LINGER_POLL);
        loop {
            tokio::select! {
                () = output.pump() => continue,
                () = kill.notified() => tree.terminate().await,
                _ = poll.tick() => police(),
            }
            if !tree.is_alive() {
                output.drain().await;
                return reports.send(&Report::Gone { id }, &[]);
            }
        }
    }
}

fn excess((processes, bytes): (usize, u64), (max_processes, max_bytes): (usize, u64)) -> Option<String> {
    if processes > max_processes {
        return Some(format!("it had over {max_processes} processes (sandbox.max_processes)"));
    }
    (bytes > max_bytes)
        .then(|| format!("it used over {} MiB of memory (sandbox.max_memory)", max_bytes >> 20))
}

async fn read_state(pipe: std::process::ChildStderr) -> Vec<u8> {
    let Ok(mut pipe) = ChildStderr::from_std(pipe) else { return Vec::new() };
    let mut report = Vec::with_capacity(8 << 10);
    while !bash::is_whole(&report)
        && report.len() < MAX_STATE_BYTES
        && pipe.read_buf(&mut report).await.is_ok_and(|read| read > 0)
    {}
    report
}

/// Forwards one command's output to the daemon.
struct Output {
    id: u64,
    pipe: Option<ChildStdout>,
    buffer: Vec<u8>,
    sent: usize,
    reports: Arc<Reports>,
}

impl Output {
    /// Passes on one read. Once the pipe has ended it never returns.
    async fn pump(&mut self) {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        self.buffer.clear();
        match pipe.read_buf(&mut self.buffer).await {
            Ok(bytes @ 1..) => {
                self.reports.send(&Report::Output { id: self.id, bytes }, &self.buffer);
                self.sent += bytes;
                if self.sent > FLOOD_BYTES {
                    sleep(Duration::from_millis(2)).await;
                }
            }
            _ => self.pipe = None,
        }
    }

    /// Passes on what the pipe holds, without waiting for a background process to finish with it.
    async fn drain(&mut self) {
        let deadline = Instant::now() + DRAIN;
        let enough = self.sent + (1 << 20);
        while self.pipe.is_some()
            && self.sent < enough
            && tokio::time::timeout_at(deadline, self.pump()).await.is_ok()
        {}
    }
}
