//! What can be relied on in the file system that holds a path. Everything blocks.

use std::path::Path;

#[cfg(target_os = "linux")]
const TMPFS: u32 = 0x0102_1994;

/// Linux's number for the kind of file system.
#[cfg(target_os = "linux")]
fn kind_of(path: &Path) -> Option<u32> {
    Some(rustix::fs::statfs(path).ok()?.f_type as u32)
}

/// Whether a file there gets a new time with each write, which no program can set back. Some file systems keep only the time that
/// `touch` sets. On tmpfs, a write through a memory map need never change a file's times.
pub fn has_reliable_times(_path: &Path) -> bool {
    std::cfg_select! {
        target_os = "linux" => {
            const FAT: u32 = 0x4d44;
            const EXFAT: u32 = 0x2011_bab0;
            const FUSE: u32 = 0x6573_5546;
            !matches!(kind_of(_path), Some(TMPFS | FAT | EXFAT | FUSE))
        }
        target_os = "macos" => {
            let Ok(system) = rustix::fs::statfs(_path) else { return true };
            let name = system.f_fstypename.map(|letter| letter as u8);
            [&b"apfs\0"[..], b"hfs\0", b"nfs\0", b"smbfs\0"].iter().any(|known| name.starts_with(known))
        }
        _ => { false }
    }
}

/// Whether a folder can change without this machine's kernel knowing: it is on a network drive, or is shared with a virtual
/// machine's host. The system accepts a watch on such a folder, and then reports only this machine's changes.
///
/// Any file system that is not known to be local counts as remote. A folder that has gone, or can't be read, does not.
#[cfg(target_os = "linux")]
pub(crate) fn is_remote(folder: &Path) -> bool {
    const LOCAL_FILE_SYSTEMS: &[u32] = &[
        0x0000_ef53, // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0x9123_683e, // Btrfs
        0xf2f5_2010, // F2FS
        0x2fc1_2fc1, // ZFS
        0xca45_1a4e, // bcachefs
        TMPFS,
        0x794c_7630, // overlayfs
        0x0000_f15f, // eCryptfs
        0x7371_7368, // SquashFS
    ];
    kind_of(folder).is_some_and(|kind| !LOCAL_FILE_SYSTEMS.contains(&kind))
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn is_remote(folder: &Path) -> bool {
    const MNT_LOCAL: u64 = 0x1000;
    rustix::fs::statfs(folder).is_ok_and(|system| u64::from(system.f_flags) & MNT_LOCAL == 0)
}

/// The true path of a mapped drive is that of its share.
#[cfg(windows)]
pub(crate) fn is_remote(folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|path| path.to_string_lossy().starts_with(r"\\?\UNC\"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_has_gone_is_not_remote() {
        assert!(!is_remote(Path::new("/no/such/folder")));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_watch_says_nothing_is_known_once_it_has_a_folder_that_is_not_local() {
        let local = tempfile::tempdir_in("/dev/shm").unwrap();
        let watch = crate::Watch::new(local.path(), crate::Interest::Contents);
        watch.add(local.path());
        assert_eq!(watch.drain(), Some([].into()));
        watch.add(Path::new("/proc/sys"));
        assert_eq!([watch.drain(), watch.drain()], [None, None]);
    }
}
