//! What sessions changed in a workspace, and taking it back.
//!
//! A file is kept before a call changes it, in one of two ways. An [`Interception`] is told of each file just before
//! it changes. An [`Observer`] compares the workspace with a snapshot afterwards, and serves where nothing tells.
//! Whatever can't be kept is reported as a [`Gap`] first, so that a person can be asked.
//!
//! Never writes over contents that it has not just seen, and never puts a credential in the store.
//! Every function here blocks, but those of [`History`].

mod areas;
mod changes;
mod databases;
mod drives;
mod effects;
mod git;
mod history;
mod hunk;
mod interception;
mod keeper;
mod merge;
mod observed;
mod originals;
mod patch;
mod picked;
mod plan;
mod reversal;
mod scope;
mod snapshot;
mod state;
mod tracker;
mod tree;
mod writers;

pub use changes::Changes;
pub use drives::check_drives;
pub use history::History;
pub use interception::{Interception, Interceptions};
pub use keeper::{Gap, Keeper};
pub use observed::Declared;
pub use originals::Owner;
pub use patch::patch;
pub use picked::Picked;
pub use plan::{Plan, Requested};
pub use reversal::Reversal;
pub use scope::{Claim, Scope, Sources, Trackers};
pub use tracker::{Observer, Scrutiny};
pub use tree::digest::OtherFile;

/// A result of the store, or of a file.
pub type Result<T> = coderd_store::Result<T>;
