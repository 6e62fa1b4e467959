//! One test's home, workspace and model, and the real binaries run in them.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use coderd_protocol::client::{Client, Connector};
use coderd_protocol::{Env, Places};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{self, Signal};
use crate::{Api, Model, Reply, Rpc, eventually, say};

/// Everything that one test touches.
pub struct World {
    /// Holds all the other folders.
    pub root: PathBuf,
    /// The workspace, in which `coder` is run.
    pub work: PathBuf,
    /// The whole environment of `coder`.
    pub env: Env,
    /// The model that `coder` uses unless told otherwise.
    pub model: Model,
    api: Api,
    bin: PathBuf,
    sleeper: String,
    _folders: (TempDir, Option<TempDir>),
}

impl World {
    /// A world whose model gives these replies over Chat Completions.
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::on(Api::Chat, Model::in_order(replies))
    }

    /// A world whose model makes these calls, and then says that it is done.
    pub fn doing(calls: impl IntoIterator<Item = Reply>) -> Self {
        Self::new(calls.into_iter().chain([say("Done.")]))
    }

    /// A world with any model. For Messages, the set-up is the environment alone.
    pub fn on(api: Api, model: Model) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let folder = tempfile::Builder::new().prefix("coderd-test-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (work, (bin, bin_folder)) = (root.join("work"), binaries());
        [&work, &root.join("user")].iter().for_each(|it| std::fs::create_dir(it).unwrap());
        let mut env: Env =
            [("PATH", std::env::var("PATH").unwrap()), ("LANG", "C.UTF-8".to_owned())].into_iter().collect();
        env.set("HOME", root.join("user").to_str().unwrap());
        env.set("CODERD_HOME", root.join("home").to_str().unwrap());
        match api {
            Api::Chat => env.set("CODERD_API_KEY", Model::KEY),
            Api::Messages => {
                env.set("ANTHROPIC_API_KEY", Model::KEY);
                env.set("ANTHROPIC_BASE_URL", &model.url);
            }
        }
        let sleeper =
            format!("sleep 600.{}0{:04}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let world = Self { root, work, env, model, api, bin, sleeper, _folders: (folder, bin_folder) };
        world.settings("");
        world
    }

    /// The home's folders.
    pub fn places(&self) -> Places {
        Places::locate(&self.env, &self.work).unwrap()
    }

    /// Replaces the settings with these, and those that reach the model. Use dotted keys.
    pub fn settings(&self, toml: &str) {
        let model = match self.api {
            Api::Chat => format!("model.name = 'scripted'\nmodel.base_url = '{}/v1'\n", self.model.url),
            Api::Messages => String::new(),
        };
        self.write(self.places().settings_file(), format!("requests.retry_delay = 0.01\n{model}{toml}\n"));
    }

    /// Creates a file and its folders. A relative path is in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// A file's text. It is empty if there is no such file.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&std::fs::read(self.work.join(path)).unwrap_or_default()).into_owned()
    }

    /// The path of `coder` or `coderd`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    /// Any program, set to run in the workspace with this world's environment.
    pub fn command(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(arguments)
            .env_clear()
            .envs(self.env.iter())
            .current_dir(&self.work)
            .stdin(Stdio::null());
        command
    }

    /// Starts `coder`.
    pub fn spawn(&self, arguments: &[&str]) -> Child {
        Child::spawn(&mut self.command(self.program("coder"), arguments))
    }

    /// Runs `coder` to its end.
    #[track_caller]
    pub fn coder(&self, arguments: &[&str]) -> Ran {
        self.spawn(arguments).wait()
    }

    /// Runs `coder` with some standard input.
    #[track_caller]
    pub fn piping(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> Ran {
        let input = std::fs::File::open(self.write(self.root.join("stdin"), input)).unwrap();
        Child::spawn(self.command(self.program("coder"), arguments).stdin(input)).wait()
    }

    /// The output of a `coder` that must succeed, without its last newline.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        self.coder(arguments).exits(0).stdout.trim_end_matches('\n').to_owned()
    }

    /// Runs a turn with everything allowed, and gives every tool result that the model got.
    #[track_caller]
    pub fn results(&self) -> Vec<String> {
        self.ok(&["run", "--mode", "full", "Go"]);
        self.model.last().results().into_iter().map(str::to_owned).collect()
    }

    /// A new connection to the daemon, which is started if need be.
    pub fn rpc(&self) -> Rpc {
        if self
            .places()
            .address()
            .is_none_or(|it| std::os::unix::net::UnixStream::connect(it.socket).is_err())
        {
            self.ok(&["daemon", "start"]);
        }
        Rpc::connect(&self.places().address().unwrap().socket)
    }

    /// The protocol crate's own client.
    pub fn client(&self) -> Client {
        Client::new(Connector::new(&self.env, &self.work).unwrap().program(self.program("coderd")))
    }

    /// A new session in some mode, and a connection that follows it.
    pub fn session(&self, mode: &str) -> (Rpc, String) {
        let mut rpc = self.rpc();
        let created = rpc.call("session/create", json!({"cwd": self.work, "env": self.env, "mode": mode}));
        let id = created["sessionId"].as_str().unwrap().to_owned();
        rpc.attach(&id);
        (rpc, id)
    }

    /// The id of the most recently active session.
    pub fn latest(&self) -> String {
        self.rpc().call("session/list", json!({}))["sessions"][0]["sessionId"].as_str().unwrap().to_owned()
    }

    /// That session's log.
    pub fn log(&self) -> Vec<Value> {
        self.rpc().events(&self.latest())
    }

    /// The process id of the latest daemon.
    pub fn daemon(&self) -> u32 {
        self.places().address().expect("no daemon has started").pid
    }

    /// `kill -9`, and waits until the daemon has gone.
    pub fn kill_daemon(&self) {
        let pid = self.daemon();
        process::signal(pid, Signal::KILL);
        eventually("the daemon has died", || !process::is_alive(pid));
    }

    /// A command that sleeps for ten minutes, and that [`Self::sleepers`] finds. Commands have it as `$NAP`.
    pub fn with_nap(mut self) -> Self {
        self.env.set("NAP", &self.sleeper);
        self
    }

    /// Waits until this many processes are running `$NAP`.
    #[track_caller]
    pub fn await_sleepers(&self, count: usize) {
        eventually(&format!("{count} commands sleep"), || self.sleepers() == count);
    }

    /// How many processes are running `$NAP`.
    pub fn sleepers(&self) -> usize {
        process::all().iter().filter(|process| process.command == self.sleeper).count()
    }

    /// Every file under the daemon's state whose bytes hold some text.
    pub fn state_files_with(&self, text: &str) -> Vec<PathBuf> {
        let holds = |path: &PathBuf| path.is_file() && self.read(path).contains(text);
        self.state_files().into_iter().filter(holds).collect()
    }

    /// Every file, socket and folder of the daemon's state.
    pub fn state_files(&self) -> Vec<PathBuf> {
        let (mut found, mut next) = (vec![self.places().state_dir().to_owned()], 0);
        while let Some(path) = found.get(next).cloned() {
            found.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            next += 1;
        }
        found
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = self.command(self.program("coder"), &["daemon", "stop"]).output();
        if std::thread::panicking() {
            eprintln!("--- the daemon's log\n{}", self.read(self.places().log_file()));
        }
    }
}

