//! Contents as rows: deflated, and cut where their bytes say so, so that two versions of a file share most of their chunks.

use std::io::{self, Read, Write};

use fastcdc::v2020::StreamCDC;
use flate2::Compression;
use rusqlite::{Connection, OptionalExtension};

use crate::{Result, digest};

const MIN_CHUNK_BYTES: usize = 16 << 10;
const USUAL_CHUNK_BYTES: usize = 64 << 10;
/// Contents no larger than this are one row.
pub(super) const MAX_CHUNK_BYTES: usize = 256 << 10;

pub(super) fn cut(input: impl Read) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    StreamCDC::new(input, MIN_CHUNK_BYTES, USUAL_CHUNK_BYTES, MAX_CHUNK_BYTES).map(|chunk| Ok(chunk?.data))
}

pub(super) fn exists(connection: &Connection, hash: &str) -> Result<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM contents WHERE hash = ?")?.exists([hash])?)
}

/// Stores bytes as one row, unless there is one of that name.
pub(super) fn insert(connection: &Connection, hash: &str, bytes: &[u8]) -> Result<()> {
    if exists(connection, hash)? {
        return Ok(());
    }
    connection.prepare_cached("INSERT INTO contents VALUES (?, ?)")?.execute((hash, deflate(bytes)?))?;
    Ok(())
}

pub(super) fn insert_piece(connection: &Connection, hash: &str, nth: usize, chunk: &[u8]) -> Result<()> {
    let name = digest(chunk);
    insert(connection, &name, chunk)?;
    connection.prepare_cached("REPLACE INTO pieces VALUES (?, ?, ?)")?.execute((hash, nth as i64, name))?;
    Ok(())
}

/// Marks contents as whole, once they have all of their pieces.
pub(super) fn finish(connection: &Connection, hash: &str, count: usize) -> Result<()> {
    connection
        .prepare_cached("DELETE FROM pieces WHERE hash = ? AND nth >= ?")?
        .execute((hash, count as i64))?;
    connection.prepare_cached("INSERT OR IGNORE INTO contents VALUES (?, x'')")?.execute([hash])?;
    Ok(())
}

/// A row's bytes as they are stored. They are empty for contents that are in pieces.
pub(super) fn row(connection: &Connection, hash: &str) -> Result<Option<Vec<u8>>> {
    let mut select = connection.prepare_cached("SELECT bytes FROM contents WHERE hash = ?")?;
    Ok(select.query_row([hash], |row| row.get(0)).optional()?)
}

pub(super) fn pieces(connection: &Connection, hash: &str) -> Result<Vec<String>> {
    let mut select = connection.prepare_cached("SELECT chunk FROM pieces WHERE hash = ? ORDER BY nth")?;
    Ok(select.query_map([hash], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn deflate(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(bytes)?;
    deflater.finish()
}

/// Writes a row's contents out, and says whether they are what its name says.
pub(super) fn inflate(hash: &str, deflated: &[u8], output: &mut dyn Write) -> Result<bool> {
    let mut bytes = Vec::new();
    let is_whole = flate2::bufread::DeflateDecoder::new(deflated).read_to_end(&mut bytes).is_ok()
        && digest(&bytes) == hash;
    if is_whole {
        output.write_all(&bytes)?;
    }
    Ok(is_whole)
}
