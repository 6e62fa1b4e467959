//! Changing several files, all or none. Each is checked before any is written, and a failure puts the others back.

use std::io::ErrorKind;
use std::path::PathBuf;

use coderd_protocol::event::{Access, SeenFile};
use coderd_workspace::{Replacement, SaveError, Text, hash};

use crate::context::Target;
use crate::diagnostics::Watch;
use crate::{Action, Context, Failure, Machine, Outcome, change};

/// What becomes of one file.
#[derive(Clone)]
pub(crate) struct Rewrite {
    pub(crate) target: Target,
    /// `None` if there is no such file.
    pub(crate) before: Option<Vec<u8>>,
    pub(crate) after: Option<Vec<u8>>,
    /// Its permission bits, if they are to change.
    pub(crate) mode: Option<u32>,
}

impl Rewrite {
    /// One that changes nothing yet.
    pub(crate) fn of(target: Target, backend: &Machine) -> Result<Self, Failure> {
        let before = match backend.load(&target.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            loaded => Some(loaded.map_err(|error| target.failure(&error))?),
        };
        Ok(Self { target, after: before.clone(), before, mode: None })
    }

    fn texts(&self, context: &Context) -> [Option<Text>; 2] {
        let stated = context.stated_format(&self.target.path);
        [&self.before, &self.after].map(|bytes| Text::decode_stated(bytes.as_ref()?, stated))
    }

    fn accesses(&self) -> Vec<Access> {
        if self.after.is_some() {
            self.target.write_access()
        } else {
            vec![Access::FileDelete { path: self.target.key() }]
        }
    }

    fn write(&self, backend: &Machine) -> Result<(), Failure> {
        let path = &self.target.path;
        let expected = self.before.as_deref().map(hash);
        if let Some(bytes) = &self.after {
            crate::saved::note(&self.target, bytes);
        }
        let written = match (&self.after, self.mode) {
            (Some(bytes), None) => backend.save(path, bytes, expected.as_deref()),
            (Some(bytes), Some(mode)) if self.before.is_some() => backend
                .save(path, bytes, expected.as_deref())
                .and_then(|()| backend.replace(path, Replacement::Mode(mode)).map_err(SaveError::Io)),
            (Some(bytes), Some(mode)) => {
                backend.replace(path, Replacement::File(bytes, mode)).map_err(SaveError::Io)
            }
            (None, _) => backend.replace(path, Replacement::Nothing).map_err(SaveError::Io),
        };
        written.map_err(|error| match error {
            SaveError::Changed => change::changed(&self.target),
            SaveError::Io(error) => self.target.failure(&error),
        })
    }
}

pub(crate) fn diff(rewrites: &[Rewrite], context: &Context) -> String {
    let diff = |it: &Rewrite| {
        let [before, after] = it.texts(context);
        let diff = change::masked_diff(
            &it.target,
            before.as_ref(),
            after.as_ref().map_or("", |it| &it.content),
            context,
        );
        if it.after.is_none() {
            diff.replacen(&format!("\n+++ b/{}", it.target.shown), "\n+++ /dev/null", 1)
        } else {
            diff
        }
    };
    rewrites.iter().map(diff).collect()
}

/// `output` is what the model is told if all goes well.
pub(crate) fn action(title: String, mut rewrites: Vec<Rewrite>, output: String, context: &Context) -> Action {
    rewrites.retain(|it| it.before != it.after || it.mode.is_some());
    // What is deleted goes last, so that no crash loses a file that was being moved.
    rewrites.sort_by_key(|it| it.after.is_none());
    let texts: Vec<_> =
        rewrites.iter().map(|it| it.texts(context).map(|text| text.map(|it| it.content))).collect();
    let watch = Watch::over(
        rewrites.iter().zip(&texts).map(|(it, [old, new])| (&it.target, old.as_deref(), new.as_deref())),
        context,
    );
    let now_seen = |it: &Rewrite| {
        let is_whole = match &it.before {
            Some(old) => context.seen.get(&it.target.key()).filter(|seen| seen.hash == hash(old))?.is_whole,
            // It may have been moved here, unread.
            None => rewrites.iter().all(|other| other.after.is_some()),
        };
        Some(SeenFile::new(it.target.key(), hash(it.after.as_ref()?)).whole(is_whole.then_some(true)))
    };
    let also_seen = rewrites.iter().filter_map(now_seen).collect();
    let diff = diff(&rewrites, context);
    let diff = if diff.is_empty() { None } else { Some(diff) };
    let outcome = Outcome { diff: diff.clone(), also_seen, ..Outcome::text(output) };
    let backend = context.backend.clone();
    let accesses = rewrites.iter().flat_map(Rewrite::accesses).collect();
    let mut action =
        Action::blocking(title, accesses, move |_| Ok(apply(&rewrites, &backend).err().unwrap_or(outcome)));
    action.diff = diff;
    watch.report_on(action)
}

#[expect(clippy::result_large_err, reason = "it is returned once")]
fn apply(rewrites: &[Rewrite], backend: &Machine) -> Result<(), Outcome> {
    for it in rewrites {
        if Rewrite::of(it.target.clone(), backend)?.before != it.before {
            return Err(change::changed(&it.target).into());
        }
    }
    let mut ways_back = Vec::<Rewrite>::new();
    let mut folders = Vec::<PathBuf>::new();
    for it in rewrites {
        let loses_mode = it.mode.is_some() || it.after.is_none();
        let mode = if loses_mode { backend.mode(&it.target.path).ok() } else { None };
        folders.splice(
            ..0,
            it.target.path.ancestors().skip(1).take_while(|it| !backend.exists(it)).map(PathBuf::from),
        );
        if let Err(failure) = it.write(backend) {
            let stuck: Vec<_> = ways_back
                .iter()
                .rev()
                .filter(|it| it.write(backend).is_err())
                .map(|it| it.target.shown.as_str())
                .collect();
            for folder in folders.iter() {
                let _ = backend.replace(folder, Replacement::Nothing);
            }
            let mut outcome = Outcome::from(failure);
            outcome.remark(&match &stuck[..] {
                [] => "No file was changed.".to_owned(),
                stuck => format!("These had been changed, and could not be put back: {}.", stuck.join(", ")),
            });
            return Err(outcome);
        }
        ways_back.push(Rewrite {
            target: it.target.clone(),
            before: it.after.clone(),
            after: it.before.clone(),
            mode,
        });
    }
    Ok(())
}
