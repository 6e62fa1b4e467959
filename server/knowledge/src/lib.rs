//! What sessions know beyond their conversation: a search index over code and documents, and remembered facts.
//!
//! An index is a cache, and may be deleted at any time. It never holds an ignored file or a credential file, and what
//! it holds is masked. No file is opened, and no model is loaded, until something is searched.

mod chunks;
mod index_store;
mod memory;
mod postgres;
mod search;
mod session;
mod shared;
mod source;
mod sqlite;
mod update;
mod words;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use coderd_convert::Converter;
use coderd_protocol::Problem;
use coderd_store::Store;
pub use memory::Draft;
use parking_lot::Mutex;
pub use search::Query;
pub use session::SessionKnowledge;

use self::sqlite::Sqlite;

/// Turns texts into vectors.
#[async_trait]
pub trait Embedder: Send + Sync {
    /// Differs whenever the vectors do.
    fn name(&self) -> &str;

    /// A vector for each text.
    async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, Problem>;
}

/// One daemon's indexes and facts.
pub struct Knowledge {
    /// Holds the indexes.
    folder: PathBuf,
    store: Store,
    converter: Converter,
    /// The latest update of each workspace's index.
    updates: Mutex<HashMap<PathBuf, update::Updates>>,
    /// Held while facts are sent to the team's database.
    exchanging: tokio::sync::Mutex<()>,
}

impl Knowledge {
    /// No file is opened until an index is used.
    pub fn new(folder: PathBuf, store: Store, converter: Converter) -> Arc<Self> {
        Arc::new(Self { folder, store, converter, updates: Mutex::default(), exchanging: Default::default() })
    }

    fn local_index(&self, name: &str) -> Sqlite {
        Sqlite::at(&self.folder, name)
    }
}

/// Names some bytes, in a form that SQL sorts quickly.
fn fingerprint(bytes: &[u8]) -> i64 {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().take(8).fold(0, |sum, byte| sum << 8 | i64::from(*byte))
}
