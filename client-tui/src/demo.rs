//! `coder demo`: a sample project and the daemon's scripted model, so that anyone can look without a key.

use coderd_protocol::event::Mode;
use coderd_protocol::{Problem, ProblemKind};

use crate::console::Tone;
use crate::headless::choices::Model;
use crate::invocation::Invocation;
use crate::tui::{Manner, Start};

pub(crate) const MODEL: &str = "scripted-demo";
pub(crate) const LABEL: &str =
    "This is a demo, and its model is a script. The daemon, tools and sandbox are real.";
const FILES: [(&str, &str); 2] =
    [("slug.sh", include_str!("../demo/slug.sh")), ("test.sh", include_str!("../demo/test.sh"))];

pub(crate) async fn run(here: &Invocation, mut manner: Manner) -> Result<(), Problem> {
    manner.is_plain(here)?;
    let make = || {
        let folder = tempfile::Builder::new().prefix("coder-demo-").tempdir()?.keep();
        FILES.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text)).map(|()| folder)
    };
    let folder = make().map_err(|error: std::io::Error| {
        ProblemKind::Storage.because(format!("can't create the sample project: {error}"))
    })?;
    manner.choices.model = Model::named("demo", MODEL);
    manner.choices.rights.mode.get_or_insert(Mode::Ask);
    manner
        .open(&here.within(&folder), Start::New, Some("The tests fail. Find out why, and fix it.".to_owned()))
        .await?;
    here.console.tell(Tone::Plain, &format!("The sample project is in {}.", folder.display()));
    Ok(())
}
