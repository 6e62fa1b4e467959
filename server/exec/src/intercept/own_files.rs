//! Which hidden files are a command's own. A test may make a key and use it, but once a person has saved over such a file, it
//! is theirs.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::written::open_for_writing;

const WATCHED: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::MODIFY).union(WatchFlags::CLOSE_WRITE);
/// A system call that was let go this long ago has been made, or has failed.
const CALL_TIME: Duration = Duration::from_secs(1);
const SETTLE_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// The kernel reports each change in a watched folder, though not who made it. So a change that no command announced is
/// somebody else's.
#[derive(Default)]
pub(super) struct OwnFiles(
    /// Made when it is first needed, since a user can have only a few queues. Without one, no file is a command's.
    OnceLock<Option<Arc<Ledger>>>,
);

struct Ledger {
    queue: OwnedFd,
    /// By the watch of each one's folder and by its name, so that renaming the folder changes nothing.
    files: Mutex<HashMap<(i32, OsString), Expected>>,
}

/// What commands have announced of one file, and the kernel has yet to report.
struct Expected {
    path: PathBuf,
    announced_at: Instant,
    arrival: bool,
    truncation: bool,
    closes: u32,
}

impl OwnFiles {
    pub(super) fn contains(&self, path: &Path) -> bool {
        let Some(Some(ledger)) = self.0.get() else { return false };
        ledger.catch_up();
        ledger.key(path).is_some_and(|key| ledger.files.lock().contains_key(&key))
    }

    /// Takes a file that a command can read anyway for its own.
    pub(super) fn claim(&self, path: &Path) {
        let Some(ledger) = self.0.get_or_init(Ledger::start) else { return };
        ledger.catch_up();
        if let Some(key) = ledger.key(path) {
            let path = path.to_owned();
            let nothing =
                Expected { path, announced_at: Instant::now(), arrival: false, truncation: false, closes: 0 };
            ledger.files.lock().entry(key).or_insert(nothing);
        }
    }

    /// A command is about to make a file, or to rename one to this path. `is_open` says whether it will have that open for writing.
    pub(super) fn expect_arrival(&self, path: &Path, is_open: bool) {
        self.claim(path);
        self.announce(path, |expected| {
            expected.arrival = true;
            expected.closes += u32::from(is_open);
        });
    }

    /// A command is about to open one of these files for writing.
    pub(super) fn expect_writer(&self, path: &Path) {
        self.announce(path, |expected| expected.closes += 1);
    }

    /// A command is about to change the length of one, without opening it.
    pub(super) fn expect_truncation(&self, path: &Path) {
        self.announce(path, |expected| expected.truncation = true);
    }

    fn announce(&self, path: &Path, change: impl FnOnce(&mut Expected)) {
        if let Some(Some(ledger)) = self.0.get()
            && let Some(key) = ledger.key(path)
            && let Some(expected) = ledger.files.lock().get_mut(&key)
        {
            expected.path = path.to_owned();
            expected.announced_at = Instant::now();
            change(expected);
        }
    }
}

