//! What a server is asked, after it has been shown the files as they are now.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use coderd_protocol::text;
use serde_json::{Value, json};

use super::server::SETTLE;
use super::wire::{line_starts, offset, position};
use super::{Server, path_of, uri};
use crate::Language;

/// Past this many, the files that were needed longest ago are closed.
const MAX_OPEN: usize = 500;
/// How many other files are asked for errors after an edit.
const MAX_NEIGHBOURS: usize = 20;

/// A file as it is.
#[derive(Clone)]
pub struct Document {
    /// Its absolute path.
    pub path: PathBuf,
    /// Its text. `None` if it has gone.
    pub text: Option<String>,
}

/// What a server has been shown.
#[derive(Default)]
pub(super) struct Opened {
    /// The last is the one that was needed last.
    files: Vec<(PathBuf, String)>,
    version: u64,
    /// For each file, how many lists of diagnostics had been published when it last changed, and when that was.
    changed_at: HashMap<PathBuf, (u64, Instant)>,
}

/// A question about a name.
#[derive(Clone, Copy)]
pub enum Query {
    /// Where is it defined?
    Definition,
    /// Where is it used?
    References,
}

/// A line of a file.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Place {
    /// The file.
    pub path: PathBuf,
    /// From 0.
    pub line: usize,
}

/// An error in a file.
pub struct Diagnostic {
    /// Where.
    pub place: Place,
    /// What.
    pub message: String,
}

/// A server's changes to one file.
pub struct Edits(Vec<Value>);

impl Edits {
    /// The text with them. `None` if they overlap, or replace something else than the old name.
    pub fn apply(&self, text: &str, old_name: &str) -> Option<String> {
        let starts = line_starts(text);
        let read = |edit: &'_ Value| {
            let [start, end] = ["start", "end"].map(|it| offset(text, &starts, &edit["range"][it]));
            Some((start?, end?, edit["newText"].as_str()?.to_owned()))
        };
        let mut edits = self.0.iter().map(read).collect::<Option<Vec<_>>>()?;
        edits.sort_by_key(|(start, ..)| *start);
        edits.dedup();
        let (mut edited, mut done) = (String::new(), 0);
        for (start, end, new) in edits {
            text.get(start..end).filter(|old| old.trim().is_empty() || old.contains(old_name))?;
            edited.extend([text.get(done..start)?, &new]);
            done = end;
        }
        Some(edited + text.get(done..)?)
    }
}

/// One caller's turn with a server. Nothing here has a deadline of its own, and an error is a clause about the server.
pub struct Session<'s> {
    server: &'s Server,
    opened: tokio::sync::MutexGuard<'s, Opened>,
}

impl Server {
    /// Waits until it has started, and others are done with it.
    pub async fn session(&self) -> Result<Session<'_>, String> {
        *self.used_at.lock() = Instant::now();
        self.until(|state| state.capabilities.is_some()).await?;
        Ok(Session { server: self, opened: self.opened.lock().await })
    }
}

