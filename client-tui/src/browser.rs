//! Opening a page in the user's browser.

use std::process::Stdio;

use coderd_protocol::Env;

/// Starts `$BROWSER` or the system's opener, and does not wait. The URL is an argument, and no shell reads it.
pub(crate) fn open(url: &str, env: &Env) {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env.get(name).is_some());
    let opener = match (env.get("BROWSER"), std::env::consts::OS) {
        _ if !url.starts_with("https://") && !url.starts_with("http://") => return,
        (Some(own), _) => own,
        (_, "macos") => "open",
        (_, "windows") => "rundll32 url.dll,FileProtocolHandler",
        _ if has_display => "xdg-open",
        _ => return,
    };
    let words = shlex::split(opener).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else { return };
    let mut command = tokio::process::Command::new(program);
    command.args(arguments.iter().filter(|word| *word != "%s")).arg(url);
    // The URL is shown too, so a failure costs nothing.
    let _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}