impl Ledger {
    /// The kernel's queue is short, so a thread reads it all the time.
    fn start() -> Option<Arc<Self>> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let ledger = Arc::new(Self { queue, files: Mutex::default() });
        let followed = Arc::downgrade(&ledger);
        let follow = move || {
            while let Some(ledger) = followed.upgrade() {
                let _ = poll(&mut [PollFd::new(&ledger.queue, PollFlags::IN)], Some(&SETTLE_EVERY));
                ledger.catch_up();
                ledger.settle(Instant::now());
            }
        };
        std::thread::Builder::new().spawn(follow).ok()?;
        Some(ledger)
    }

    fn key(&self, path: &Path) -> Option<(i32, OsString)> {
        Some((inotify::add_watch(&self.queue, path.parent()?, WATCHED).ok()?, path.file_name()?.to_owned()))
    }

    /// Reads the kernel's reports. If it had to drop some, no file is a command's any more.
    fn catch_up(&self) {
        let mut files = self.files.lock();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.queue, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                files.clear();
            }
            let Some(name) = event.file_name() else { continue };
            let key = (event.wd(), OsStr::from_bytes(name.to_bytes()).to_owned());
            if files.get_mut(&key).is_some_and(|expected| !expected.take(event.events())) {
                files.remove(&key);
            }
        }
    }

    /// Stops expecting what will never be reported: a call may fail, and the kernel makes one report of two closes in a row.
    fn settle(&self, now: Instant) {
        let is_overdue = |it: &Expected| {
            (it.arrival || it.truncation || it.closes > 0) && now.duration_since(it.announced_at) >= CALL_TIME
        };
        let mut idle = Vec::new();
        for (key, expected) in self.files.lock().iter_mut().filter(|(_, expected)| is_overdue(expected)) {
            expected.announced_at = now;
            // There is no answer for a file that never came, nor for one whose folder has been renamed.
            if !crate::os::is_open(&expected.path, true).unwrap_or(!expected.arrival) {
                idle.push(key.clone());
            }
        }
        if idle.is_empty() {
            return;
        }
        // The last writes may have come just before the file was found closed.
        self.catch_up();
        let mut files = self.files.lock();
        for key in idle {
            if let Some(expected) = files.get_mut(&key).filter(|it| it.announced_at == now) {
                expected.arrival = false;
                expected.truncation = false;
                expected.closes = 0;
            }
        }
    }
}

impl Expected {
    /// Whether a report was announced.
    fn take(&mut self, report: ReadFlags) -> bool {
        if report.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            std::mem::take(&mut self.arrival)
        } else if report.contains(ReadFlags::MODIFY) {
            self.closes > 0 || std::mem::take(&mut self.truncation)
        } else if report.contains(ReadFlags::CLOSE_WRITE) {
            self.closes = self.closes.saturating_sub(1);
            // If a command still has it open after the last close that was announced, one of the writers was somebody else.
            self.closes > 0 || !open_for_writing().contains(&self.path)
        } else {
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Child, Command, Stdio};

    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Save {
        InPlace,
        ByRename,
        Anew,
    }

    fn saves() -> impl Strategy<Value = Vec<(bool, Save)>> {
        let save = prop_oneof![Just(Save::InPlace), Just(Save::ByRename), Just(Save::Anew)];
        proptest::collection::vec((proptest::bool::weighted(0.8), save), 1..8)
    }

    /// Has another process open a file. If this one did, any program that another test starts would hold it open for a moment too.
    fn open(path: &Path) -> Child {
        let mut writer = Command::new("sh");
        writer.args(["-c", "exec 3>\"$0\"; echo; read -r _; echo A=1 >&3"]).arg(path);
        let mut writer = writer.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writer.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        writer
    }

    fn write_and_close(mut writer: Child) {
        assert!(writer.wait().unwrap().success());
    }

    #[test]
    fn a_close_that_is_never_reported_does_not_let_a_persons_write_pass() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(".env");
        let own = OwnFiles::default();
        own.expect_arrival(&path, true);
        own.expect_arrival(&path, true);
        let held = open(&path);
        let settle =
            |calls| own.0.get().unwrap().as_ref().unwrap().settle(Instant::now() + CALL_TIME * calls);
        settle(1);
        write_and_close(held);
        settle(2);
        assert!(own.contains(&path));
        write_and_close(open(&path));
        assert!(!own.contains(&path));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_file_is_a_commands_until_somebody_else_saves_it(saves in saves()) {
            let folder = tempfile::tempdir().unwrap();
            let [path, draft] = [".env", "draft"].map(|name| folder.path().join(name));
            let own = OwnFiles::default();
            for (is_command, save) in saves {
                if let Save::Anew = save {
                    let _ = std::fs::remove_file(&path);
                }
                if is_command && (matches!(save, Save::ByRename) || !path.exists()) {
                    own.expect_arrival(&path, !matches!(save, Save::ByRename));
                } else if is_command && own.contains(&path) {
                    own.expect_writer(&path);
                } else if is_command {
                    continue;
                }
                if let Save::ByRename = save {
                    write_and_close(open(&draft));
                    std::fs::rename(&draft, &path).unwrap();
                } else {
                    write_and_close(open(&path));
                }
                prop_assert_eq!(own.contains(&path), is_command);
            }
        }
    }
}
