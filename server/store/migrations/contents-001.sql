-- Each version of a file, once, deflated.
CREATE TABLE contents (hash TEXT NOT NULL UNIQUE, bytes BLOB NOT NULL) STRICT;

-- Each tracked folder as it was last seen: the baseline for a command, and a cache by `stamp`.
CREATE TABLE files (
    root TEXT NOT NULL,
    path TEXT NOT NULL,
    hash TEXT NOT NULL,
    state TEXT NOT NULL,
    stamp INTEGER NOT NULL,
    PRIMARY KEY (root, path)
) STRICT, WITHOUT ROWID;

-- The contents that each session's log refers to.
CREATE TABLE uses (session TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (session, hash)) STRICT, WITHOUT ROWID;

-- What a session's latest call found at each path that it changed, until the log has it.
CREATE TABLE originals (
    session TEXT NOT NULL,
    call INTEGER NOT NULL,
    path TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (session, call, path)
) STRICT, WITHOUT ROWID;
