//! The sandboxes that another program leads to: a container, a host over ssh, and a launcher of the user's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use coderd_config::matches_any;
use coderd_exec::{Container, Launcher, Mapping, SandboxBackend, programs};
use coderd_protocol::api::Level;
use coderd_protocol::event::SandboxKind;

use super::SessionConfig;
use crate::environment::UNATTENDED;

/// No prompt, since nobody could see it, and a link that has dropped is noticed in half a minute.
const SSH_OPTIONS: &str = "-T -o BatchMode=yes -o ConnectTimeout=20 -o ServerAliveInterval=10 -o ServerAliveCountMax=3 \
                           -o ForwardAgent=no -o ClearAllForwardings=yes";
/// A login shell has the user's PATH.
const LOGIN: &str = r#"exec sh -lc 'PATH="$PATH:$HOME/.cargo/bin" exec "$0" "$@"'"#;

impl SessionConfig {
    /// The workspace's folder on another host, if the session's files are there.
    pub(crate) fn remote_root(&self) -> Option<&str> {
        match self.settings.sandbox.kind {
            SandboxKind::Ssh => self.settings.sandbox.ssh.folder.as_deref().or(Some(&self.inputs.roots[0])),
            SandboxKind::Launcher => self.settings.sandbox.launcher.folder.as_deref(),
            _ => None,
        }
    }

    /// Whether the user has said that what a launcher leads to needs no protecting.
    pub(super) fn is_isolated(&self) -> bool {
        let sandbox = &self.settings.sandbox;
        if sandbox.kind == SandboxKind::Ssh { sandbox.ssh.isolated } else { sandbox.launcher.isolated }
    }

    /// Has a session's file tools use the files that its commands do. Blocks.
    pub(crate) fn select_filesystem(
        &self,
        backend: &coderd_tools::Machine,
        env: &BTreeMap<String, String>,
    ) -> Result<(), coderd_protocol::Problem> {
        let far = self
            .remote_root()
            .map(|_| self.launched(env))
            .transpose()
            .map_err(|why| super::backends::unavailable(&why))?;
        backend.reach(
            far.as_ref().and_then(SandboxBackend::launcher).cloned(),
            self.inputs.folder.join("files"),
        );
        Ok(())
    }

    /// `env` is the client's. Blocks.
    pub(super) fn launched(&self, env: &BTreeMap<String, String>) -> Result<SandboxBackend, String> {
        let (settings, workspace) = (&self.settings.sandbox, &self.inputs.roots[0]);
        if self.remote_root().is_some() && self.inputs.worktree.is_some() {
            return Err("its files are on another host, and a worktree is on this one".to_owned());
        }
        let needed = |value: &Option<String>, key: &str| {
            value.clone().filter(|it| !it.is_empty()).ok_or(format!("sandbox.{key} is not set"))
        };
        let is_passed = |name: &&String| {
            matches_any(&settings.pass_env, name) || UNATTENDED.iter().any(|it| it.0 == *name)
        };
        let launcher = |names: &[&str], arguments: Vec<String>| {
            let named = names.iter().map(PathBuf::from).find(|it| it.is_absolute() && it.is_file());
            let program = named
                .or_else(|| programs::find(names, env.get("PATH").map(String::as_str)))
                .ok_or(format!("{} is not installed", names.join(" or ")))?;
            let home = [self.policy.layout.home.clone(), PathBuf::new()];
            let mapping = self
                .remote_root()
                .map(|folder| Mapping { workspace: [workspace, folder].map(PathBuf::from), home });
            let (words, passed) = (
                [vec![program.display().to_string()], arguments].concat(),
                env.keys().filter(is_passed).cloned().collect(),
            );
            let mut launcher = Launcher::new(words, env.clone(), passed, mapping);
            // Neither ssh nor a container passes any on, and a variable that is equal there is the far side's own.
            launcher.withheld.retain(|_, _| settings.kind == SandboxKind::Launcher);
            Ok::<_, String>(launcher)
        };
        Ok(match settings.kind {
            SandboxKind::Container if !cfg!(target_os = "linux") => {
                return Err("it needs Linux; use a launcher".to_owned());
            }
            SandboxKind::Container => {
                let (own, image) =
                    (&settings.container, needed(&settings.container.image, "container.image")?);
                let engines = own.engine.as_deref().map_or(vec!["podman", "docker"], |it| vec![it]);
                SandboxBackend::Container(Box::new(Container {
                    engine: launcher(&engines, own.arguments.clone())?,
                    image,
                }))
            }
            SandboxKind::Ssh => {
                let program = shlex::try_quote(settings.ssh.program.as_deref().unwrap_or("coderd"))
                    .map_err(|it| it.to_string())?;
                let last =
                    ["--".to_owned(), needed(&settings.ssh.host, "ssh.host")?, format!("{LOGIN} {program}")];
                // Of two values for an option, ssh takes the first.
                let options = settings
                    .ssh
                    .arguments
                    .iter()
                    .cloned()
                    .chain(SSH_OPTIONS.split_whitespace().map(str::to_owned));
                SandboxBackend::Launched(Box::new(launcher(&["ssh"], options.chain(last).collect())?))
            }
            _ => {
                let own = std::env::current_exe().unwrap_or_default().display().to_string();
                let fill = |word: &String| word.replace("{coderd}", &own).replace("{workspace}", workspace);
                let (name, arguments) =
                    settings.launcher.command.split_first().ok_or("sandbox.launcher.command is not set")?;
                SandboxBackend::Launched(Box::new(launcher(&[name], arguments.iter().map(fill).collect())?))
            }
        })
    }

    /// Whether commands run in a container or behind a launcher.
    pub(crate) fn has_launcher(&self) -> bool {
        matches!(
            self.settings.sandbox.kind,
            SandboxKind::Container | SandboxKind::Ssh | SandboxKind::Launcher
        )
    }

    /// What a launcher means for one of the things that may be enforced. `None` if nothing.
    pub(super) fn finding_elsewhere(&self, dimension: &str) -> Option<(Level, String)> {
        let (kind, word) = (
            self.settings.sandbox.kind,
            if self.is_isolated() { ", which you have said is isolated" } else { "" },
        );
        let place = match (kind, &self.settings.sandbox.ssh.host) {
            (SandboxKind::Ssh, Some(host)) => format!("on {host}{word}"),
            (SandboxKind::Launcher, _) => format!("behind the launcher{word}"),
            (SandboxKind::Container, _) => String::new(),
            _ => return None,
        };
        Some(match (dimension, self.remote_root()) {
            ("undo", Some(folder)) => (
                Level::None,
                format!("The files in {folder} there are not tracked: nothing can be undone or verified."),
            ),
            ("undo", None) => (
                Level::Enforced,
                "Changes to this machine's workspace are recorded, and can be undone.".to_owned(),
            ),
            ("environment", _) => (
                Level::Enforced,
                "Commands get none of your variables but those in sandbox.pass_env.".to_owned(),
            ),
            _ if kind == SandboxKind::Container => return None,
            ("files" | "network" | "privileges" | "hostAllowlist", _) => {
                (Level::None, format!("Commands run {place}. coderd enforces nothing there."))
            }
            _ => return None,
        })
    }
}
