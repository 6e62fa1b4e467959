//! The tools, one to a file, all behind one trait.
//!
//! A tool first plans: it checks its arguments and declares its accesses, changing nothing. It acts only
//! when the agent, having asked policy, runs that plan, and it reaches the session's files and commands only through
//! its [`Machine`]. The browser and the desktop are outside the session, and run on the daemon's machine once their own
//! accesses are allowed. Every failure tells the model how to do better.

mod aliases;
mod ask;
mod backend;
mod batch;
mod blocked;
mod browser;
mod call;
mod change;
mod context;
mod deferred;
mod desktop;
mod diagnostics;
mod edit;
mod fetch;
mod files;
mod git;
mod glob;
mod grep;
mod handoff;
mod history;
mod jobs;
mod listing;
mod lsp;
mod mcp;
mod memory;
mod notebook;
mod patch;
mod pin;
mod project;
mod python;
mod read;
mod registry;
mod remote;
mod sandbox;
mod saved;
mod schema;
mod search;
mod shell;
mod skill;
mod small;
mod sources;
mod symbols;
mod task;
mod todo;
mod toolbox;
mod traffic;
mod undo;
mod walk;
mod web_search;
mod worktree;
mod write;

pub use ask::answered;
pub use backend::Machine;
pub use call::{
    Action, Asking, BeforeChange, Failure, Handle, Outcome, Plan, Prepared, RequestAccess, Traits, unblock,
};
pub use context::Context;
pub use history::Recall;
pub use jobs::report_end;
pub use mcp::{Servers, content as mcp_content};
pub use patch::apply_patch;
pub use pin::MAX_PINS;
pub use registry::{
    catalogue, claude_names, concurrency, deferred_summary, edits_files, identify, is_tool, offered, prepare,
    runs_command, stands_in_for, traits_of,
};
pub use remote::{FLAG as FILES_FLAG, serve as serve_files};
pub use sandbox::{GuardedRepository, Sandbox};
pub use saved::saved_by_tools;
pub use shell::check::{CheckCommand, CheckOutput, CheckRun, plan_check};
pub use shell::confine::configure_git;
pub use shell::output::cut_off;
pub use shell::variables::{names_registry, withheld};
pub use small::offered_to_small;
pub use task::Task;
pub use toolbox::Toolbox;
pub use undo::Scope as UndoScope;
pub use walk::files;
pub use worktree::move_to_worktree;
