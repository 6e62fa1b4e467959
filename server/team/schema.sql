-- Format 1. Whichever daemon comes first runs it, in one transaction.
CREATE EXTENSION IF NOT EXISTS vector;
CREATE SCHEMA IF NOT EXISTS coderd;

CREATE TABLE coderd.format (version integer NOT NULL);
INSERT INTO coderd.format VALUES (1);

-- Only the holder appends to a log. While its lease lasts, only force takes the session from it.
CREATE TABLE coderd.sessions (
    id text PRIMARY KEY,
    project text NOT NULL,
    holder text NOT NULL,
    holder_name text NOT NULL,
    holder_user text NOT NULL DEFAULT current_user,
    leased_until timestamptz NOT NULL DEFAULT now(),
    head bigint NOT NULL DEFAULT 0,
    updated_at bigint NOT NULL DEFAULT 0,
    is_subagent boolean NOT NULL,
    summary text NOT NULL
);
CREATE INDEX ON coderd.sessions (updated_at);

CREATE TABLE coderd.events (
    session text REFERENCES coderd.sessions ON DELETE CASCADE,
    seq bigint,
    json text NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE coderd.blobs (
    session text REFERENCES coderd.sessions ON DELETE CASCADE,
    id text,
    bytes bytea NOT NULL,
    PRIMARY KEY (session, id)
);

-- A fact of a project is everyone's. Any other has no project, and is its author's.
CREATE TABLE coderd.facts (
    id text PRIMARY KEY,
    project text,
    author text NOT NULL DEFAULT current_user,
    json text NOT NULL
);

-- Each checkout has a shelf of its own, since its files differ. Vectors are shared, by the hash of their text.
CREATE TABLE coderd.files (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shelf text NOT NULL,
    source text NOT NULL,
    path text NOT NULL,
    stamp bigint NOT NULL,
    UNIQUE (shelf, source, path)
);

CREATE TABLE coderd.chunks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file bigint NOT NULL REFERENCES coderd.files ON DELETE CASCADE,
    hash bigint NOT NULL,
    first_line bigint NOT NULL,
    last_line bigint NOT NULL,
    title text NOT NULL,
    text text NOT NULL,
    words tsvector NOT NULL
);
CREATE INDEX ON coderd.chunks (file);
CREATE INDEX ON coderd.chunks (hash);
CREATE INDEX ON coderd.chunks USING gin (words);

CREATE TABLE coderd.vectors (
    hash bigint,
    model text,
    vector vector NOT NULL,
    PRIMARY KEY (hash, model)
);
