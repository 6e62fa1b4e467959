//! The first result of each `commandId`, which makes a retried request safe.

use rusqlite::{Connection, OptionalExtension};

use crate::{Result, Store};

const KEPT_SECS: i64 = 30 * 24 * 3600;

/// A request that has been carried out.
#[derive(Clone, Debug, PartialEq)]
pub struct Receipt {
    /// Its `commandId`.
    pub id: String,
    /// A digest of its method and params.
    pub fingerprint: String,
    /// Its result, as JSON.
    pub result: String,
}

impl Store {
    /// The receipt of an earlier request with this `commandId`.
    pub async fn receipt(&self, id: String) -> Result<Option<Receipt>> {
        let job = move |connection: &mut Connection| {
            let mut select =
                connection.prepare_cached("SELECT id, fingerprint, result FROM commands WHERE id = ?")?;
            let receipt = select.query_row([id], |row| {
                Ok(Receipt { id: row.get(0)?, fingerprint: row.get(1)?, result: row.get(2)? })
            });
            Ok(receipt.optional()?)
        };
        self.reader.run(job).await
    }

    /// Keeps the receipt of a request that committed no event.
    pub async fn keep_receipt(&self, receipt: Receipt) -> Result<()> {
        self.writer.run(move |connection| insert(connection, &receipt, None)).await
    }
}

/// Adds a receipt, and drops up to two expired ones, so that the table needs no sweep.
pub(crate) fn insert(connection: &Connection, receipt: &Receipt, session: Option<i64>) -> Result<()> {
    connection
        .prepare_cached(
            "INSERT OR IGNORE INTO commands (id, fingerprint, result, session) VALUES (?, ?, ?, ?)",
        )?
        .execute((&receipt.id, &receipt.fingerprint, &receipt.result, session))?;
    connection
        .prepare_cached(
            "DELETE FROM commands
             WHERE rowid IN (SELECT rowid FROM commands ORDER BY rowid LIMIT 2) AND at < unixepoch() - ?",
        )?
        .execute([KEPT_SECS])?;
    Ok(())
}
