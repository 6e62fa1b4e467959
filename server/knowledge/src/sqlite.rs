//! An index in a file: FTS5 for words, and sqlite-vec for meaning. Each operation has a connection of its own, so an
//! index that is not in use takes no memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Once;

use async_trait::async_trait;
use coderd_exec::unblock;
use coderd_protocol::api::Passage;
use coderd_protocol::{Problem, ProblemKind};
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior};
use serde_json::json;

use crate::fingerprint;
use crate::index_store::{IndexStore, IndexedFile, Range, gist};
use crate::words::words;

const SCHEMA: &str = include_str!("sqlite.sql");
/// Part of the file's name. Raise it when the schema, the cuts or the words change.
const FORMAT: u32 = 1;
const MAX_LOOSE_VECTORS: u32 = 50_000;
const OF_SOURCES: &str = "source IN (SELECT value FROM json_each(?1))";
const FULL_PATH: &str = "iif(path = '', source, source || '/' || path)";

pub(crate) struct Sqlite(PathBuf);

#[allow(unsafe_code)]
fn register_vectors() {
    static ONCE: Once = Once::new();
    type Entry = unsafe extern "C" fn(
        *mut rusqlite::ffi::sqlite3,
        *mut *mut std::ffi::c_char,
        *const rusqlite::ffi::sqlite3_api_routines,
    ) -> i32;
    // SAFETY: the crate declares the extension's entry point without its parameters, which are those of `Entry`.
    ONCE.call_once(|| unsafe {
        rusqlite::ffi::sqlite3_auto_extension(Some(std::mem::transmute::<*const (), Entry>(
            sqlite_vec::sqlite3_vec_init as *const (),
        )));
    });
}

fn rows<T>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_map(params, read)?.collect()
}

fn passage(row: &Row<'_>) -> rusqlite::Result<Passage> {
    let (path, first, last, title, text) = <(String, u32, u32, String, String)>::try_from(row)?;
    Ok(Passage::new(path, first, last, title, text))
}

fn blob(vector: &[f32]) -> Vec<u8> {
    vector.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn any_of(terms: &[String]) -> String {
    terms.iter().map(|term| format!("\"{term}\"")).collect::<Vec<_>>().join(" OR ")
}

/// The positions of the names and texts that have any of some terms, the best first. Blocks.
pub(crate) fn rank(items: &[(String, String)], terms: &[String]) -> rusqlite::Result<Vec<usize>> {
    let connection = Connection::open_in_memory()?;
    connection.execute_batch("CREATE VIRTUAL TABLE items USING fts5 (name, text, tokenize = 'porter unicode61 remove_diacritics 2'); BEGIN")?;
    for ((name, text), nth) in items.iter().zip(0u32..) {
        connection.prepare_cached("INSERT INTO items (rowid, name, text) VALUES (?, ?, ?)")?.execute((
            nth,
            words(name),
            words(text),
        ))?;
    }
    let sql = "SELECT rowid FROM items WHERE items MATCH ? ORDER BY bm25(items, 3, 1), rowid";
    rows(&connection, sql, [any_of(terms)], |row| Ok(row.get::<_, u32>(0)? as usize))
}

impl Sqlite {
    pub(crate) fn at(folder: &Path, name: &str) -> Self {
        Self(folder.join(format!("{name}-{FORMAT}.db")))
    }

    async fn with<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let path = self.0.clone();
        let done = unblock(move || -> coderd_store::Result<T> {
            register_vectors();
            coderd_exec::os::private_dir(&path.with_file_name(""))?;
            Ok(job(&mut coderd_store::cache(&path, SCHEMA)?)?)
        });
        done.await.map_err(|error| {
            let problem = ProblemKind::Storage.because(format!("the search index failed: {error}"));
            problem.advise("Check that the disk is not full. `coder index --rebuild` makes a new one.")
        })
    }

    /// The vectors that it has for some fingerprints. Only so many are kept, since no passage holds them.
    pub(crate) async fn loose_vectors(
        &self,
        model: &str,
        hashes: Vec<i64>,
    ) -> Result<Vec<Option<Vec<f32>>>, Problem> {
        let model = model.to_owned();
        self.with(move |connection| {
            connection.execute(
                "DELETE FROM vectors WHERE rowid < (SELECT max(rowid) FROM vectors) - ?",
                [MAX_LOOSE_VECTORS],
            )?;
            let mut select = connection.prepare("SELECT vector FROM vectors WHERE hash = ? AND model = ?")?;
            let numbers =
                |bytes: Vec<u8>| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
            hashes
                .iter()
                .map(|hash| select.query_row((hash, &model), |row| row.get(0).map(numbers)).optional())
                .collect()
        })
        .await
    }
}

