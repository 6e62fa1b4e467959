//! Methods about the search index and memory.

use super::Setting;
use crate::Problem;
use crate::event::{Fact, MemoryScope};

open_enums! {
    /// What is being done to an index.
    #[derive(Default)]
    pub enum IndexStage {
        /// Nothing.
        #[default]
        Idle = "idle",
        /// Files that have changed are being looked for.
        Scanning = "scanning",
        /// Those are being read.
        Reading = "reading",
        /// New passages are being embedded.
        Embedding = "embedding",
    }
}

records! {
    /// Starts to bring a workspace's index up to date, and does not wait for that.
    pub struct UpdateIndex {
        /// Whose index.
        #[serde(flatten)]
        setting: Setting,
    } defaulted {
        /// Files and folders to search as documents from now on, by their absolute paths.
        add: Vec<String>,
        /// Documents to stop searching.
        remove: Vec<String>,
        /// Throw away what has been indexed first.
        rebuild: bool,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// Says how far an index has come.
    pub struct GetIndex {
        /// Whose index.
        #[serde(flatten)]
        setting: Setting,
    }

    /// An index, and its latest update.
    #[derive(Default)]
    pub struct IndexStatus {} defaulted {
        /// What is being done.
        stage: IndexStage,
        /// How many files or passages of that stage are done.
        done: u64,
        /// How many there are.
        total: u64,
        /// The files that the update read or dropped.
        changed: u64,
        /// The files in the index. Like the next two, it is counted only when nothing is being done.
        files: u64,
        /// Their passages.
        passages: u64,
        /// The passages that have an embedding.
        embedded: u64,
        /// The files and folders that were added as documents.
        documents: Vec<String>,
        /// The files that the update could not read, and limits that it met.
        warnings: Vec<Problem>,
    } optional {
        /// What stopped the update.
        error: Problem,
    }

    /// Searches a workspace's code and documents, after a brief wait for its index to be brought up to date.
    pub struct SearchIndex {
        /// Whose index.
        #[serde(flatten)]
        setting: Setting,
        /// Words, or a question.
        query: String,
    } defaulted {
        /// Use no embeddings.
        words_only: bool,
    } optional {
        /// Only what is under this absolute path.
        path: String,
        /// The most results: 10 unless given, and 100 at most.
        limit: u32,
    }

    /// A piece of a file.
    pub struct Passage {
        /// The file's absolute path.
        path: String,
        /// Its first line, from 1. In a PDF, lines are those of its text.
        first_line: u32,
        /// Its last line.
        last_line: u32,
        /// The definitions in it, its heading or its page.
        title: String,
        /// Its text, with secrets masked.
        text: String,
    }

    /// What a search found.
    pub struct Passages {
        /// The best first.
        passages: Vec<Passage>,
    } defaulted {
        /// Why there may be better ones.
        warnings: Vec<Problem>,
    }

    /// Lists the facts of the user, of a project and of every agent.
    pub struct ListFacts {
        /// Whose project.
        #[serde(flatten)]
        setting: Setting,
    } optional {
        /// Only those that fit this, the best first.
        query: String,
    }

    /// The facts.
    pub struct FactList {
        /// The latest first, unless there was a query.
        facts: Vec<Fact>,
    }

    /// Adds a fact, changes one, or accepts one that was proposed.
    pub struct SaveFact {
        /// Whose project.
        #[serde(flatten)]
        setting: Setting,
    } optional {
        /// The fact to change or accept.
        fact_id: String,
        /// Its text. A new fact needs one.
        text: String,
        /// Its scope. That of a new fact is the project unless given.
        scope: MemoryScope,
        /// The agent, for that scope.
        agent: String,
        /// Makes a retry safe.
        command_id: String,
    }

    /// Deletes a fact.
    pub struct DeleteFact {
        /// Whose project.
        #[serde(flatten)]
        setting: Setting,
        /// The fact.
        fact_id: String,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }
}
