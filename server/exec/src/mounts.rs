//! The drives and folders that are mounted on this machine. They are known on Linux alone.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// The kernel's table of mounts at one time, a line for each.
#[derive(Clone)]
pub struct Mounts(Arc<BTreeSet<String>>);

const TABLE: &str = "/proc/self/mountinfo";
/// The table as it was last read, and its file, which becomes ready when something is mounted or unmounted.
static LATEST: Mutex<Option<(Option<File>, Mounts)>> = Mutex::new(None);

impl Mounts {
    /// The table is read again only if the kernel says that it has changed. Blocks.
    pub fn now() -> Self {
        let mut latest = LATEST.lock();
        if let Some((file, mounts)) = &*latest
            && !file.as_ref().is_some_and(has_changed)
        {
            return mounts.clone();
        }
        // It is opened first, so that it tells of a change that comes during the reading.
        let file = File::open(TABLE).ok();
        let table = std::fs::read(TABLE).unwrap_or_default();
        let mounts = Self::parse(&String::from_utf8_lossy(&table));
        *latest = Some((file, mounts.clone()));
        mounts
    }

    /// Reads the table anyway. The kernel does not say when a folder above a mount is renamed. Blocks.
    pub fn reread() -> Self {
        *LATEST.lock() = None;
        Self::now()
    }

    /// The first five fields say what is mounted where. The rest are options, whose change moves no file.
    fn parse(table: &str) -> Self {
        let identity = |line: &str| line.split(' ').take(5).collect::<Vec<_>>().join(" ");
        Self(Arc::new(table.lines().map(identity).collect()))
    }

    /// The paths at which something is mounted.
    pub fn points(&self) -> Vec<PathBuf> {
        self.0.iter().filter_map(|line| point_of(line)).collect()
    }

    /// The paths at which something has been mounted or unmounted since an earlier table.
    pub fn changed_since(&self, earlier: &Self) -> Vec<PathBuf> {
        if Arc::ptr_eq(&self.0, &earlier.0) {
            return Vec::new();
        }
        self.0.symmetric_difference(&earlier.0).filter_map(|line| point_of(line)).collect()
    }
}

fn has_changed(_table: &File) -> bool {
    std::cfg_select! {
        target_os = "linux" => {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};

            poll(&mut [PollFd::new(_table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
        }
        _ => { false }
    }
}

/// The kernel writes these four characters in octal.
fn point_of(line: &str) -> Option<PathBuf> {
    let point = line.split(' ').nth(4)?;
    Some(
        point
            .replace(r"\040", " ")
            .replace(r"\011", "\t")
            .replace(r"\012", "\n")
            .replace(r"\134", r"\")
            .into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_comes_or_goes_is_named_by_its_path() {
        let root = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
        let earlier = Mounts::parse(&format!("{root}40 22 0:30 / /old rw - tmpfs tmpfs rw"));
        let now = Mounts::parse(&format!(r"{root}41 22 0:31 / /my\040drive/a\134040 rw - nfs host:/ rw"));
        assert_eq!(now.changed_since(&earlier), ["/old", r"/my drive/a\040"].map(PathBuf::from));
        let read_only = Mounts::parse(&root.replace("rw", "ro"));
        assert_eq!(read_only.changed_since(&Mounts::parse(root)), [] as [PathBuf; 0]);
    }
}
