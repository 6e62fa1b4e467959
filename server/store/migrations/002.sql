-- Sessions that have been deleted, and whose rows in other tables are still being erased.
CREATE TABLE deleted (key INTEGER PRIMARY KEY) STRICT;

-- What tells the folder that a session last worked in from every other, whatever that is renamed to.
ALTER TABLE sessions ADD folder TEXT;
CREATE INDEX sessions_by_folder ON sessions (folder, workspace);

-- From here on `sessions.updated_at` orders sessions by their activity. It is the time of the last event, unless the
-- clock has gone back since another session's.
