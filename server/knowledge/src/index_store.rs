//! Where an index is kept.

use std::collections::HashMap;

use async_trait::async_trait;
use coderd_protocol::Problem;
use coderd_protocol::api::Passage;

use crate::chunks::Chunk;

/// A file as it is to be kept.
pub(crate) struct IndexedFile {
    /// From its source, which it is itself if this is empty.
    pub(crate) path: String,
    /// Changes when the file does. `None` if it has gone.
    pub(crate) stamp: Option<i64>,
    pub(crate) chunks: Vec<Chunk>,
}

/// The passages that a search may find.
#[derive(Clone)]
pub(crate) struct Range {
    /// The folders and documents that they are from.
    pub(crate) sources: Vec<String>,
    /// What their absolute paths start with, once those have a slash at the end.
    pub(crate) prefix: String,
    pub(crate) limit: u32,
}

/// What is embedded for a passage.
pub(crate) fn gist(path: &str, title: &str, text: &str) -> String {
    format!("{path} {title}\n{text}")
}

/// Files by source, their passages, and vectors by model and by the fingerprint of a gist.
#[async_trait]
pub(crate) trait IndexStore: Send + Sync {
    async fn sources(&self) -> Result<Vec<String>, Problem>;

    /// The stamp of each of a source's files, by its path.
    async fn stamps(&self, source: &str) -> Result<HashMap<String, i64>, Problem>;

    /// Replaces some files, at once.
    async fn file(&self, source: &str, files: Vec<IndexedFile>) -> Result<(), Problem>;

    /// The files, the passages, and those of them that have a vector.
    async fn counts(&self, sources: &[String], model: &str) -> Result<[u64; 3], Problem>;

    /// The next passages after an id that have no vector, each with its id and gist.
    async fn unembedded(
        &self,
        sources: &[String],
        model: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<(i64, String)>, Problem>;

    /// The next passages of a source after an id, each with its id, its file's path and its text.
    async fn texts(
        &self,
        source: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<(i64, String, String)>, Problem>;

    async fn keep_vectors(&self, model: &str, vectors: Vec<(i64, Vec<f32>)>) -> Result<(), Problem>;

    /// Drops the vectors that no passage has.
    async fn tidy(&self) -> Result<(), Problem>;

    /// Clears away what is left of deleted passages.
    async fn scrub(&self) -> Result<(), Problem>;

    /// Drops all that it has for this machine, even if that is damaged.
    async fn clear(&self) -> Result<(), Problem>;

    /// The passages that have any of some terms, the best first.
    async fn by_words(&self, terms: &[String], range: Range) -> Result<Vec<Passage>, Problem>;

    /// The passages that are nearest to a vector.
    async fn by_meaning(&self, model: &str, vector: Vec<f32>, range: Range) -> Result<Vec<Passage>, Problem>;
}
