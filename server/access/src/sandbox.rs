//! Choosing a sandbox by trying it, and keeping it ready for each command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use coderd_exec::{Look, Lookout, Profile, SandboxBackend, Shell, Sighting};
use coderd_policy::Containment;
use coderd_protocol::event::{Mode, SandboxKind};
use coderd_protocol::{Problem, ProblemKind};
use coderd_tools::Sandbox;

use coderd_tools::unblock;

use crate::config::SessionConfig;
use crate::credential_scan::CredentialScan;
use crate::files::is_copied_notice;
use crate::fixtures::FixtureWatch;
use crate::git;
use crate::hiding::is_searched;
use crate::launchers::{launched, unavailable};
use crate::profile::{BuiltProfile, MAX_REMARKS, ProfileBuilder};
use crate::quick_scan::{is_credential, mixed_files};
use crate::restoration::Restoration;
use crate::secret_files::SecretFiles;
use coderd_exec::Entry;
use parking_lot::Mutex;
use std::io;
use std::sync::OnceLock;
use tokio::sync::OnceCell;

/// How many of a command's changed files are searched for a notice.
const MAX_SEARCHED: usize = 1000;
const COPIED_NOTICE: &str = "has in it the notice that stands for a hidden file. If that file was to be copied, tell the user to copy it";

/// The best backend that works, and why each better one does not.
struct Choice {
    backend: Option<SandboxBackend>,
    failures: Vec<Unusable>,
}

/// A kind of sandbox that was tried, and does not work here.
#[derive(Clone)]
pub(crate) struct Unusable {
    pub(crate) kind: SandboxKind,
    pub(crate) obstacle: Obstacle,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Obstacle {
    NoBubblewrap,
    Other(String),
}

impl std::fmt::Display for Unusable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.obstacle {
            Obstacle::NoBubblewrap => write!(formatter, "{}: bwrap is not installed", self.kind),
            Obstacle::Other(why) => write!(formatter, "{}: {why}", self.kind),
        }
    }
}

