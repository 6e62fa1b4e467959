//! One run of one hook, under a supervisor. Its output goes to files, so nothing that it leaves running holds it up.

use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use coderd_exec::{Ending, Launch, ShellState, Status, os};
use tokio_util::sync::CancellationToken;

use super::Hooks;
use crate::unblock;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// Standard error is a pipe, since `>/dev/stderr` would empty a file. Whatever still holds it is not waited for long.
const SCRIPT: &str = r#"exec 4> >(exec cat >"$CODERD_HOOK_IO.err"); reader=$!
"$BASH" -c "$CODERD_HOOK" <"$CODERD_HOOK_IO.in" >"$CODERD_HOOK_IO.out" 2>&4 4>&-; status=$?; exec 4>&-
for _ in {1..100}; do kill -0 "$reader" 2>/dev/null || break; sleep 0.002; done; exit "$status""#;

pub(super) struct Ran {
    /// Its exit status, or what happened instead.
    pub(super) exit: Result<i32, String>,
    pub(super) stdout: String,
    pub(super) stderr: String,
    pub(super) duration_ms: u64,
}

impl Hooks {
    /// `None` if it is cancelled.
    pub(super) async fn execute(
        &self,
        command: &str,
        input: String,
        limit: Duration,
        cancel: &CancellationToken,
    ) -> Option<Ran> {
        let (id, shell, began) =
            (self.visit.runs.fetch_add(1, Ordering::Relaxed), &self.visit.shell, Instant::now());
        let files = self.visit.folder.join(id.to_string());
        let mut launch = Launch {
            id,
            ..Launch::plain(
                SCRIPT.to_owned(),
                ShellState { cwd: self.cwd.clone().into(), env: self.env.clone() },
            )
        };
        launch.state.env.insert("CODERD_HOOK".to_owned(), command.to_owned());
        launch.state.env.insert("CODERD_HOOK_IO".to_owned(), files.to_string_lossy().into_owned());
        let (folder, path) = (self.visit.folder.clone(), files.with_extension("in"));
        let run = async {
            unblock(move || os::private_dir(&folder).and_then(|()| std::fs::write(path, input + "\n")))
                .await?;
            let mut running = shell.start(launch).await?;
            Ok(match cancel.run_until_cancelled(tokio::time::timeout(limit, running.finished())).await {
                Some(Ok(finished)) => match finished.ending {
                    Ending::Exited { status: Status::Code(code), .. } => Ok(code),
                    Ending::Failed(why) => Err(format!("could not be started: {why}")),
                    _ => Err("was killed".to_owned()),
                },
                _ => {
                    shell.kill(id).await;
                    running.finished().await;
                    Err(format!("timed out after {:.1} s", limit.as_secs_f64()))
                }
            })
        };
        let exit = run.await.unwrap_or_else(|error: io::Error| Err(format!("could not be started: {error}")));
        let [_, stdout, stderr] =
            unblock(move || ["in", "out", "err"].map(|it| take(&files.with_extension(it)))).await;
        (!cancel.is_cancelled()).then_some(Ran {
            exit,
            stdout,
            stderr,
            duration_ms: began.elapsed().as_millis() as u64,
        })
    }
}

/// Reads a file, and removes it. Blocks.
fn take(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
    let _ = std::fs::remove_file(path);
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned()
}
