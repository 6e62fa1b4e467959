//! What `grep` and `glob` share: a parallel walk that honours ignore files, and a bounded, sorted result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use coderd_workspace::walker;
use globset::{GlobBuilder, GlobMatcher};
use ignore::WalkState;
use tokio_util::sync::CancellationToken;

use crate::context::Target;
use crate::{Context, Failure};

const MAX_BYTES: usize = 32 << 10;

/// Picks paths relative to a search's root.
pub(crate) struct Matcher {
    glob: GlobMatcher,
    excludes: bool,
}

impl Matcher {
    fn is_match(&self, path: &Path) -> bool {
        self.glob.is_match(path) != self.excludes
    }
}

/// A pattern without a slash matches a name at any depth. One that starts with `!` picks all other files.
pub(crate) fn matcher(pattern: &str) -> Result<Matcher, Failure> {
    let (excludes, pattern) = (pattern.starts_with('!'), pattern.strip_prefix('!').unwrap_or(pattern));
    let anchored = if pattern.contains('/') {
        pattern.trim_start_matches("./").to_owned()
    } else {
        format!("**/{pattern}")
    };
    match GlobBuilder::new(&anchored).literal_separator(true).build() {
        Ok(glob) => Ok(Matcher { glob: glob.compile_matcher(), excludes }),
        Err(error) => Err(Failure::invalid(format!("`{pattern}` is not a valid glob: {}.", error.kind()))),
    }
}

/// What one file gave.
#[derive(Default)]
pub(crate) struct Found {
    /// The lines to show.
    pub(crate) lines: Vec<String>,
    /// The number of matches, shown or not.
    pub(crate) count: usize,
}

/// The lines of the first files in order of path, which doesn't depend on which thread came first.
pub(crate) struct Listing {
    files: BTreeMap<PathBuf, Vec<String>>,
    kept: usize,
    limit: usize,
    total: usize,
}

impl Listing {
    fn add(&mut self, path: &Path, found: Found) {
        self.total += found.count;
        self.kept += found.lines.len();
        self.files.insert(path.to_owned(), found.lines);
        while let Some(last) =
            self.files.last_entry().filter(|last| self.kept - last.get().len() > self.limit)
        {
            self.kept -= last.remove().len();
        }
    }

    /// The text for the model. `unit` names what was counted.
    pub(crate) fn render(self, unit: &str) -> String {
        let (mut text, mut shown) = (String::new(), 0);
        for line in self.files.into_values().flatten().take(self.limit) {
            if text.len() < MAX_BYTES {
                text.extend([&line, "\n"]);
                shown += 1;
            }
        }
        match self.total {
            0 => format!("No {unit}. Ignored files and credential files are skipped."),
            total if shown < self.kept.max(total) => {
                format!("{text}[Cut: {total} {unit} in all. Narrow the pattern or path.]")
            }
            _ => text,
        }
    }
}

/// The files under a folder that are not ignored, by their paths from it. Blocks.
pub fn files(root: &Path) -> impl Iterator<Item = String> {
    let walk = walker(root, |_, _| false).build();
    let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    files.filter_map(move |entry| Some(entry.path().strip_prefix(root).ok()?.to_str()?.to_owned()))
}

impl Context {
    /// Shows each file under a root to one of several visitors, and keeps `limit` lines. Links are listed
    /// and never followed.
    pub(crate) fn search<V: FnMut(&ignore::DirEntry) -> Found + Send>(
        &self,
        root: &Target,
        only: Option<&Matcher>,
        limit: usize,
        cancel: &CancellationToken,
        visitor: impl Fn() -> V,
    ) -> Result<Listing, Failure> {
        root.path.metadata().map_err(|error| root.failure(&error))?;
        let listing = Mutex::new(Listing { files: BTreeMap::new(), kept: 0, limit, total: 0 });
        let (policy, was_asked) = (self.policy.clone(), self.policy.asks_to_read(&root.path));
        let walk = walker(&root.path, move |path, is_dir| {
            policy.hides(path, is_dir) || (!was_asked && policy.asks_to_read(path))
        });
        walk.build_parallel().run(|| {
            let (mut visit, listing) = (visitor(), &listing);
            Box::new(move |entry| {
                if let Ok(entry) = entry
                    && entry.file_type().is_some_and(|kind| !kind.is_dir())
                    && let Ok(relative) = entry.path().strip_prefix(&root.path)
                    && only.is_none_or(|only| {
                        only.is_match(if entry.depth() == 0 { entry.path() } else { relative })
                    })
                    && let found @ Found { count: 1.., .. } = visit(&entry)
                {
                    listing.lock().unwrap_or_else(PoisonError::into_inner).add(entry.path(), found);
                }
                if cancel.is_cancelled() { WalkState::Quit } else { WalkState::Continue }
            })
        });
        if cancel.is_cancelled() {
            return Err(Failure::cancelled());
        }
        Ok(listing.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}