fn describe(failures: &[Unusable]) -> String {
    failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

/// What holds the next command.
#[derive(Default)]
pub struct SandboxStatus {
    pub sandbox: Option<Sandbox>,
    pub containment: Containment,
    /// Why a better sandbox is not used.
    pub(crate) failures: Vec<Unusable>,
    /// Where the search for credential files fell short.
    pub gap: Option<String>,
}

impl SandboxStatus {
    /// What the user should be told before commands run like this.
    pub fn warning(&self) -> Option<Problem> {
        let message = match &self.containment {
            Containment::Missing(why) => format!("no sandbox holds commands here: {why}"),
            _ if self.sandbox.is_some() && !self.failures.is_empty() => {
                let message =
                    format!("commands run under Landlock, the weaker sandbox ({})", describe(&self.failures));
                return Some(
                    ProblemKind::Settings
                        .because(message)
                        .advise("`coder doctor` says how to get the full sandbox."),
                );
            }
            _ => self.gap.clone()?,
        };
        Some(ProblemKind::Settings.because(message).advise("`coder status` shows what is enforced."))
    }
}

/// The state that enforces one configuration: the backend that was found to work, and what has been seen of the workspace.
pub struct SessionSandbox {
    pub config: Arc<SessionConfig>,
    choice: OnceCell<Choice>,
    credential_scan: Mutex<Option<CredentialScan>>,
    fixture_watch: Mutex<FixtureWatch>,
    /// Whether the latest command could read every credential file in the workspace.
    shows_credentials: AtomicBool,
    secret_files: Mutex<SecretFiles>,
    restoration: Mutex<Restoration>,
    toolchains: OnceLock<Vec<Entry>>,
    identity: OnceLock<Vec<(String, String)>>,
}

impl SessionSandbox {
    /// Nothing is started yet.
    pub fn new(config: SessionConfig) -> Arc<Self> {
        Arc::new(Self {
            fixture_watch: Mutex::new(FixtureWatch::new(&config)),
            config: Arc::new(config),
            choice: OnceCell::new(),
            credential_scan: Mutex::default(),
            shows_credentials: false.into(),
            secret_files: Mutex::default(),
            restoration: Mutex::default(),
            toolchains: OnceLock::new(),
            identity: OnceLock::new(),
        })
    }

    /// What is known without trying anything.
    pub fn assumed_status(&self) -> SandboxStatus {
        let containment = if self.config.settings.sandbox.kind == SandboxKind::None {
            Containment::Off
        } else {
            Containment::Untried
        };
        SandboxStatus { containment, ..SandboxStatus::default() }
    }

    /// Starts or renews the sandbox. One that works here but can't hold this session is an error, since a
    /// command could otherwise bring about a weaker one.
    pub async fn ensure(
        self: &Arc<Self>,
        shell: &Shell,
        mode: Mode,
        env: &Arc<BTreeMap<String, String>>,
    ) -> Result<SandboxStatus, Problem> {
        let start = async |backend: SandboxBackend| {
            let sandbox = self.clone();
            let env = env.clone();
            let built = unblock(move || sandbox.build_profile(backend, mode, &env)).await?;
            shell.prepare(&built.sandbox.profile).await.map(|()| built)
        };
        let mut first = None;
        let choose = async || {
            let mut failures = Vec::new();
            for kind in self.wanted() {
                let tried = match self.backend(kind, env).await {
                    Ok(backend) => match start(backend.clone()).await {
                        Ok(built) => Ok((backend, Some(built))),
                        Err(error) if backend.launcher().is_some() => Err(Obstacle::Other(error.to_string())),
                        Err(_) => self.probe(shell, backend.clone()).await.map(|()| (backend, None)),
                    },
                    Err(why) => Err(why),
                };
                match tried {
                    Ok((backend, built)) => {
                        first = built;
                        return Choice { backend: Some(backend), failures };
                    }
                    Err(obstacle) => failures.push(Unusable { kind, obstacle }),
                }
            }
            Choice { backend: None, failures }
        };
        let Choice { backend, failures } = self.choice.get_or_init(choose).await;
        let kind = self.config.settings.sandbox.kind;
        let why = describe(failures);
        let backend = match backend {
            None if kind == SandboxKind::None => return Ok(SandboxStatus::default()),
            None if kind == SandboxKind::Auto => {
                return Ok(SandboxStatus {
                    containment: Containment::Missing(why),
                    failures: failures.clone(),
                    ..SandboxStatus::default()
                });
            }
            None => return Err(unavailable(&why)),
            Some(backend) => backend,
        };
        let mut built = match first {
            Some(built) => built,
            // A file may have changed while it was starting.
            None => match start(backend.clone()).await {
                Err(_) => start(backend.clone()).await.map_err(|error| unavailable(&error.to_string()))?,
                Ok(built) => built,
            },
        };
        if built.sandbox.profile.has_lookout {
            built.sandbox.lookout = Some(self.clone());
        }
        let is_landlock = matches!(backend, SandboxBackend::Landlock(_));
        self.shows_credentials.store(is_landlock && built.sandbox.lookout.is_none(), Ordering::Relaxed);
        let containment = match backend {
            SandboxBackend::Job => {
                Containment::Missing("a job object holds neither files nor the network".to_owned())
            }
            SandboxBackend::Launched(_) if self.config.is_isolated() && self.config.may_write(mode) => {
                Containment::Enforced { hides_credentials: false }
            }
            SandboxBackend::Launched(_) => Containment::Missing(format!(
                "coderd enforces nothing behind sandbox.{kind}, unless that is `isolated`"
            )),
            _ => Containment::Enforced { hides_credentials: built.hides_credentials },
        };
        Ok(SandboxStatus {
            sandbox: Some(built.sandbox),
            containment,
            failures: failures.clone(),
            gap: built.gap,
        })
    }

    /// Whether the latest command could read every credential file in the workspace, as under a Landlock that the user has accepted.
    pub fn shows_credentials(&self) -> bool {
        self.shows_credentials.load(Ordering::Relaxed)
    }

    /// Fails if a backend was named and can't start.
    pub async fn check_named(
        self: &Arc<Self>,
        shell: &Shell,
        env: &Arc<BTreeMap<String, String>>,
    ) -> Result<(), Problem> {
        let kind = self.config.settings.sandbox.kind;
        if matches!(kind, SandboxKind::Auto | SandboxKind::None) {
            return Ok(());
        }
        async { self.probe(shell, self.backend(kind, env).await?).await }
            .await
            .map_err(|obstacle| unavailable(&Unusable { kind, obstacle }.to_string()))
    }

    /// Undoes what a command has done that no mount could prevent. It gives remarks for the model, and warnings for the user. Blocks.
    pub fn after_command(&self) -> (Vec<String>, Vec<Problem>) {
        let mut remarks = Vec::new();
        if self.config.policy.layout.roots.iter().filter(|root| git::remove_redirection(root)).count() > 0 {
            remarks.push(
                "The sandbox removed .git/commondir, which would change what git runs outside it.".to_owned(),
            );
        }
        let repository = &self.config.surroundings.repository;
        remarks.extend(
            self.restoration.lock().put_back(repository, &self.config.inputs.folder.join("displaced")),
        );
        let mut warnings: Vec<_> =
            remarks.iter().take(MAX_REMARKS).map(|remark| ProblemKind::Settings.because(remark)).collect();
        warnings.extend(self.config.take_halts());
        if let Some(credential_scan) = &mut *self.credential_scan.lock() {
            let news = credential_scan.take_news(&self.config.policy);
            remarks.extend(self.restoration.lock().disarm(&news.repositories, repository));
            for path in &news.hidden {
                let what = if is_copied_notice(path) {
                    COPIED_NOTICE
                } else {
                    "is hidden from you now, as a credential or by a rule"
                };
                remarks.push(format!("{} {what}.", path.display()));
            }
            for path in news.protected.iter().filter(|path| !path.ends_with(".git")) {
                remarks.push(format!(
                    "{} is new, in a place that you may not write. Tell the user.",
                    path.display()
                ));
            }
        }
        remarks.truncate(MAX_REMARKS);
        (remarks, warnings)
    }

    /// Remarks for the model on those of a command's changed files that are copies of a stand-in, under an ordinary name. Blocks.
    pub fn copied_notices<'p>(&self, changed: impl Iterator<Item = &'p Path>) -> Vec<String> {
        let hidden = self.credential_scan.lock().as_ref().map(|it| it.hidden.clone()).unwrap_or_default();
        if hidden.is_empty() {
            return Vec::new();
        }
        let copies =
            changed.take(MAX_SEARCHED).filter(|path| !hidden.contains(*path) && is_copied_notice(path));
        copies.take(MAX_REMARKS).map(|path| format!("{} {COPIED_NOTICE}.", path.display())).collect()
    }

    /// The values that the credential files have now, and any that they had when this was asked before. Blocks.
    pub fn current_secrets(&self) -> Vec<String> {
        let mut paths = self.config.surroundings.secret_sources();
        paths.extend(mixed_files(&self.config.surroundings.repository.workspace));
        let mut reads = None;
        if let Some(credential_scan) = &mut *self.credential_scan.lock() {
            reads.clone_from(&credential_scan.reads);
            credential_scan.update_if_quick(&self.config.policy);
            paths.extend(credential_scan.hidden.iter().filter(|path| is_credential(path)).cloned());
            paths.extend(credential_scan.settings_files.iter().cloned());
        }
        let mut files = self.secret_files.lock();
        files.read(paths.into_iter(), reads.as_ref());
        files.secrets.clone()
    }

    /// Blocks.
    fn build_profile(
        &self,
        backend: SandboxBackend,
        mode: Mode,
        env: &BTreeMap<String, String>,
    ) -> io::Result<BuiltProfile> {
        let is_launched = matches!(backend, SandboxBackend::Launched(_));
        let builder =
            ProfileBuilder { config: &self.config, toolchains: &self.toolchains, identity: &self.identity };
        let mut credential_scan = self.credential_scan.lock();
        let built = builder.build(&mut credential_scan, backend, mode, env)?;
        if !is_launched {
            self.restoration.lock().before_command(&built.sandbox.profile);
        }
        Ok(built)
    }

    fn wanted(&self) -> Vec<SandboxKind> {
        match self.config.settings.sandbox.kind {
            SandboxKind::None => Vec::new(),
            SandboxKind::Auto if cfg!(target_os = "macos") => vec![SandboxKind::Seatbelt],
            SandboxKind::Auto if cfg!(windows) => vec![SandboxKind::Job],
            SandboxKind::Auto => vec![SandboxKind::Bubblewrap, SandboxKind::Landlock],
            kind => vec![kind],
        }
    }

    async fn backend(
        self: &Arc<Self>,
        kind: SandboxKind,
        env: &Arc<BTreeMap<String, String>>,
    ) -> Result<SandboxBackend, Obstacle> {
        let landlock = SandboxBackend::landlock_version()
            .min(self.config.settings.sandbox.landlock_abi.unwrap_or(u8::MAX));
        Ok(match kind {
            SandboxKind::Bubblewrap => {
                let path = format!("/usr/bin:/usr/local/bin:{}", self.config.path);
                let named = self.config.settings.sandbox.bubblewrap.clone();
                let program = unblock(move || match named {
                    Some(path) => path.is_file().then_some(path),
                    None => coderd_exec::programs::find(&["bwrap"], Some(&path)),
                })
                .await;
                SandboxBackend::Bubblewrap { program: program.ok_or(Obstacle::NoBubblewrap)?, landlock }
            }
            SandboxKind::Landlock => SandboxBackend::Landlock(landlock),
            SandboxKind::Seatbelt => SandboxBackend::Seatbelt,
            SandboxKind::Job => SandboxBackend::Job,
            _ => {
                let config = self.config.clone();
                let env = env.clone();
                unblock(move || launched(&config, &env)).await.map_err(Obstacle::Other)?
            }
        })
    }

    /// Whether a backend works at all, with nothing of the workspace in it.
    async fn probe(&self, shell: &Shell, backend: SandboxBackend) -> Result<(), Obstacle> {
        let folder = self.config.inputs.folder.join("probe");
        let profile = Arc::new(Profile::bare(backend, folder.join("tmp"), folder.join("stand-ins")));
        shell.prepare(&profile).await.map_err(|error| Obstacle::Other(error.to_string()))
    }
}