/// The folder with both programs. `coder` starts the `coderd` beside it, so another one needs a new folder.
fn binaries() -> (PathBuf, Option<TempDir>) {
    let coder = PathBuf::from(std::env::var_os("CARGO_BIN_EXE_coder").expect("run this through cargo"));
    let built = coder.parent().unwrap();
    let Some(other) = std::env::var_os("CODERD_BIN") else { return (built.to_owned(), None) };
    let folder = tempfile::tempdir_in(built).unwrap();
    std::fs::hard_link(&coder, folder.path().join("coder")).unwrap();
    let other = Path::new(&other).canonicalize().expect("CODERD_BIN names no file");
    std::os::unix::fs::symlink(other, folder.path().join("coderd")).unwrap();
    (folder.path().to_owned(), Some(folder))
}

/// A running program, which is killed if it is dropped.
pub struct Child {
    process: std::process::Child,
    outputs: [tempfile::NamedTempFile; 2],
}

impl Child {
    /// Starts a program, with its output going to files.
    pub fn spawn(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let process =
            command.stdout(outputs[0].reopen().unwrap()).stderr(outputs[1].reopen().unwrap()).spawn();
        Self { process: process.unwrap_or_else(|error| panic!("can't start {command:?}: {error}")), outputs }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Signals it.
    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    /// Waits until it has printed some text on standard error.
    #[track_caller]
    pub fn await_stderr(&self, text: &str) {
        eventually(&format!("it prints {text:?}"), || self.printed(1).contains(text));
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Ran {
        eventually("the program exits", || self.process.try_wait().unwrap().is_some());
        Ran { code: self.process.wait().unwrap().code(), stdout: self.printed(0), stderr: self.printed(1) }
    }

    fn printed(&self, stream: usize) -> String {
        let (mut file, mut bytes) = (self.outputs[stream].as_file(), Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// A program that has ended.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code, unless a signal killed it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Ran {
    /// Asserts its exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Its output, as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Its output, as a JSON value on each line.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
