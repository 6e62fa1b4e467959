//! What calls changed in the workspace, and taking it back.

use crate::{BlobId, CallId};

open_enums! {
    /// What is at a path.
    pub enum FileKind {
        /// A regular file.
        File = "file",
        /// A symbolic link. Its contents are its target.
        Link = "link",
        /// A folder.
        Folder = "folder",
    }

    /// How sure it is that a call made a change.
    pub enum Attribution {
        /// A file tool made it.
        Exact = "exact",
        /// It happened while a command ran.
        Observed = "observed",
        /// It happened while another session or a background job was running too, or across a crash.
        Ambiguous = "ambiguous",
    }
}

records! {
    /// One state of a path.
    #[derive(Eq)]
    pub struct FileState {
        /// What it is.
        kind: FileKind,
        /// Its permission bits.
        mode: u32,
        /// The SHA-256 of its contents. For one that is not kept, a digest of its size and time.
        hash: String,
        /// Whether its contents are stored, so that it can be brought back.
        kept: bool,
    }

    /// A change to one path. A rename is a deletion and a creation with the same hash.
    pub struct Change {
        /// The absolute path.
        path: String,
    } optional {
        /// What was there. Absent if it was created.
        before: FileState,
        /// What is there now. Absent if it was deleted.
        after: FileState,
        /// `true` if it was moved here from a place that is not tracked. Undo leaves it, as the only copy.
        moved_in: bool,
    }

    /// A call changed the workspace. A long list takes several of these events.
    pub struct WorkspaceChanged {
        /// The call.
        call_id: CallId,
        /// How sure that is.
        attribution: Attribution,
        /// What changed.
        changes: Vec<Change>,
    } defaulted {
        /// Some ignored paths that it touched, and any folder that is not tracked at all.
        ignored: Vec<String>,
    } optional {
        /// For a command that ran beside another: when. Records whose spans overlap may hold the same change.
        span: Span,
    }

    /// A stretch of time, in microseconds since 1970.
    #[derive(Copy)]
    pub struct Span {
        /// Its start.
        from_us: u64,
        /// Its end.
        to_us: u64,
    }

    /// An undo or redo is about to write. It is finished or taken back, even after a crash.
    pub struct UndoStarted {
        /// What it will do to each path, or to the first five hundred.
        changes: Vec<Change>,
        /// All that it writes, and the changes that it reverses.
        plan: BlobId,
    } optional {
        /// For a redo, the `seq` of the `undo.started` that it reverses.
        redoes: u64,
    }

    /// An undo or redo is over.
    pub struct UndoFinished {
        /// Whether all of it was written. Otherwise none of it was.
        applied: bool,
    }

    /// The conversation went back. The events that it leaves out stay in the log.
    pub struct SessionRewound {
        /// The first `seq` that is no longer part of the conversation.
        from: u64,
    }
}
