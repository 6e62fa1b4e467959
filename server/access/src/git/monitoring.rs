//! The scripts that watch git in a sandbox where no system call can be held: a file monitor, a wrapper and a filter. Everything here
//! blocks.

use std::io;
use std::path::Path;

use coderd_exec::{WRAPPERS, os};
use coderd_tools::Sandbox;
use coderd_workspace::{Replacement, replace_entry};

use super::{quoted, read};

/// Each with the name of its file.
const SCRIPTS: &[(&str, &str)] = &[
    ("monitor", include_str!("monitor.sh")),
    ("patch", include_str!("patch.sh")),
    ("caller", include_str!("caller.sh")),
    ("coderd-patch", include_str!("unless_patched.sh")),
    ("bin/git", include_str!("wrapper.sh")),
];
/// The line of attributes by which git has a patch checked before it changes any file.
pub(super) const CHECKING_PATCHES: &str = "* filter=coderd-patch\n";

/// Writes the scripts to a folder, and has a sandbox's git use them. `hidden_names` are rules, in the form of git's ignore
/// rules, for the files that no patch may add.
pub(crate) fn add_monitor(folder: &Path, hidden_names: &str, sandbox: &mut Sandbox) -> io::Result<()> {
    for (name, script) in SCRIPTS {
        write_if_changed(&folder.join(name), script)?;
    }
    write_if_changed(&folder.join("hidden-names"), hidden_names)?;
    let settings = [
        ("core.fsmonitor", format!("exec bash {} $PPID", quoted(&folder.join("monitor"))?)),
        ("core.fsmonitorHookVersion", "2".to_owned()),
        ("filter.coderd-patch.process", format!("exec sh {}", quoted(&folder.join("coderd-patch"))?)),
    ];
    sandbox.git.extend(settings.map(|(name, value)| (name.to_owned(), value)));
    sandbox.env.insert(WRAPPERS.to_owned(), Some(folder.join("bin").to_string_lossy().into_owned()));
    // While git writes a trace, it tells its children which of its commands it is.
    sandbox.env.insert("GIT_TRACE2".to_owned(), Some("/dev/null".to_owned()));
    Ok(())
}

/// Gives the setting that has patches checked in any folder, since git applies them outside a repository too. It takes the place of
/// the user's file of attributes, which has the text `users`.
pub(crate) fn check_patches_anywhere(folder: &Path, users: &str) -> io::Result<(String, String)> {
    let path = folder.join("attributes-anywhere");
    write_if_changed(&path, &format!("{CHECKING_PATCHES}{users}"))?;
    Ok(("core.attributesFile".to_owned(), path.to_string_lossy().into_owned()))
}

fn write_if_changed(path: &Path, text: &str) -> io::Result<()> {
    if read(path).as_deref() != Some(text) {
        os::private_dir(&path.with_file_name(""))?;
        replace_entry(path, Replacement::File(text.as_bytes(), 0o700))?;
    }
    Ok(())
}