#[async_trait]
impl IndexStore for Sqlite {
    async fn sources(&self) -> Result<Vec<String>, Problem> {
        // It goes from each source to the next by the index, where `DISTINCT` would read every file.
        let sql = "WITH RECURSIVE found (name) AS (
                SELECT min(source) FROM files
                UNION ALL SELECT (SELECT min(source) FROM files WHERE source > name) FROM found WHERE name NOT NULL
            ) SELECT name FROM found WHERE name NOT NULL";
        self.with(|connection| rows(connection, sql, [], |row| row.get(0))).await
    }

    async fn stamps(&self, source: &str) -> Result<HashMap<String, i64>, Problem> {
        let params = [source.to_owned()];
        let sql = "SELECT path, stamp FROM files WHERE source = ?";
        self.with(move |connection| {
            connection.prepare(sql)?.query_map(params, |row| row.try_into())?.collect()
        })
        .await
    }

    async fn file(&self, source: &str, files: Vec<IndexedFile>) -> Result<(), Problem> {
        let source = source.to_owned();
        self.with(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let run = |sql| transaction.prepare_cached(sql);
            // All deletes come before the inserts, since each delete makes FTS5 flush what it has buffered.
            for IndexedFile { path, .. } in &files {
                let old = run("SELECT id FROM files WHERE source = ? AND path = ?")?
                    .query_row((&source, path), |row| row.get::<_, i64>(0));
                if let Some(id) = old.optional()? {
                    run("DELETE FROM words WHERE rowid IN (SELECT id FROM chunks WHERE file = ?)")?
                        .execute([id])?;
                    run("DELETE FROM chunks WHERE file = ?")?.execute([id])?;
                    run("DELETE FROM files WHERE id = ?")?.execute([id])?;
                }
            }
            for IndexedFile { path, stamp, chunks } in files.iter().filter(|it| it.stamp.is_some()) {
                let file = run("INSERT INTO files (source, path, stamp) VALUES (?, ?, ?)")?
                    .insert((&source, path, stamp))?;
                let name =
                    words(if path.is_empty() { source.rsplit('/').next().unwrap_or_default() } else { path });
                for it in chunks {
                    let hash = fingerprint(gist(path, &it.title, &it.text).as_bytes());
                    let id = run(
                        "INSERT INTO chunks (file, hash, first, last, title, text) VALUES (?, ?, ?, ?, ?, ?)",
                    )?
                    .insert((file, hash, it.lines.0, it.lines.1, &it.title, &it.text))?;
                    run("INSERT INTO words (rowid, path, title, text) VALUES (?, ?, ?, ?)")?.execute((
                        id,
                        &name,
                        words(&it.title),
                        words(&it.text),
                    ))?;
                }
            }
            transaction.commit()
        })
        .await
    }

    async fn counts(&self, sources: &[String], model: &str) -> Result<[u64; 3], Problem> {
        let sql = format!(
            "SELECT count(DISTINCT file), count(*), count(vectors.hash) FROM files JOIN chunks ON file = files.id
             LEFT JOIN vectors ON vectors.hash = chunks.hash AND model = ?2 WHERE {OF_SOURCES}"
        );
        let params = (json!(sources).to_string(), model.to_owned());
        let counts: (u32, u32, u32) =
            self.with(move |connection| connection.query_row(&sql, params, |row| row.try_into())).await?;
        Ok(<[u32; 3]>::from(counts).map(u64::from))
    }

    async fn unembedded(
        &self,
        sources: &[String],
        model: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<(i64, String)>, Problem> {
        let sql = format!(
            "SELECT chunks.id, path, title, text FROM chunks CROSS JOIN files ON file = files.id WHERE {OF_SOURCES} AND chunks.id > ?3
             AND NOT EXISTS (SELECT 1 FROM vectors WHERE hash = chunks.hash AND model = ?2) ORDER BY chunks.id LIMIT ?4"
        );
        let params = (json!(sources).to_string(), model.to_owned(), after, limit);
        let read = |row: &Row<'_>| {
            <(i64, String, String, String)>::try_from(row)
                .map(|(id, path, title, text)| (id, gist(&path, &title, &text)))
        };
        self.with(move |connection| rows(connection, &sql, params, read)).await
    }

    async fn texts(
        &self,
        source: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<(i64, String, String)>, Problem> {
        let sql = "SELECT chunks.id, path, text FROM chunks CROSS JOIN files ON file = files.id
            WHERE source = ? AND chunks.id > ? ORDER BY chunks.id LIMIT ?";
        let params = (source.to_owned(), after, limit);
        self.with(move |connection| rows(connection, sql, params, |row| row.try_into())).await
    }

    async fn keep_vectors(&self, model: &str, vectors: Vec<(i64, Vec<f32>)>) -> Result<(), Problem> {
        let model = model.to_owned();
        self.with(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (hash, vector) in vectors {
                transaction.prepare_cached("REPLACE INTO vectors VALUES (?, ?, ?)")?.execute((
                    hash,
                    &model,
                    blob(&vector),
                ))?;
            }
            transaction.commit()
        })
        .await
    }

    async fn tidy(&self) -> Result<(), Problem> {
        self.with(|connection| {
            connection.execute_batch("DELETE FROM vectors WHERE hash NOT IN (SELECT hash FROM chunks)")
        })
        .await
    }

    async fn scrub(&self) -> Result<(), Problem> {
        let sql = "INSERT INTO words (words) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
        self.with(|connection| connection.execute_batch(sql)).await
    }

    async fn clear(&self) -> Result<(), Problem> {
        let paths = ["db", "db-wal", "db-shm"].map(|extension| self.0.with_extension(extension));
        unblock(move || {
            for path in paths {
                let _ = std::fs::remove_file(path);
            }
        })
        .await;
        Ok(())
    }

    /// The hits are sorted first, so that only the best are looked up. SQLite keeps a subquery's order only if that has a limit.
    async fn by_words(&self, terms: &[String], range: Range) -> Result<Vec<Passage>, Problem> {
        let sql = format!(
            "SELECT {FULL_PATH}, first, last, title, text FROM (
                 SELECT chunks.id AS best, score
                 FROM (SELECT rowid AS hit, bm25(words, 2, 3, 1) AS score FROM words WHERE words MATCH ?4 ORDER BY score LIMIT -1)
                 CROSS JOIN chunks INDEXED BY chunk_files ON chunks.id = hit CROSS JOIN files ON files.id = file
                 WHERE {OF_SOURCES} AND instr({FULL_PATH} || '/', ?2) = 1 LIMIT ?3
             ) JOIN chunks ON chunks.id = best JOIN files ON files.id = file ORDER BY score, 1, first"
        );
        let params = (json!(range.sources).to_string(), range.prefix, range.limit, any_of(terms));
        self.with(move |connection| rows(connection, &sql, params, passage)).await
    }

    async fn by_meaning(&self, model: &str, vector: Vec<f32>, range: Range) -> Result<Vec<Passage>, Problem> {
        let sql = format!(
            "SELECT {FULL_PATH}, first, last, title, text FROM (
                 SELECT chunks.id AS best, vec_distance_cosine(vector, ?5) AS score
                 FROM files CROSS JOIN chunks ON file = files.id CROSS JOIN vectors ON vectors.hash = chunks.hash AND model = ?4
                 WHERE {OF_SOURCES} AND instr({FULL_PATH} || '/', ?2) = 1 ORDER BY score NULLS LAST LIMIT ?3
             ) JOIN chunks ON chunks.id = best JOIN files ON files.id = file ORDER BY score NULLS LAST, 1, first"
        );
        let params =
            (json!(range.sources).to_string(), range.prefix, range.limit, model.to_owned(), blob(&vector));
        self.with(move |connection| rows(connection, &sql, params, passage)).await
    }
}
