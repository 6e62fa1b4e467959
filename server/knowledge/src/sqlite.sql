CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    path TEXT NOT NULL,
    stamp INTEGER NOT NULL,
    UNIQUE (source, path)
) STRICT;

CREATE TABLE chunks (
    id INTEGER PRIMARY KEY,
    file INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    title TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
-- With these two, ranking reads the text of none but the winners.
CREATE INDEX file_chunks ON chunks (file, hash);
CREATE INDEX chunk_files ON chunks (id, file);

-- The rowid is the chunk's id.
CREATE VIRTUAL TABLE words USING fts5 (
    path, title, text, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);

CREATE TABLE vectors (
    hash INTEGER NOT NULL,
    model TEXT NOT NULL,
    vector BLOB NOT NULL,
    UNIQUE (hash, model)
) STRICT;
