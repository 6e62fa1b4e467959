//! The contents of files, for undo. They have a database of their own, so that copying a large workspace
//! never holds up the log. Every function here blocks.

use std::io::{Read, Write};
use std::path::PathBuf;

use coderd_protocol::event::FileState;
use flate2::Compression;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use crate::{Result, open};

const MIGRATIONS: &[&str] = &[include_str!("../migrations/contents-001.sql")];

/// A handle to the database, which is opened when it is first needed.
pub struct Contents {
    path: PathBuf,
    connection: Mutex<Option<Connection>>,
}

/// A file's state, and a number that changes whenever the file may have.
type Stamped = (FileState, i64);

/// One transaction's worth.
#[derive(Default)]
pub struct Deposit {
    contents: Vec<(String, Vec<u8>)>,
    /// A tracked folder, a path under it, and what is there unless it has gone.
    pub files: Vec<(String, String, Option<Stamped>)>,
    /// A session, and a hash that it needs.
    pub uses: Vec<(String, String)>,
    /// A session, its call, a path, and what was there before the call. The first for each path stands.
    pub originals: Vec<(String, u64, String, Option<FileState>)>,
    /// Whether a power cut may lose it, since more will follow before anything rests on it.
    pub is_partial: bool,
}

impl Deposit {
    /// Adds some contents.
    pub fn add(&mut self, hash: &str, bytes: &[u8]) {
        let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), Compression::fast());
        self.contents.extend(
            deflater.write_all(bytes).and_then(|()| deflater.finish()).map(|bytes| (hash.to_owned(), bytes)),
        );
    }

    /// Whether it is large enough to be written.
    pub fn is_full(&self) -> bool {
        self.files.len() >= 1000
            || self.contents.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > 4 << 20
    }
}

impl Contents {
    /// The database at a path.
    pub fn at(path: PathBuf) -> Self {
        Self { path, connection: Mutex::default() }
    }

    fn with<T>(&self, job: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut slot = self.connection.lock();
        match &mut *slot {
            Some(connection) => job(connection),
            None => job(slot.insert(open::for_writing(&self.path, MIGRATIONS)?)),
        }
    }

    /// Writes all of a deposit, or none.
    pub fn store(&self, deposit: Deposit) -> Result<()> {
        let Deposit { contents, files, uses, originals, is_partial } = deposit;
        if contents.is_empty() && files.is_empty() && uses.is_empty() && originals.is_empty() {
            return Ok(());
        }
        self.with(|connection| {
            connection.execute_batch(if is_partial {
                "PRAGMA synchronous = NORMAL"
            } else {
                "PRAGMA synchronous = FULL"
            })?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let prepared = |sql| transaction.prepare_cached(sql);
            for row in contents {
                prepared("INSERT OR IGNORE INTO contents VALUES (?, ?)")?.execute(row)?;
            }
            for (root, path, seen) in files {
                match seen {
                    Some((state, stamp)) => prepared("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)")?
                        .execute((root, path, &state.hash, serde_json::to_string(&state)?, stamp))?,
                    None => {
                        prepared("DELETE FROM files WHERE root = ? AND path = ?")?.execute((root, path))?
                    }
                };
            }
            for row in uses {
                prepared("INSERT OR IGNORE INTO uses VALUES (?, ?)")?.execute(row)?;
            }
            for (session, call, path, state) in originals {
                prepared("DELETE FROM originals WHERE session = ? AND call < ?")?
                    .execute((&session, call as i64))?;
                prepared("INSERT OR IGNORE INTO originals VALUES (?, ?, ?, ?)")?.execute((
                    session,
                    call as i64,
                    path,
                    serde_json::to_string(&state)?,
                ))?;
            }
            Ok(transaction.commit()?)
        })
    }

    /// The contents with a hash.
    pub fn get(&self, hash: &str) -> Result<Option<Vec<u8>>> {
        let select = |connection: &mut Connection| {
            Ok(connection
                .prepare_cached("SELECT bytes FROM contents WHERE hash = ?")?
                .query_row([hash], |row| row.get::<_, Vec<u8>>(0))
                .optional()?)
        };
        let (Some(deflated), mut bytes) = (self.with(select)?, Vec::new()) else { return Ok(None) };
        flate2::read::DeflateDecoder::new(&deflated[..]).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| crate::digest(bytes) == hash))
    }

    /// A tracked folder as it was last seen.
    pub fn files(&self, root: &str, mut each: impl FnMut(String, FileState, i64)) -> Result<()> {
        self.with(|connection| {
            let mut select = connection.prepare("SELECT path, state, stamp FROM files WHERE root = ?")?;
            let mut rows = select.query([root])?;
            while let Some(row) = rows.next()? {
                each(row.get(0)?, serde_json::from_str(&row.get::<_, String>(1)?)?, row.get(2)?);
            }
            Ok(())
        })
    }

    /// What a call found at the paths that it is known to have changed.
    pub fn originals(&self, session: &str, call: u64) -> Result<Vec<(String, Option<FileState>)>> {
        self.with(|connection| {
            let mut select =
                connection.prepare("SELECT path, state FROM originals WHERE session = ? AND call = ?")?;
            let rows = select
                .query_map((session, call as i64), |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
            rows.map(|row| {
                row.map_err(Into::into).and_then(|(path, state)| Ok((path, serde_json::from_str(&state)?)))
            })
            .collect()
        })
    }

    /// Forgets some sessions, and the baselines of some folders, and erases what only they needed.
    pub fn release(&self, sessions: &[String], roots: &[String]) -> Result<()> {
        if !self.path.exists() {
            return Ok(());
        }
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for session in sessions {
                transaction.execute("DELETE FROM uses WHERE session = ?", [session])?;
                transaction.execute("DELETE FROM originals WHERE session = ?", [session])?;
            }
            roots.iter().try_for_each(|root| transaction.execute("DELETE FROM files WHERE root = ?", [root]).map(drop))?;
            transaction.execute("DELETE FROM contents WHERE hash NOT IN (SELECT hash FROM uses UNION ALL SELECT hash FROM files)", [])?;
            transaction.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            transaction.commit()?;
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            Ok(())
        })
    }
}
