-- Sessions that have been deleted, and whose rows in other tables are still being erased.
CREATE TABLE deleted (key INTEGER PRIMARY KEY) STRICT;

-- What tells each workspace's folder from every other, whatever it is renamed to.
CREATE TABLE folders (path TEXT PRIMARY KEY, identity TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX folders_by_identity ON folders (identity);

-- From here on `sessions.updated_at` orders sessions by their activity. It is the time of the last event, unless the
-- clock has gone back since another session's.
