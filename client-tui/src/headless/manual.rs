//! `coder completions` and `coder man`, both made from the definition that gives `--help`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use coderd_protocol::{Problem, ProblemKind};

use crate::Flags;
use crate::invocation::{Invocation, daemon_program};

#[derive(Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, here: &Invocation) -> Result<(), Problem> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Flags::command(), "coder", &mut script);
        here.console.raw(&script).map(drop)
    }
}

#[derive(Args)]
pub(crate) struct Man {
    /// Where the pages go [default: share/man/man1 beside this program's folder, where `man` looks]
    dir: Option<PathBuf>,
}

impl Man {
    pub(crate) fn execute(self, here: &Invocation) -> Result<(), Problem> {
        let folder = match self.dir {
            Some(dir) => here.own_file(&dir)?.into(),
            None => {
                let own = std::env::current_exe().unwrap_or_default();
                own.ancestors().nth(2).unwrap_or(&own).join("share/man/man1")
            }
        };
        let daemon =
            Command::new(daemon_program()).arg("--man").output().ok().filter(|it| it.status.success());
        let daemon = daemon.ok_or_else(|| {
            ProblemKind::Unavailable
                .because(format!("can't run {}", daemon_program().display()))
                .advise("Install `coderd` beside `coder`, or put it on the PATH.")
        })?;
        write_pages(&folder, &daemon.stdout).map_err(|error| {
            ProblemKind::Storage
                .because(format!("can't write to {}: {error}", folder.display()))
                .advise("Name a folder of your own: coder man ~/.local/share/man/man1")
        })?;
        here.console.line(&format!("Wrote the manual pages to {}.", folder.display()))
    }
}

fn write_pages(folder: &Path, daemon: &[u8]) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Flags::command(), folder)?;
    std::fs::write(folder.join("coderd.1"), daemon)
}
