use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::digest;

fn store() -> (tempfile::TempDir, Arc<Contents>) {
    let folder = tempfile::tempdir().unwrap();
    let contents = Contents::at(folder.path().join("contents.db"), folder.path().join("undo"));
    (folder, contents)
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn put(contents: &Arc<Contents>, session: &str, bytes: &[u8]) -> String {
    let hash = digest(bytes);
    contents.holder(session).put(&hash, bytes).unwrap();
    hash
}

#[test]
fn contents_of_any_size_come_back_under_any_name() {
    let (_folder, contents) = store();
    let holder = contents.holder("s");
    for (seed, length) in [0, 1, 16 << 10, 256 << 10, (256 << 10) + 1, 3 << 20].into_iter().enumerate() {
        let bytes = noise(seed as u64, length);
        let names = [digest(&bytes), format!("stat-{length}"), format!("stream-{length}")];
        holder.put(&names[0], &bytes).unwrap();
        holder.put(&names[1], &bytes).unwrap();
        holder.put_stream(&names[2], &bytes[..]).unwrap();
        for name in names {
            assert_eq!(contents.get(&name).unwrap().as_ref(), Some(&bytes), "{name}");
        }
    }
}

#[test]
fn versions_of_a_file_share_their_chunks_until_the_last_is_released() {
    let (_folder, contents) = store();
    let mut bytes = noise(1, 4 << 20);
    put(&contents, "first", &bytes);
    let mut latest = String::new();
    for line in 0..25 {
        bytes.extend(format!("row {line}\n").bytes());
        latest = put(&contents, "second", &bytes);
    }
    assert!(contents.size().unwrap() < 12 << 20);
    contents.upkeep().release(&["first".into()], &[]).unwrap();
    assert_eq!(contents.get(&latest).unwrap(), Some(bytes));
    contents.upkeep().release(&["second".into()], &[]).unwrap();
    assert!(contents.database.path().metadata().unwrap().len() < 200 << 10);
}

#[test]
fn the_oldest_turn_goes_first_and_a_running_one_never() {
    let (_folder, contents) = store();
    let running = contents.holder("running");
    running.put("stat-running", &noise(0, 1 << 20)).unwrap();
    let holders = ["a", "b", "c"].map(|name| contents.holder(name));
    for (seed, holder) in holders.iter().enumerate() {
        holder.put(&format!("stat-{seed}"), &noise(seed as u64 + 1, 1 << 20)).unwrap();
    }
    drop(holders);
    let left = || ["stat-running", "stat-0", "stat-1", "stat-2"].map(|name| contents.has(name).unwrap());
    contents.set_limits(Limits { max_size: 5 << 20, ..contents.limits() });
    assert!(!running.has_room(6 << 20, 0).unwrap());
    assert_eq!(left(), [true; 4]);
    assert!(running.has_room(1 << 20, 1 << 20).unwrap());
    assert_eq!(left(), [true, false, true, true]);
    contents.set_limits(Limits { max_age: Duration::ZERO, ..contents.limits() });
    contents.upkeep().expire().unwrap();
    assert_eq!(left(), [true, false, false, false]);
}

#[test]
fn a_clean_up_in_the_middle_of_a_long_copy_erases_none_of_it() {
    struct Interfering<'a>(&'a [u8], &'a Contents);
    impl std::io::Read for Interfering<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.1.upkeep().release(&["other".into()], &[]).unwrap();
            self.0.read(buffer)
        }
    }
    let (_folder, contents) = store();
    let bytes = noise(1, 5 << 20);
    put(&contents, "other", &bytes);
    contents.holder("s").put_stream("stat-1", Interfering(&bytes, &contents)).unwrap();
    assert_eq!(contents.get("stat-1").unwrap(), Some(bytes));
}

#[test]
fn a_damaged_database_is_set_aside_and_held_files_outlast_it() {
    let (folder, contents) = store();
    contents.holder("s").set_aside("stat-1", b"secret").unwrap();
    contents.upkeep().close();
    std::fs::write(folder.path().join("contents.db"), "damage".repeat(1000)).unwrap();
    let hash = put(&contents, "s", b"new");
    assert_eq!(contents.take_damage(), Some(folder.path().join("contents.db.damaged")));
    contents.upkeep().release(&[], &[]).unwrap();
    assert_eq!(contents.get(&hash).unwrap().unwrap(), b"new");
    assert_eq!(contents.get("stat-1").unwrap().unwrap(), b"secret");
}

#[test]
fn a_snapshot_from_format_1_can_still_stand_for_what_a_command_found() {
    let (folder, contents) = store();
    let old = rusqlite::Connection::open(folder.path().join("contents.db")).unwrap();
    old.execute_batch(include_str!("../../migrations/contents-001.sql")).unwrap();
    old.execute_batch(
        "INSERT INTO files VALUES ('root', 'a', 'needed', 'its state', 0), ('other', 'b', 'spare', '', 0);
         INSERT INTO contents VALUES ('needed', x'00'), ('spare', x'00'); PRAGMA user_version = 1",
    )
    .unwrap();
    contents.notes().adopt_old_baseline("s", 7, "root").unwrap();
    contents.upkeep().release(&[], &[]).unwrap();
    let [original] = &contents.notes().originals("s", 7).unwrap()[..] else { panic!() };
    assert_eq!(
        (original.path.as_ref(), &*original.state),
        (&*std::path::Path::new("root").join("a"), "its state")
    );
    assert_eq!(["needed", "spare"].map(|hash| contents.has(hash).unwrap()), [true, false]);
}

#[test]
fn a_later_turn_expires_later_even_if_the_clock_has_gone_back() {
    let (folder, contents) = store();
    contents.holder("earlier").put("stat-0", &noise(0, 1 << 20)).unwrap();
    let database = rusqlite::Connection::open(folder.path().join("contents.db")).unwrap();
    database.execute("UPDATE uses SET at = at + 3600000", []).unwrap();
    contents.holder("later").put("stat-1", &noise(1, 1 << 20)).unwrap();
    contents.set_limits(Limits { max_size: 3 << 20, ..contents.limits() });
    assert!(contents.holder("now").has_room(1 << 20, 0).unwrap());
    assert_eq!(["stat-0", "stat-1"].map(|hash| contents.has(hash).unwrap()), [false, true]);
}