impl Session<'_> {
    /// The files that it has been shown. It no longer looks at the disk for those.
    pub fn shown(&self) -> Vec<PathBuf> {
        self.opened.files.iter().map(|(path, _)| path.clone()).collect()
    }

    /// Shows it some files, and says whether any was news.
    pub fn show(&mut self, documents: &[Document]) -> bool {
        let (server, opened) = (self.server, &mut *self.opened);
        let (before, published) = (opened.version, server.state.borrow().published);
        let close =
            |path: &Path| server.notify("textDocument/didClose", json!({"textDocument": {"uri": uri(path)}}));
        for Document { path, text } in documents {
            let old = opened.files.iter().position(|it| it.0 == *path).map(|nth| opened.files.remove(nth).1);
            if old != *text {
                opened.version += 1;
                opened.changed_at.insert(path.clone(), (published, Instant::now()));
                let mut document = json!({"uri": uri(path), "version": opened.version});
                let kind = match (old, text) {
                    (_, None) => {
                        close(path);
                        3
                    }
                    (Some(_), Some(text)) => {
                        server.notify(
                            "textDocument/didChange",
                            json!({"textDocument": document, "contentChanges": [{"text": text}]}),
                        );
                        2
                    }
                    (None, Some(text)) => {
                        (document["text"], document["languageId"]) =
                            (text.as_str().into(), Language::of(path).map(|it| it.id).into());
                        server.notify("textDocument/didOpen", json!({"textDocument": document}));
                        2
                    }
                };
                server.notify(
                    "workspace/didChangeWatchedFiles",
                    json!({"changes": [{"uri": uri(path), "type": kind}]}),
                );
            }
            opened.files.extend(text.clone().map(|text| (path.clone(), text)));
        }
        for (path, _) in opened.files.drain(..opened.files.len().saturating_sub(MAX_OPEN)) {
            opened.changed_at.remove(&path);
            close(&path);
        }
        opened.version != before
    }

    /// Waits until it has finished loading and indexing.
    pub async fn settle(&self) -> Result<(), String> {
        loop {
            self.server.until(|state| state.work.is_empty()).await?;
            if tokio::time::timeout(SETTLE, self.server.until(|state| !state.work.is_empty())).await.is_err()
            {
                return Ok(());
            }
        }
    }

    async fn ask_at(&self, method: &str, path: &Path, at: usize, mut params: Value) -> Result<Value, String> {
        let text = self.opened.files.iter().find(|it| it.0 == path).map_or("", |it| &it.1);
        (params["textDocument"], params["position"]) = (json!({"uri": uri(path)}), position(text, at));
        self.server.request(method, &params).await
    }

    /// Asks about the name at a byte of a file that it has been shown.
    pub async fn find(&self, query: Query, path: &Path, at: usize) -> Result<Vec<Place>, String> {
        let (method, params) = match query {
            Query::Definition => ("textDocument/definition", json!({})),
            Query::References => {
                ("textDocument/references", json!({"context": {"includeDeclaration": true}}))
            }
        };
        let found = self.ask_at(method, path, at, params).await?;
        let place = |it: &Value| {
            let range = it.get("targetSelectionRange").unwrap_or(&it["range"]);
            Some(Place {
                path: path_of(it.get("targetUri").unwrap_or(&it["uri"]).as_str()?)?,
                line: range["start"]["line"].as_u64()? as usize,
            })
        };
        let mut places: Vec<_> = found
            .as_array()
            .map_or(std::slice::from_ref(&found), Vec::as_slice)
            .iter()
            .filter_map(place)
            .collect();
        places.sort();
        places.dedup();
        Ok(places)
    }

    /// What it would change to rename that name.
    pub async fn rename(
        &self,
        path: &Path,
        at: usize,
        new_name: &str,
    ) -> Result<BTreeMap<PathBuf, Edits>, String> {
        let edit = self.ask_at("textDocument/rename", path, at, json!({"newName": new_name})).await?;
        let changes: Vec<_> = match edit["documentChanges"].as_array() {
            Some(all) => all.iter().map(|it| (it["textDocument"]["uri"].as_str(), &it["edits"])).collect(),
            None => edit["changes"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(uri, edits)| (Some(uri.as_str()), edits))
                .collect(),
        };
        let mut files = BTreeMap::new();
        for (uri, edits) in changes {
            let (path, edits) = uri
                .and_then(path_of)
                .zip(edits.as_array())
                .ok_or("its rename would also move or make files")?;
            files.entry(path).or_insert(Edits(Vec::new())).0.extend_from_slice(edits);
        }
        Ok(files)
    }

    /// The errors in some files that it has been shown, and in those that it was shown last. Some servers don't say
    /// again that a file has none, so silence for `patience` after a change is taken for that.
    pub async fn errors(&self, paths: &[PathBuf], patience: Duration) -> Result<Vec<Diagnostic>, String> {
        let (server, mut all) = (self.server, Vec::new());
        let mut files = self.shown();
        files.drain(..files.len().saturating_sub(paths.len() + MAX_NEIGHBOURS));
        let is_asked = server
            .state
            .borrow()
            .capabilities
            .as_ref()
            .is_some_and(|it| it["diagnosticProvider"].is_object());
        if !is_asked {
            let awaited: Vec<_> = paths
                .iter()
                .filter(|it| files.contains(it))
                .filter_map(|it| self.opened.changed_at.get_key_value(it))
                .collect();
            let is_fresh = |state: &super::server::State| {
                awaited
                    .iter()
                    .all(|(path, since)| state.diagnostics.get(*path).is_some_and(|it| it.0 > since.0))
            };
            let mut seen = Some(server.state.borrow()).filter(|it| is_fresh(it)).map(|it| it.published);
            let waited = awaited.iter().map(|(_, since)| since.1.elapsed()).min().unwrap_or_default();
            let is_clean = |state: &super::server::State| {
                awaited
                    .iter()
                    .all(|(path, _)| state.diagnostics.get(*path).is_some_and(|it| it.1 == json!([])))
            };
            // Word of another file after the change shows that a clean one has been looked at too.
            let has_moved_on = |state: &super::server::State| {
                is_clean(state)
                    && awaited.iter().all(|(_, since)| state.diagnostics.values().any(|it| it.0 > since.0))
            };
            let heard = server.until(|state| is_fresh(state) || has_moved_on(state));
            if tokio::time::timeout(patience.saturating_sub(waited), heard).await.is_err() {
                server.until(|state| is_fresh(state) || is_clean(state)).await?;
            }
            // Errors of syntax, of types and in other files may each come by themselves.
            let published = || Some(server.state.borrow().published);
            while seen != published() {
                seen = published();
                tokio::time::sleep(SETTLE).await;
            }
        }
        for path in files {
            let list = match is_asked {
                true => server
                    .request("textDocument/diagnostic", &json!({"textDocument": {"uri": uri(&path)}}))
                    .await?["items"]
                    .clone(),
                false => {
                    server.state.borrow().diagnostics.get(&path).map(|it| it.1.clone()).unwrap_or_default()
                }
            };
            let errors = list
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["severity"].as_u64().is_none_or(|it| it == 1));
            all.extend(errors.map(|it| Diagnostic {
                place: Place {
                    path: path.clone(),
                    line: it["range"]["start"]["line"].as_u64().unwrap_or(0) as usize,
                },
                message: text::one_line(it["message"].as_str().unwrap_or_default(), 300),
            }));
        }
        Ok(all)
    }
}
