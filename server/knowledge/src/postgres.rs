//! An index in the team's database: `tsvector` for words, and pgvector for meaning.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use coderd_protocol::Problem;
use coderd_protocol::api::Passage;
use coderd_team::{Database, Parameter, Row};

use crate::fingerprint;
use crate::index_store::{IndexStore, IndexedFile, Range, gist};
use crate::words::words;

/// The passages of shelf `$1` from the sources `$2`.
const OURS: &str = "coderd.files JOIN coderd.chunks ON file = files.id AND shelf = $1 AND source = ANY($2)";
const FULL_PATH: &str = "CASE path WHEN '' THEN source ELSE source || '/' || path END";

pub(crate) struct Postgres {
    pub(crate) database: Arc<Database>,
    /// Names this machine's checkout.
    pub(crate) index_store: String,
}

impl Postgres {
    /// `$1` is the shelf.
    async fn rows(&self, sql: &str, more: &[Parameter<'_>]) -> Result<Vec<Row>, Problem> {
        let parameters = [&[&self.index_store as Parameter<'_>], more].concat();
        self.database.with(async |client| client.query(sql, &parameters).await).await
    }

    /// `scores` gives the `id` and `score` of passages, and `$5` and on are its own.
    async fn best(
        &self,
        scores: &str,
        range: Range,
        more: &[Parameter<'_>],
    ) -> Result<Vec<Passage>, Problem> {
        let sql = format!(
            "SELECT {FULL_PATH}, first_line, last_line, title, text FROM ({scores}) AS scores JOIN coderd.chunks USING (id)
             JOIN coderd.files ON files.id = file WHERE starts_with({FULL_PATH} || '/', $3) ORDER BY score DESC, 1, 2 LIMIT $4"
        );
        let limit = i64::from(range.limit);
        let rows = self
            .rows(&sql, &[&[&range.sources as Parameter<'_>, &range.prefix, &limit], more].concat())
            .await?;
        let passage = |row: &Row| {
            let text = |nth| row.get::<usize, String>(nth);
            let line = |nth| row.get::<usize, i64>(nth) as u32;
            Passage::new(text(0), line(1), line(2), text(3), text(4))
        };
        Ok(rows.iter().map(passage).collect())
    }
}

#[async_trait]
impl IndexStore for Postgres {
    async fn sources(&self) -> Result<Vec<String>, Problem> {
        Ok(self
            .rows("SELECT DISTINCT source FROM coderd.files WHERE shelf = $1", &[])
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    async fn stamps(&self, source: &str) -> Result<HashMap<String, i64>, Problem> {
        let sql = "SELECT path, stamp FROM coderd.files WHERE shelf = $1 AND source = $2";
        let rows = self.rows(sql, &[&source]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    async fn file(&self, source: &str, files: Vec<IndexedFile>) -> Result<(), Problem> {
        const INSERT: &str = "WITH new AS (
                INSERT INTO coderd.files (shelf, source, path, stamp) SELECT $1, $2, * FROM unnest($3::text[], $4::bigint[]) AS it (path, stamp)
                WHERE stamp IS NOT NULL RETURNING id, path)
            INSERT INTO coderd.chunks (file, hash, first_line, last_line, title, text, words)
            SELECT id, hash, first_line, last_line, title, text, setweight(to_tsvector('english', heading), 'B') || to_tsvector('english', body)
            FROM json_to_recordset($5::text::json)
                AS it (path text, hash bigint, first_line bigint, last_line bigint, title text, text text, heading text, body text)
            JOIN new USING (path)";
        let (paths, stamps): (Vec<_>, Vec<_>) = files.iter().map(|it| (it.path.as_str(), it.stamp)).unzip();
        let chunks = files.iter().flat_map(|file| file.chunks.iter().map(move |it| (&file.path, it))).map(|(path, it)| {
            let [title, text] = [&it.title, &it.text].map(|it| it.replace('\0', " "));
            let name = if path.is_empty() { source.rsplit('/').next().unwrap_or_default() } else { path };
            serde_json::json!({
                "path": path, "hash": fingerprint(gist(path, &title, &text).as_bytes()), "first_line": it.lines.0, "last_line": it.lines.1,
                "heading": words(&format!("{name} {title}")), "body": words(&text), "title": title, "text": text,
            })
        });
        let chunks = chunks.collect::<serde_json::Value>().to_string();
        let index_store = &self.index_store;
        let replace = async |client: &mut coderd_team::Client| {
            let transaction = client.transaction().await?;
            let delete = "DELETE FROM coderd.files WHERE shelf = $1 AND source = $2 AND path = ANY($3)";
            transaction.execute(delete, &[index_store, &source, &paths]).await?;
            transaction.execute(INSERT, &[index_store, &source, &paths, &stamps, &chunks]).await?;
            transaction.commit().await
        };
        self.database.with(replace).await
    }

    async fn counts(&self, sources: &[String], model: &str) -> Result<[u64; 3], Problem> {
        let sql = format!(
            "SELECT count(DISTINCT file), count(*), count(vectors.hash) FROM {OURS} LEFT JOIN coderd.vectors ON vectors.hash = chunks.hash AND model = $3"
        );
        let rows = self.rows(&sql, &[&sources, &model]).await?;
        Ok([0, 1, 2].map(|nth| rows.first().map_or(0, |row| row.get::<usize, i64>(nth) as u64)))
    }

    async fn unembedded(
        &self,
        sources: &[String],
        model: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<(i64, String)>, Problem> {
        let sql = format!(
            "SELECT chunks.id, path, title, text FROM {OURS} WHERE chunks.id > $4
             AND NOT EXISTS (SELECT FROM coderd.vectors WHERE hash = chunks.hash AND model = $3) ORDER BY chunks.id LIMIT $5"
        );
        let rows = self.rows(&sql, &[&sources, &model, &after, &i64::from(limit)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), gist(row.get(1), row.get(2), row.get(3)))).collect())
    }

    async fn texts(
        &self,
        source: &str,
        after: i64,
        limit: u32,
    ) -> Result<Vec<(i64, String, String)>, Problem> {
        let sql = format!(
            "SELECT chunks.id, path, text FROM {OURS} WHERE chunks.id > $3 ORDER BY chunks.id LIMIT $4"
        );
        let rows = self.rows(&sql, &[&vec![source], &after, &i64::from(limit)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1), row.get(2))).collect())
    }

    async fn keep_vectors(&self, model: &str, vectors: Vec<(i64, Vec<f32>)>) -> Result<(), Problem> {
        let sql = "INSERT INTO coderd.vectors SELECT hash, $1, text::vector FROM unnest($2::bigint[], $3::text[]) AS it (hash, text)
                   ORDER BY hash ON CONFLICT DO NOTHING";
        let (hashes, texts): (Vec<_>, Vec<_>) =
            vectors.iter().map(|(hash, vector)| (*hash, format!("{vector:?}"))).unzip();
        self.database
            .with(async |client| client.execute(sql, &[&model, &hashes, &texts]).await.map(drop))
            .await
    }

    async fn tidy(&self) -> Result<(), Problem> {
        let sql = "DELETE FROM coderd.vectors WHERE NOT EXISTS (SELECT FROM coderd.chunks WHERE hash = vectors.hash)";
        self.database.with(async |client| client.batch_execute(sql).await).await
    }

    async fn scrub(&self) -> Result<(), Problem> {
        self.database.with(async |client| client.batch_execute("VACUUM coderd.chunks").await).await
    }

    async fn clear(&self) -> Result<(), Problem> {
        self.rows("DELETE FROM coderd.files WHERE shelf = $1", &[]).await?;
        self.tidy().await
    }

    /// `ts_rank` knows nothing of how rare a word is, so each term is weighted by that.
    async fn by_words(&self, terms: &[String], range: Range) -> Result<Vec<Passage>, Problem> {
        let scores = format!(
            "SELECT id, sum(rank * ln(1 + (SELECT count(*) FROM {OURS})::float / having_it)) AS score FROM (
                 SELECT chunks.id, sqrt(ts_rank(words, query, 1)) AS rank, count(*) OVER (PARTITION BY term) AS having_it
                 FROM unnest($5::text[]) AS term, plainto_tsquery('english', term) AS query, {OURS} WHERE words @@ query
             ) AS hits GROUP BY id"
        );
        self.best(&scores, range, &[&terms]).await
    }

    async fn by_meaning(&self, model: &str, vector: Vec<f32>, range: Range) -> Result<Vec<Passage>, Problem> {
        let scores = format!(
            "SELECT chunks.id, -(vector <=> $6::real[]::vector) AS score FROM {OURS}
             JOIN coderd.vectors ON vectors.hash = chunks.hash AND model = $5 AND vector_norm(vector) > 0"
        );
        self.best(&scores, range, &[&model, &vector]).await
    }
}
