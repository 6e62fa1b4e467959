//! The parts of `[sandbox]` that run commands elsewhere: in a container, over ssh, or behind a launcher.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[sandbox.container]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerSettings {
    /// The image, which you have pulled or built. It needs bash, and a C library that can run `coderd`.
    pub image: Option<String>,
    /// The program, if that is not `podman` or `docker` on the PATH.
    pub engine: Option<String>,
    /// Further options for its `run`.
    pub arguments: Vec<String>,
}

/// `[sandbox.ssh]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SshSettings {
    /// Where `ssh` goes, such as `me@builder`.
    pub host: Option<String>,
    /// The workspace's folder there, if its path is another.
    pub folder: Option<String>,
    /// `coderd` there, if it is not on the PATH of a login shell.
    pub program: Option<String>,
    /// Further options for `ssh`.
    pub arguments: Vec<String>,
    /// Your word that nothing there needs protecting, so that `auto` mode runs commands without asking.
    pub isolated: bool,
}

/// `[sandbox.launcher]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LauncherSettings {
    /// A command that ends by naming `coderd`, and passes its input and output on. It may hold `{workspace}` and `{coderd}`.
    pub command: Vec<String>,
    /// The workspace's folder there, if it has files of its own. File tools then go there too.
    pub folder: Option<String>,
    /// Your word that it holds commands, so that `auto` mode runs them without asking.
    pub isolated: bool,
}