impl Lookout for SessionSandbox {
    fn look(&self, look: Look) -> Sighting {
        let mut sighting = match &mut *self.credential_scan.lock() {
            Some(scan) => scan.keep_up(&self.config.policy, look),
            None => Sighting { paths: Vec::new(), time: SystemTime::now(), is_current: true },
        };
        self.fixture_watch.lock().correct(&self.config, &mut sighting.paths);
        sighting
    }

    fn is_unread(&self, path: &Path, since: SystemTime) -> bool {
        let reads = self.credential_scan.lock().as_ref().and_then(|it| it.reads.clone());
        reads.is_some_and(|reads| reads.is_unread(path, since))
    }

    fn is_committed(&self, path: &Path) -> bool {
        let reads = self.credential_scan.lock().as_ref().and_then(|it| it.reads.clone());
        let load = || coderd_workspace::load(path);
        let contents = reads.map_or_else(load, |reads| reads.excuse(path, load));
        contents.is_ok_and(|it| self.config.surroundings.repository.has_committed(path, &it))
    }

    fn withheld_folder(&self) -> PathBuf {
        self.config.withheld.folder.clone()
    }

    fn hide_in_place(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| is_searched(folder, &self.config.policy.layout.roots))
            && self.config.withheld.add(path).is_ok()
    }

    fn on_halt(&self, why: &str, since: SystemTime) {
        self.config.withheld.mark(since, |path| self.config.surroundings.repository.committed_contents(path));
        let warning = ProblemKind::Settings
            .because(format!("the sandbox killed its commands: {}", why.trim_end_matches('.')));
        self.config.halts.lock().push((self.config.inputs.roots[0].clone(), warning));
    }

    fn changes(&self) -> Option<std::fs::File> {
        self.credential_scan.lock().as_ref()?.watch.descriptor()
    }
}
