//! The system's `ssh`, as the way to another machine's daemon.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use coderd_protocol::{Env, Problem};
use tokio::process::Command;

use crate::exit::usage;

/// A link that has dropped is noticed in a quarter of a minute.
const OPTIONS: &str = "-T -o ConnectTimeout=15 -o ServerAliveInterval=5 -o ServerAliveCountMax=3";
/// A login shell has the user's PATH and keys.
const REMOTE: &str = r#"exec sh -lc 'PATH="$PATH:$HOME/.cargo/bin" exec coder rpc --greet'"#;
/// ssh adds to a socket's path, which has room for 104 bytes.
const MAX_CONTROL_PATH: usize = 84;

/// Makes the command for each connection, given whether the link has worked before.
pub(crate) fn to(
    host: &str,
    env: &Env,
    state_dir: &Path,
) -> Result<impl Fn(bool) -> Command + use<>, Problem> {
    let own = shlex::split(env.get("CODERD_SSH").unwrap_or("ssh")).filter(|it| !it.is_empty());
    let mut words = own.ok_or_else(|| usage("CODERD_SSH is not a command line"))?;
    words.extend(OPTIONS.split(' ').map(str::to_owned));
    // The connections share one login. Its socket is where no sandboxed command can reach it.
    let mut name = DefaultHasher::new();
    (&words, host).hash(&mut name);
    let control = state_dir.join(format!("ssh-{:08x}", name.finish() as u32)).display().to_string();
    let mut folder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    if cfg!(unix)
        && control.len() <= MAX_CONTROL_PATH
        && !control.contains(['%', '$'])
        && folder.recursive(true).create(state_dir).is_ok()
    {
        words.extend(
            ["-o", "ControlMaster=auto", "-o", "ControlPersist=10", "-S", &control].map(str::to_owned),
        );
    }
    let host = host.to_owned();
    Ok(move |has_worked: bool| {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        if has_worked {
            // The terminal is in use by now, so there can be no prompt, and Ctrl-C is not meant for ssh.
            command.args(["-o", "BatchMode=yes"]);
            #[cfg(unix)]
            command.process_group(0);
        }
        command.args(["--", &host, REMOTE]);
        command
    })
}
