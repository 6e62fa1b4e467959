-- A cache of the fold over each log, written in the same transaction as the events.
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    status TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    head INTEGER NOT NULL,
    summary TEXT NOT NULL,
    parent TEXT
) STRICT;
CREATE INDEX sessions_by_time ON sessions (updated_at);
CREATE INDEX sessions_by_workspace ON sessions (workspace, updated_at);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_open ON sessions (key) WHERE status != 'idle';

-- Each event is kept as it goes on the wire, so that a replay parses nothing.
CREATE TABLE events (
    key INTEGER PRIMARY KEY,
    session INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (session, seq)
) STRICT;

CREATE TABLE blobs (
    session INTEGER NOT NULL,
    id TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (session, id)
) STRICT;

-- The first result of each `commandId`.
CREATE TABLE commands (
    id TEXT NOT NULL UNIQUE,
    fingerprint TEXT NOT NULL,
    result TEXT NOT NULL,
    session INTEGER,
    at INTEGER NOT NULL DEFAULT (unixepoch())
) STRICT;
CREATE INDEX commands_by_session ON commands (session);

-- What a person has agreed to for a whole workspace.
CREATE TABLE consents (
    workspace TEXT NOT NULL,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    at INTEGER NOT NULL DEFAULT (unixepoch()),
    UNIQUE (workspace, kind, value)
) STRICT;

-- The rowid is the event's key.
CREATE VIRTUAL TABLE search USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2');
INSERT INTO search (search, rank) VALUES ('secure-delete', 1);

-- One row for each request to a model. It outlasts its session, since the money was spent.
CREATE TABLE spending (
    at INTEGER NOT NULL,
    session TEXT NOT NULL,
    turn TEXT NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cost REAL
) STRICT;

-- What is remembered from one session to the next.
CREATE TABLE facts (
    id TEXT NOT NULL UNIQUE,
    scope TEXT NOT NULL,
    owner TEXT NOT NULL,
    at INTEGER NOT NULL,
    json TEXT NOT NULL
) STRICT;

-- Each session's latest checklist, which is a cache like `sessions`.
CREATE TABLE checklists (
    session INTEGER PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;
