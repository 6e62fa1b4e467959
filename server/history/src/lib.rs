//! What sessions changed in a workspace, and taking it back.
//!
//! Never reads or writes git's index, stash or refs, and never writes over contents that it has not just
//! seen. Every function here blocks, but those of [`History`].

mod capture;
mod history;
mod ignores;
mod patch;
mod reversal;
mod tracker;
mod tree;

pub use capture::{Owner, capture_for};
pub use history::{History, Picked};
pub use patch::patch;
pub use reversal::{Plan, Reversal};
pub use tracker::{Observation, Tracker, Window, Windows};

/// A result of the store, or of a file.
pub type Result<T> = coderd_store::Result<T>;
