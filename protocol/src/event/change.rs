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
        /// A command's own processes made it.
        Observed = "observed",
        /// It happened while the call ran, or across a crash, and anyone may have made it.
        Ambiguous = "ambiguous",
    }

    /// How the files that a command changes are kept.
    pub enum Keeping {
        /// The command is stopped before each change, and that file is kept.
        Intercepted = "intercepted",
        /// The workspace is compared with a snapshot afterwards.
        Snapshot = "snapshot",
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
        /// Names its contents. It is their SHA-256, but for an ignored file, one of git's or one over 32 MiB: then it
        /// starts with `stat-`, and is made of the file's size and times.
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
        /// `true` if git ignores it.
        ignored: bool,
        /// For one of git's own files, the repository's git folder.
        git_dir: String,
        /// When it was seen, in microseconds since 1970, if changes may have been logged out of order.
        at_us: u64,
        /// If someone else wrote the file while the call did: when `before` was taken, in microseconds since 1970.
        shared_since_us: u64,
        /// The drive that holds it, if that is mounted inside the workspace.
        drive: Drive,
    }

    /// A drive, a folder or a file that is mounted.
    pub struct Drive {
        /// Where it is mounted.
        path: String,
        /// Tells it from another that is mounted there at another time.
        id: String,
    }

    /// A change to one of git's refs. Each entry of the stash counts as a ref that is named `refs/stash`.
    pub struct RefChange {
        /// The repository's git folder.
        git_dir: String,
        /// The ref's full name, or `HEAD`.
        name: String,
        /// Whether it only added to history. Undo leaves such a change.
        is_forward: bool,
    } optional {
        /// An object's id, or `ref: ` and another ref's name. Absent if it was created.
        before: String,
        /// The same. Absent if it was deleted.
        after: String,
        /// For an entry of the stash.
        stash: StashEntry,
        /// Names a stored pack of the objects that only `before` led to, in case git deletes them.
        pack: String,
    }

    /// What the stash says of an entry.
    pub struct StashEntry {
        /// Its description.
        message: String,
        /// How many entries were older.
        position: u32,
    }

    /// Something outside the patch that a turn destroyed: an ignored file, a repository's files, or one of git's refs.
    pub struct Destroyed {
        /// Its path from the workspace.
        path: String,
        /// Whether it is gone, rather than overwritten.
        is_deleted: bool,
    }

    /// A call changed the workspace. A long list takes several of these events.
    pub struct WorkspaceChanged {
        /// The call.
        call_id: CallId,
        /// How sure that is.
        attribution: Attribution,
        /// The changes that are part of the patch.
        changes: Vec<Change>,
    } defaulted {
        /// Some places that it changed where nothing is kept, such as a folder that a tool rebuilds.
        ignored: Vec<String>,
    } optional {
        /// For changes that a snapshot found: when the call ran. Records whose spans overlap may hold the same change.
        span: Span,
        /// The changes that are not part of the patch: those to ignored files, and to git's own.
        other_changes: Vec<Change>,
        /// The changes to git's refs.
        refs: Vec<RefChange>,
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
        /// What it will do to each path of the patch, or to the first five hundred.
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
    } optional {
        /// Present if a crash cut it short and its workspace had gone afterwards. Part of it may have been written. It is
        /// begun again when the session follows its workspace.
        stranded: bool,
    }

    /// The conversation went back. The events that it leaves out stay in the log.
    pub struct SessionRewound {
        /// The first `seq` that is no longer part of the conversation.
        from: u64,
    }
}

impl WorkspaceChanged {
    /// The changes that are part of the patch, and then the others.
    pub fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(self.other_changes.iter().flatten())
    }
}

impl Change {
    /// Whether the file is part of the patch: it is neither ignored nor one of git's own.
    pub fn is_source(&self) -> bool {
        self.ignored.is_none() && self.git_dir.is_none()
    }
}

impl RefChange {
    /// A path that stands for the ref, whether or not git has a file there.
    pub fn path(&self) -> String {
        std::path::Path::new(&self.git_dir).join(&self.name).to_string_lossy().into_owned()
    }
}
