//! Bringing an index up to date. An update belongs to no client, and what it has done survives its end.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use coderd_exec::unblock;
use coderd_protocol::api::{IndexStage, IndexStatus};
use coderd_protocol::{Problem, ProblemKind};
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::index_store::{IndexStore, IndexedFile};
use crate::source::{Listed, MAX_FILES, Source};
use crate::{Embedder, SessionKnowledge, fingerprint};

const BATCH_BYTES: u64 = 2 << 20;
const BATCH_FILES: usize = 500;
const BATCH_PASSAGES: u32 = 32;
const TEXTS_AT_ONCE: u32 = 2000;
const MAX_WARNINGS: usize = 20;

/// The latest update of one workspace's index.
#[derive(Default)]
pub(crate) struct Updates {
    status: watch::Sender<IndexStatus>,
    task: Option<JoinHandle<()>>,
    /// The fingerprints of the secrets that the index is known not to hold.
    absent_secrets: Arc<Mutex<HashSet<i64>>>,
}

struct Update {
    session_knowledge: SessionKnowledge,
    index_store: Arc<dyn IndexStore>,
    status: watch::Sender<IndexStatus>,
    absent_secrets: Arc<Mutex<HashSet<i64>>>,
}

pub(crate) fn start(
    session: &SessionKnowledge,
    restarts: bool,
    rebuilds: bool,
) -> watch::Receiver<IndexStatus> {
    let mut all = session.knowledge.updates.lock();
    all.retain(|root, it| {
        root == session.root() || it.task.as_ref().is_some_and(|it| !it.is_finished()) || root.exists()
    });
    let updates = all.entry(session.root().clone()).or_default();
    if restarts || !matches!(updates.status.borrow().stage, IndexStage::Scanning | IndexStage::Reading) {
        let earlier = updates.task.take();
        let status = updates.status.clone();
        if let Some(earlier) = &earlier {
            earlier.abort();
        }
        status.send_replace(IndexStatus::new().stage(IndexStage::Scanning));
        let update = Update {
            session_knowledge: session.clone(),
            index_store: session.index_store(),
            status,
            absent_secrets: updates.absent_secrets.clone(),
        };
        updates.task = Some(tokio::spawn(async move {
            futures_util::future::join_all(earlier).await;
            update.status.send_replace(IndexStatus::new().stage(IndexStage::Scanning));
            // Searches wait until the stage is `Idle`, so it must get there even after a panic.
            let error = match AssertUnwindSafe(update.run(rebuilds)).catch_unwind().await {
                Ok(result) => result.err(),
                Err(_) => Some(
                    ProblemKind::Internal.because("the index's update stopped because of a bug in coderd"),
                ),
            };
            update.status.send_modify(|status| {
                status.stage = IndexStage::Idle;
                status.error = error;
            });
            unblock(coderd_exec::os::release_memory).await;
        }));
    }
    updates.status.subscribe()
}

pub(crate) async fn status(session: &SessionKnowledge) -> Result<IndexStatus, Problem> {
    let latest = session.knowledge.updates.lock().get(session.root()).map(|it| it.status.borrow().clone());
    let mut status = latest.unwrap_or_default().documents(session.documents().await?);
    if status.stage == IndexStage::Idle && status.error.is_none() {
        let model = session.embedder.as_ref().map_or("", |it| it.name());
        [status.files, status.passages, status.embedded] =
            session.index_store().counts(&session.sources(&status.documents), model).await?;
    }
    Ok(status)
}

impl Update {
    async fn run(&self, rebuilds: bool) -> Result<(), Problem> {
        if rebuilds {
            self.index_store.clear().await?;
        }
        let documents = self.session_knowledge.documents().await?;
        let sources = self.session_knowledge.sources(&documents);
        let indexed = self.index_store.sources().await?;
        // What is left of a worktree, or of a document that has been taken out.
        for path in indexed.iter().filter(|it| !sources.contains(it)) {
            if !Path::new(path).join(".git").exists() {
                self.forget(path, self.index_store.stamps(path).await?.into_keys()).await?;
            }
        }
        let secrets = self.session_knowledge.masker.values();
        let secrets: HashSet<_> = secrets.iter().map(|secret| fingerprint(secret.as_bytes())).collect();
        let has_new_secret = !secrets.is_subset(&self.absent_secrets.lock());
        // What this update files is masked for these alone.
        self.absent_secrets.lock().retain(|secret| secrets.contains(secret));
        for path in &sources {
            if has_new_secret {
                let files = self.files_with_secrets(path).await?;
                if !files.is_empty() {
                    self.forget(path, files).await?;
                    self.index_store.scrub().await?;
                }
            }
            let source = Source { path: path.clone(), is_document: documents.contains(path) };
            self.follow(source).await?;
        }
        *self.absent_secrets.lock() = secrets;
        if self.status.borrow().changed > 0 {
            self.index_store.tidy().await?;
        }
        match &self.session_knowledge.embedder {
            Some(embedder) => self.embed(&**embedder, &sources).await,
            None => Ok(()),
        }
    }

