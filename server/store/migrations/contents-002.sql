-- `files` is no longer written. It stays until the next clean-up, for a command that a crash cut off before the upgrade.

-- Large contents are cut into chunks, each of which is a row of `contents`. The whole has a row there with no bytes.
CREATE TABLE pieces (
    hash TEXT NOT NULL,
    nth INTEGER NOT NULL,
    chunk TEXT NOT NULL,
    PRIMARY KEY (hash, nth)
) STRICT, WITHOUT ROWID;
CREATE INDEX pieces_by_chunk ON pieces (chunk);

-- Contents that are a file of their own, outside this database. `bytes` is the room that only that file takes.
CREATE TABLE held (hash TEXT PRIMARY KEY, inode INTEGER NOT NULL, bytes INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX held_by_inode ON held (inode);

-- One row. `flushes` changes only so that there is something to commit.
CREATE TABLE totals (held_bytes INTEGER NOT NULL, flushes INTEGER NOT NULL) STRICT;
INSERT INTO totals VALUES (0, 0);
CREATE TRIGGER held_added AFTER INSERT ON held BEGIN UPDATE totals SET held_bytes = held_bytes + new.bytes; END;
CREATE TRIGGER held_removed AFTER DELETE ON held BEGIN UPDATE totals SET held_bytes = held_bytes - old.bytes; END;

-- `at` is the start of the latest turn that needed the contents, in milliseconds. A turn's contents expire together.
ALTER TABLE uses ADD at INTEGER NOT NULL DEFAULT 0;
UPDATE uses SET at = unixepoch() * 1000;
CREATE INDEX uses_by_hash ON uses (hash);
CREATE INDEX uses_by_time ON uses (at);

-- What else is known of the path, as JSON. A row without it is from before rows were erased once the log had them.
ALTER TABLE originals ADD note TEXT NOT NULL DEFAULT '';

-- Each folder of a workspace as it was last seen, deflated.
CREATE TABLE listings (
    root TEXT NOT NULL,
    folder TEXT NOT NULL,
    entries BLOB NOT NULL,
    UNIQUE (root, folder)
) STRICT;

-- The calls whose changes a workspace's listings are to show, if the daemon dies before they end.
CREATE TABLE observers (
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    call INTEGER NOT NULL,
    PRIMARY KEY (root, session, call)
) STRICT, WITHOUT ROWID;
