//! Expiring old undo data, and erasing what nothing needs. It works in small steps, so that other sessions can store
//! theirs meanwhile, and so that it needs next to no free space.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension};

use super::{Contents, now_ms, snapshot_name};
use crate::{Result, shrink};

const UNUSED: &str = "NOT EXISTS (SELECT 1 FROM uses WHERE uses.hash = it.hash)";
const UNUSED_AS_CHUNK: &str = "NOT EXISTS (SELECT 1 FROM pieces WHERE chunk = it.hash)";
const RECOUNT_AFTER: Duration = Duration::from_millis(100);
/// How far the wall clock may run ahead of the steady one, as it does while the machine sleeps.
const CLOCK_SLACK_MS: i64 = 3_600_000;

/// The upkeep of one store.
pub struct Upkeep<'a>(pub(super) &'a Contents);

impl Upkeep<'_> {
    /// Erases what is past the limits on age, size and free space, the oldest first.
    pub fn expire(&self) -> Result<()> {
        if !self.0.database.path().exists() {
            return Ok(());
        }
        let max_age = i64::try_from(self.0.limits().max_age.as_millis()).unwrap_or(i64::MAX);
        // A clock that is put forward under a running daemon does not age anything.
        let now = now_ms().min(self.0.steady_ms() + CLOCK_SLACK_MS);
        let cutoff = now.saturating_sub(max_age);
        let mut has_expired = false;
        while let Some(at) = self.oldest()?
            && at < cutoff
        {
            self.forget("uses", "session, hash", "at = ?", &at)?;
            has_expired = true;
        }
        if has_expired {
            self.sweep()?;
        }
        // Nothing is waiting for room, so the latest turn is spared: it is the one that is likeliest to be undone.
        let latest: Option<i64> = self.0.database.read(|connection| {
            const SQL: &str = "SELECT at FROM uses WHERE session NOT LIKE ? || '%' ORDER BY at DESC LIMIT 1";
            Ok(connection.prepare_cached(SQL)?.query_row([snapshot_name("")], |row| row.get(0)).optional()?)
        })?;
        let spared = latest.filter(|at| self.0.live.lock().insert(*at));
        let made = self.make_room(0, 0).and_then(|_| self.make_room(0, 1));
        if let Some(at) = spared {
            self.0.live.lock().remove(&at);
        }
        made.map(drop)
    }

    /// Erases the oldest data until more fits, and says whether it does.
    pub(super) fn make_room(&self, bytes: u64, written: u64) -> Result<bool> {
        if self.0.would_fit(bytes, written, 0)? {
            return Ok(true);
        }
        // Nothing is given up for what could not fit anyway.
        if self.oldest()?.is_none() || !self.0.would_fit(bytes, written, self.erasable()?)? {
            return Ok(false);
        }
        let mut turns_at_once = 1;
        while self.oldest()?.is_some() {
            for _ in 0..turns_at_once {
                if let Some(at) = self.oldest()? {
                    self.forget("uses", "session, hash", "at = ?", &at)?;
                }
            }
            self.sweep()?;
            if self.0.would_fit(bytes, written, 0)? {
                return Ok(true);
            }
            // Each sweep reads all names, so thousands of small turns are not given one each.
            turns_at_once += 1;
        }
        Ok(false)
    }

    /// About how many bytes would be freed if all that may expire did.
    fn erasable(&self) -> Result<u64> {
        const SQL: &str = "WITH live AS (SELECT hash FROM uses WHERE at IN (SELECT value FROM json_each(?)))
            SELECT (SELECT total(length(bytes)) FROM contents WHERE hash IN live
                        OR hash IN (SELECT chunk FROM pieces WHERE hash IN live))
                 + (SELECT total(bytes) FROM held WHERE hash IN live)";
        // Each of thousands of files that do not fit may ask.
        let known = *self.0.live_bytes.lock();
        let live_bytes = match known {
            Some((counted, bytes)) if counted.elapsed() < RECOUNT_AFTER => bytes,
            _ => {
                let live = serde_json::to_string(&*self.0.live.lock())?;
                let count = |connection: &Connection| {
                    Ok(connection.query_row(SQL, [&live], |row| row.get::<_, f64>(0))?)
                };
                let bytes = self.0.database.read(count)? as u64;
                *self.0.live_bytes.lock() = Some((Instant::now(), bytes));
                bytes
            }
        };
        Ok(self.0.size()?.saturating_sub(live_bytes))
    }

    /// Forgets some sessions, and the snapshots of some folders, and erases what only they needed.
    pub fn release(&self, sessions: &[String], roots: &[String]) -> Result<()> {
        if !self.0.database.path().exists() {
            return Ok(());
        }
        for name in sessions.iter().cloned().chain(roots.iter().map(|root| snapshot_name(root))) {
            self.forget("uses", "session, hash", "session = ?", &name)?;
            self.forget("originals", "session, call, path", "session = ?", &name)?;
            self.forget("observers", "root, session, call", "session = ?", &name)?;
        }
        self.sweep()
    }

    /// Closes the database, which leaves it whole in its one file.
    pub fn close(&self) {
        self.0.database.close();
    }

    /// The time of the oldest data that may expire.
    fn oldest(&self) -> Result<Option<i64>> {
        let mut after = i64::MIN;
        loop {
            let next: Option<i64> = self.0.database.read(|connection| {
                let mut select = connection.prepare_cached("SELECT min(at) FROM uses WHERE at > ?")?;
                Ok(select.query_row([after], |row| row.get(0))?)
            })?;
            match next {
                Some(at) if self.0.live.lock().contains(&at) => after = at,
                next => return Ok(next),
            }
        }
    }

    /// Deletes the rows of a table that meet a condition.
    fn forget(&self, table: &str, key: &str, condition: &str, value: &dyn rusqlite::ToSql) -> Result<()> {
        let sql = format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {condition} LIMIT ?)"
        );
        let mut steps = shrink::Steps::default();
        loop {
            let limit = steps.size();
            let delete = |connection: &Connection| {
                Ok(connection.prepare_cached(&sql)?.execute((value, limit as i64))?)
            };
            if self.0.database.read(|connection| steps.run(connection, delete))? < limit {
                return Ok(());
            }
        }
    }

    /// Erases all that nothing needs any more, and gives the space back to the disk.
    fn sweep(&self) -> Result<()> {
        self.0.live_bytes.lock().take();
        // Files go first, since deleting those needs no room.
        self.erase_each(&format!("SELECT hash FROM held it WHERE {UNUSED}"), |connection, hash| {
            unhold_if_unused(self.0, connection, hash)
        })?;
        self.sweep_snapshots()?;
        self.forget("files", "root, path", "?", &true)?;
        // A list of pieces and the row that calls it whole go together.
        self.erase_each(
            &format!("SELECT DISTINCT hash FROM pieces it WHERE {UNUSED}"),
            |connection, hash| {
                for table in ["contents", "pieces"] {
                    let sql = format!("DELETE FROM {table} AS it WHERE hash = ? AND {UNUSED}");
                    connection.prepare_cached(&sql)?.execute([hash])?;
                }
                Ok(())
            },
        )?;
        let delete = format!("DELETE FROM contents AS it WHERE hash = ? AND {UNUSED} AND {UNUSED_AS_CHUNK}");
        self.erase_each(
            &format!("SELECT hash FROM contents it WHERE {UNUSED} AND {UNUSED_AS_CHUNK}"),
            |connection, hash| {
                connection.prepare_cached(&delete)?.execute([hash])?;
                Ok(())
            },
        )?;
        let mut steps = shrink::Steps::default();
        while self.0.database.read(|connection| steps.vacuum(connection))? {}
        Ok(())
    }

    fn sweep_snapshots(&self) -> Result<()> {
        let mut needed = HashSet::new();
        for root in self.names("SELECT DISTINCT root FROM listings")? {
            let is_used = self.0.database.read(|connection| {
                Ok(connection
                    .prepare_cached("SELECT 1 FROM uses WHERE session = ?")?
                    .exists([snapshot_name(&root)])?)
            })?;
            if !is_used {
                self.forget("listings", "rowid", "root = ?", &root)?;
                self.forget("observers", "root, session, call", "root = ?", &root)?;
            }
        }
        // The lock is held throughout, so that no snapshot can begin between the look and the deletion.
        self.0.database.read(|_| {
            for name in self.names("SELECT DISTINCT session FROM uses WHERE hash = ''")? {
                needed.extend(name.strip_prefix(&snapshot_name("")).map(|root| self.0.snapshot_folder(root)));
            }
            for folder in self.0.folder.join("snapshots").read_dir().into_iter().flatten().flatten() {
                if !needed.contains(&folder.path()) {
                    fs::remove_dir_all(folder.path())?;
                }
            }
            Ok(())
        })
    }

    fn names(&self, sql: &str) -> Result<Vec<String>> {
        self.0.database.read(|connection| {
            Ok(connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
    }

    /// `erase` must check again that nothing needs the contents, since a turn may have stored them since the query.
    fn erase_each(&self, query: &str, erase: impl Fn(&Connection, &str) -> Result<()>) -> Result<()> {
        let names = self.names(query)?;
        let mut remaining = &names[..];
        let mut steps = shrink::Steps::default();
        while !remaining.is_empty() {
            let (next, later) = remaining.split_at(steps.size().min(remaining.len()));
            let erase_next = |_: &Connection| {
                self.0.database.write(|connection| next.iter().try_for_each(|hash| erase(connection, hash)))
            };
            self.0.database.read(|connection| steps.run(connection, erase_next))?;
            remaining = later;
        }
        Ok(())
    }
}

pub(super) fn unhold_if_unused(contents: &Contents, connection: &Connection, hash: &str) -> Result<()> {
    let is_used = connection.prepare_cached("SELECT 1 FROM uses WHERE hash = ?")?.exists([hash])?;
    if is_used { Ok(()) } else { unhold(contents, connection, hash) }
}

pub(super) fn unhold(contents: &Contents, connection: &Connection, hash: &str) -> Result<()> {
    if let Some(held) = contents.held(hash) {
        fs::remove_file(held)?;
    }
    connection.prepare_cached("DELETE FROM held WHERE hash = ?")?.execute([hash])?;
    Ok(())
}
