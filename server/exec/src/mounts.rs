//! The drives and folders that are mounted on this machine. They are known on Linux alone.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// The kernel's table of mounts at one time, in its order.
#[derive(Clone)]
pub struct Mounts(Arc<Vec<Mount>>);

/// It leaves out the options, whose change moves no file.
struct Mount {
    /// The kernel's numbers for the mount, its parent and its device.
    numbers: String,
    point: PathBuf,
    /// What is mounted, in words that stay the same when it is mounted again.
    source: String,
}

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
        let mounts = Self::parse(&String::from_utf8_lossy(&table), &volume_ids());
        *latest = Some((file, mounts.clone()));
        mounts
    }

    /// Reads the table anyway. The kernel does not say when a folder above a mount is renamed. Blocks.
    pub fn reread() -> Self {
        *LATEST.lock() = None;
        Self::now()
    }

    fn parse(table: &str, volume_ids: &HashMap<PathBuf, String>) -> Self {
        Self(Arc::new(table.lines().filter_map(|line| Mount::parse(line, volume_ids)).collect()))
    }

    /// The paths at which something is mounted.
    pub fn points(&self) -> Vec<PathBuf> {
        self.0.iter().map(|mount| mount.point.clone()).collect()
    }

    /// Tells what is mounted at a path from anything else that could be.
    pub fn source_at(&self, point: &Path) -> Option<&str> {
        Some(&self.0.iter().rfind(|mount| mount.point == point)?.source)
    }

    /// The paths at which something has been mounted or unmounted since an earlier table.
    pub fn changed_since(&self, earlier: &Self) -> Vec<PathBuf> {
        if Arc::ptr_eq(&self.0, &earlier.0) {
            return Vec::new();
        }
        let mut all: HashMap<(&str, &str, &Path), usize> = HashMap::new();
        for mount in self.0.iter().chain(&*earlier.0) {
            *all.entry((&mount.numbers, &mount.source, &mount.point)).or_default() += 1;
        }
        all.into_iter()
            .filter(|(_, tables)| *tables == 1)
            .map(|((_, _, point), _)| point.to_owned())
            .collect()
    }
}

impl Mount {
    fn parse(line: &str, volume_ids: &HashMap<PathBuf, String>) -> Option<Self> {
        let (place, file_system) = line.split_once(" - ")?;
        let [id, parent, device, folder, point, ..] = place.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let [kind, source, ..] = file_system.split(' ').collect::<Vec<_>>()[..] else { return None };
        let volume = volume_ids.get(Path::new(source)).map_or(source, String::as_str);
        // The kernel writes these four characters in octal.
        let point =
            point.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\");
        Some(Self {
            numbers: format!("{id} {parent} {device}"),
            point: point.into(),
            source: format!("{kind} {volume} {folder}"),
        })
    }
}

/// The id of the volume in each device. A device's own name goes to whichever disk is plugged in next.
fn volume_ids() -> HashMap<PathBuf, String> {
    let links = Path::new("/dev/disk/by-uuid").read_dir().into_iter().flatten().flatten();
    links
        .filter_map(|link| Some((link.path().canonicalize().ok()?, link.file_name().into_string().ok()?)))
        .collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_comes_or_goes_is_named_by_its_path() {
        let parse = |table: &str| Mounts::parse(table, &HashMap::new());
        let root = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
        let earlier = parse(&format!("{root}40 22 0:30 / /old rw - tmpfs tmpfs rw"));
        let now = parse(&format!(r"{root}41 22 0:31 / /my\040drive/a\134040 rw shared:1 - nfs host:/ rw"));
        let mut changed = now.changed_since(&earlier);
        changed.sort();
        assert_eq!(changed, [r"/my drive/a\040", "/old"].map(PathBuf::from));
        assert_eq!(parse(&root.replace("rw", "ro")).changed_since(&parse(root)), [] as [PathBuf; 0]);
    }

    #[test]
    fn a_disk_is_known_by_its_volume_whichever_device_it_is() {
        let source = |device: &str, volume: &str| {
            let table = format!("40 22 8:17 / /stick rw - vfat {device} rw");
            let mounts = Mounts::parse(&table, &[(device.into(), volume.to_owned())].into());
            mounts.source_at("/stick".as_ref()).unwrap().to_owned()
        };
        assert_eq!(source("/dev/sdb1", "1111"), source("/dev/sdc1", "1111"));
        assert_ne!(source("/dev/sdb1", "1111"), source("/dev/sdb1", "2222"));
    }
}
