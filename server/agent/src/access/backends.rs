//! Choosing a sandbox by trying it, and keeping it ready for each command.

use std::collections::BTreeMap;
use std::sync::Arc;

use coderd_exec::{Profile, SandboxBackend, Shell};
use coderd_policy::Containment;
use coderd_protocol::event::{Mode, SandboxKind};
use coderd_protocol::{Problem, ProblemKind};
use coderd_tools::Sandbox;

use super::SessionConfig;
use crate::unblock;

/// The best backend that works, and why each better one does not.
pub(super) struct Choice {
    backend: Option<SandboxBackend>,
    failures: Vec<String>,
}

/// What holds the next command.
#[derive(Default)]
pub(crate) struct SandboxStatus {
    pub(crate) sandbox: Option<Sandbox>,
    pub(crate) containment: Containment,
    /// Why a better sandbox is not used.
    pub(crate) failures: Vec<String>,
    /// Where the search for credential files fell short.
    pub(crate) gap: Option<String>,
}

impl SandboxStatus {
    /// What the user should be told before commands run like this.
    pub(crate) fn warning(&self) -> Option<Problem> {
        let message = match &self.containment {
            Containment::Missing(why) => format!("no sandbox holds commands here: {why}"),
            _ if self.sandbox.is_some() && !self.failures.is_empty() => {
                let message =
                    format!("commands run under Landlock, the weaker sandbox ({})", self.failures.join("; "));
                return Some(
                    ProblemKind::Settings
                        .because(message)
                        .advise("`coder doctor` says how to get the full one."),
                );
            }
            _ => self.gap.clone()?,
        };
        Some(ProblemKind::Settings.because(message).advise("`coder status` shows what is enforced."))
    }
}

impl SessionConfig {
    /// What is known without trying anything.
    pub(crate) fn assumed_status(&self) -> SandboxStatus {
        let containment = if self.settings.sandbox.kind == SandboxKind::None {
            Containment::Off
        } else {
            Containment::Untried
        };
        SandboxStatus { containment, ..SandboxStatus::default() }
    }

    /// Starts or renews the sandbox. One that works here but can't hold this session is an error, since a
    /// command could otherwise bring about a weaker one.
    pub(crate) async fn ensure_sandbox(
        self: &Arc<Self>,
        shell: &Shell,
        mode: Mode,
        env: &Arc<BTreeMap<String, String>>,
    ) -> Result<SandboxStatus, Problem> {
        let start = async |backend: SandboxBackend| {
            let (config, env) = (self.clone(), env.clone());
            let built = unblock(move || config.build_profile(backend, mode, &env)).await?;
            shell.prepare(&built.sandbox.profile).await.map(|()| built)
        };
        let mut first = None;
        let choose = async || {
            let mut failures = Vec::new();
            for kind in self.wanted() {
                let tried = match self.backend(kind, env).await {
                    Ok(backend) => match start(backend.clone()).await {
                        Ok(built) => Ok((backend, Some(built))),
                        Err(error) if backend.launcher().is_some() => Err(error.to_string()),
                        Err(_) => self.probe(shell, backend.clone()).await.map(|()| (backend, None)),
                    },
                    Err(why) => Err(why),
                };
                match tried {
                    Ok((backend, built)) => {
                        first = built;
                        return Choice { backend: Some(backend), failures };
                    }
                    Err(why) => failures.push(format!("{kind}: {why}")),
                }
            }
            Choice { backend: None, failures }
        };
        let Choice { backend, failures } = self.choice.get_or_init(choose).await;
        let (kind, why) = (self.settings.sandbox.kind, failures.join("; "));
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
        let built = match first {
            Some(built) => built,
            // A file may have changed while it was starting.
            None => match start(backend.clone()).await {
                Err(_) => start(backend.clone()).await.map_err(|error| unavailable(&error.to_string()))?,
                Ok(built) => built,
            },
        };
        let containment = match backend {
            SandboxBackend::Job => {
                Containment::Missing("a job object holds neither files nor the network".to_owned())
            }
            SandboxBackend::Launched(_) if self.is_isolated() && self.may_write(mode) => {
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

    /// Fails if a backend was named and can't start.
    pub(crate) async fn check_named(
        self: &Arc<Self>,
        shell: &Shell,
        env: &Arc<BTreeMap<String, String>>,
    ) -> Result<(), Problem> {
        let kind = self.settings.sandbox.kind;
        if matches!(kind, SandboxKind::Auto | SandboxKind::None) {
            return Ok(());
        }
        async { self.probe(shell, self.backend(kind, env).await?).await }
            .await
            .map_err(|why| unavailable(&format!("{kind}: {why}")))
    }

    fn wanted(&self) -> Vec<SandboxKind> {
        match self.settings.sandbox.kind {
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
    ) -> Result<SandboxBackend, String> {
        let landlock =
            SandboxBackend::landlock_version().min(self.settings.sandbox.landlock_abi.unwrap_or(u8::MAX));
        Ok(match kind {
            SandboxKind::Bubblewrap => {
                let path = format!("/usr/bin:/usr/local/bin:{}", self.path);
                let named = self.settings.sandbox.bubblewrap.clone();
                let program = unblock(move || match named {
                    Some(path) => path.is_file().then_some(path),
                    None => coderd_exec::programs::find(&["bwrap"], Some(&path)),
                })
                .await;
                SandboxBackend::Bubblewrap { program: program.ok_or("bwrap is not installed")?, landlock }
            }
            SandboxKind::Landlock => SandboxBackend::Landlock(landlock),
            SandboxKind::Seatbelt => SandboxBackend::Seatbelt,
            SandboxKind::Job => SandboxBackend::Job,
            _ => {
                let (config, env) = (self.clone(), env.clone());
                unblock(move || config.launched(&env)).await?
            }
        })
    }

    /// Whether a backend works at all, with nothing of the workspace in it.
    async fn probe(&self, shell: &Shell, backend: SandboxBackend) -> Result<(), String> {
        let folder = self.inputs.folder.join("probe");
        let profile = Arc::new(Profile::bare(backend, folder.join("tmp"), folder.join("stand-ins")));
        shell.prepare(&profile).await.map_err(|error| error.to_string())
    }
}

pub(super) fn unavailable(why: &str) -> Problem {
    ProblemKind::Unavailable
        .because(format!("the sandbox can't start: {why}"))
        .advise("Fix that, or choose another with --sandbox: `auto` takes the best that works, and `none` turns it off.")
}
