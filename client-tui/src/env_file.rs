//! `--env-file`: more variables for this command, as if they had been exported.

use std::path::Path;

use coderd_protocol::{Env, Problem, ProblemKind};

/// Adds a file's variables. One that is set already keeps its value.
pub(crate) fn load(path: &Path, env: &mut Env) -> Result<(), Problem> {
    let failed = |why: String| ProblemKind::Settings.because(format!("{}{why}", path.display()));
    let bytes =
        std::fs::read(path).map_err(|error| failed(format!(": {error}")).advise("Correct --env-file."))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let given = env.clone();
    for pair in dotenvy::from_read_iter(text.as_bytes()) {
        // The parser's own words would quote the line, which may hold a key.
        let (name, value) = pair.map_err(|error| {
            let line = match &error {
                dotenvy::Error::LineParse(bad, _) => {
                    text.lines().position(|line| line.contains(bad.lines().next().unwrap_or_default()))
                }
                _ => None,
            };
            failed(format!(":{}: this line can't be read", line.unwrap_or(0) + 1))
                .advise("Write it as NAME=value, with quotes around a value that has spaces.")
        })?;
        if given.get(&name).is_none() {
            env.set(name, value);
        }
    }
    Ok(())
}
