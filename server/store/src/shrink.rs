//! Deleting from a database in steps that are short, so that other writes come between, and small, so that a full disk
//! has room for their journal.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::Result;

const STEP_TIME: Duration = Duration::from_millis(20);
const FIRST_SIZE: usize = 8;
const MAX_SIZE: usize = 4096;
/// With less free space than this, steps stay small and the journal is emptied after each.
const TIGHT_BYTES: u64 = 64 << 20;

/// Chooses how many rows or pages each step takes.
#[derive(Clone, Copy)]
pub(crate) struct Steps {
    size: usize,
}

impl Default for Steps {
    fn default() -> Self {
        Self { size: FIRST_SIZE }
    }
}

impl Steps {
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Runs one step, and sizes the next by how long this one took.
    pub(crate) fn run<T>(
        &mut self,
        connection: &Connection,
        step: impl Fn(&Connection) -> Result<T>,
    ) -> Result<T> {
        let is_tight = connection
            .path()
            .is_some_and(|path| fs4::available_space(path).is_ok_and(|free| free < TIGHT_BYTES));
        if is_tight {
            empty_journal(connection);
        }
        let start = Instant::now();
        let value = step(connection)?;
        self.size = match start.elapsed() {
            _ if is_tight => FIRST_SIZE,
            took if took < STEP_TIME => (self.size * 2).min(MAX_SIZE),
            _ => (self.size / 2).max(1),
        };
        Ok(value)
    }

    /// Cuts some free pages off the file, and says whether there are more.
    pub(crate) fn vacuum(&mut self, connection: &Connection) -> Result<bool> {
        let free_pages = || connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0));
        let before = free_pages()?;
        let pages = self.size as i64 * 4;
        self.run(connection, |connection| {
            Ok(connection.pragma(None, "incremental_vacuum", pages, |_| Ok(()))?)
        })?;
        let after = free_pages()?;
        let has_more = after > 0 && after < before;
        if !has_more {
            // The journal still has what was deleted.
            empty_journal(connection);
        }
        Ok(has_more)
    }
}

/// Moves the journal into the file. A reader or an open transaction may prevent that, which is no failure.
pub(crate) fn empty_journal(connection: &Connection) {
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
}