    fn warn(&self, message: String) {
        let warning = ProblemKind::InvalidParams.because(message);
        self.status.send_modify(|status| {
            if status.warnings.len() < MAX_WARNINGS {
                status.warnings.push(warning);
            }
        });
    }

    /// The files that were indexed before a value in them was known to be secret. The passages are fetched and looked at here, since
    /// the secrets must not be sent to a team's database.
    async fn files_with_secrets(&self, source: &str) -> Result<HashSet<String>, Problem> {
        let mut files = HashSet::new();
        let mut after = 0;
        while let texts = self.index_store.texts(source, after, TEXTS_AT_ONCE).await?
            && let Some((last, _, _)) = texts.last()
        {
            after = *last;
            let masker = self.session_knowledge.masker.clone();
            let found = unblock(move || {
                let with_secrets = texts.into_iter().filter(|(_, _, text)| masker.mask_known(text) != *text);
                with_secrets.map(|(_, path, _)| path).collect::<Vec<_>>()
            });
            files.extend(found.await);
        }
        Ok(files)
    }

    async fn forget(&self, source: &str, paths: impl IntoIterator<Item = String>) -> Result<(), Problem> {
        let gone: Vec<_> =
            paths.into_iter().map(|path| IndexedFile { path, stamp: None, chunks: Vec::new() }).collect();
        self.status.send_modify(|it| it.changed += gone.len() as u64);
        if gone.is_empty() { Ok(()) } else { self.index_store.file(source, gone).await }
    }

    /// Brings one source up to date. It looks at every file's stamp, since a watch would miss a write through a hard link
    /// elsewhere.
    async fn follow(&self, source: Source) -> Result<(), Problem> {
        let list = {
            let (source, policy) = (source.clone(), self.session_knowledge.policy.clone());
            unblock(move || source.list(policy))
        };
        let (stamps, mut files) = tokio::join!(self.index_store.stamps(&source.path), list);
        let mut stamps = stamps?;
        if files.len() == MAX_FILES {
            self.warn(format!("only {MAX_FILES} files of {} are indexed", source.path));
        } else if files.is_empty() && source.is_document {
            self.warn(format!("{} has gone, or has nothing that may be read", source.path));
        }
        files.retain(|(path, stamp, _)| stamps.remove(path) != Some(*stamp));
        self.forget(&source.path, stamps.into_keys()).await?;
        self.read_files(&source, files).await
    }

    async fn read_files(&self, source: &Source, files: Vec<Listed>) -> Result<(), Problem> {
        self.status.send_modify(|status| {
            status.stage = IndexStage::Reading;
            status.total += files.len() as u64;
        });
        let mut files = files.into_iter();
        let batches = std::iter::from_fn(move || {
            let mut bytes = 0;
            let next = || (bytes < BATCH_BYTES).then(|| files.next()).flatten().inspect(|it| bytes += it.2);
            let batch: Vec<_> = std::iter::from_fn(next).take(BATCH_FILES).collect();
            if batch.is_empty() { None } else { Some(batch) }
        });
        let threads = std::thread::available_parallelism().map_or(2, |it| it.get().clamp(2, 4));
        let read = |batch: Vec<Listed>| {
            let session_knowledge = self.session_knowledge.clone();
            let source = source.clone();
            unblock(move || {
                batch.into_iter().map(|file| source.read(file, &session_knowledge)).collect::<Vec<_>>()
            })
        };
        let mut read = stream::iter(batches).map(read).buffered(threads + 1).boxed();
        while let Some(batch) = read.next().await {
            let (files, warnings): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            for warning in warnings.into_iter().flatten() {
                self.warn(warning);
            }
            let count = files.len() as u64;
            self.index_store.file(&source.path, files).await?;
            self.status.send_modify(|status| {
                status.done += count;
                status.changed += count;
            });
        }
        Ok(())
    }

    async fn embed(&self, embedder: &dyn Embedder, sources: &[String]) -> Result<(), Problem> {
        let [_, passages, embedded] = self.index_store.counts(sources, embedder.name()).await?;
        let mut after = 0;
        self.status.send_modify(|status| {
            status.stage = IndexStage::Embedding;
            status.done = embedded;
            status.total = passages;
        });
        while embedded < passages
            && let (ids, gists) = self
                .index_store
                .unembedded(sources, embedder.name(), after, BATCH_PASSAGES)
                .await?
                .into_iter()
                .unzip::<_, _, Vec<_>, Vec<_>>()
            && let Some(last) = ids.last()
        {
            let hashes: Vec<_> = gists.iter().map(|it| fingerprint(it.as_bytes())).collect();
            self.index_store
                .keep_vectors(embedder.name(), hashes.into_iter().zip(embedder.embed(gists).await?).collect())
                .await?;
            self.status.send_modify(|it| it.done += ids.len() as u64);
            after = *last;
        }
        Ok(())
    }
}
