//! The store of undo data looks after itself, and sessions outlast what happens to their folders.

use coderd_proto_tests::*;
use serde_json::json;

use super::{go_on, stored_bytes, write};

fn contents_db(world: &World) -> std::path::PathBuf {
    world.places().state_dir().join("contents.db")
}

fn fill(world: &World, name: &str, length: usize) {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(name.bytes().map(u64::from).sum()).fill(&mut bytes);
    world.write(name, bytes);
}

#[test]
fn contents_are_stored_once_compressed_and_go_with_their_sessions() {
    let world = World::doing([shell("cp big copy; rm big")]);
    world.write("big", "a line of text\n".repeat(50_000));
    world.results();
    assert!((1..75_000).contains(&stored_bytes(&world)), "{}", stored_bytes(&world));
    world.ok(&["sessions", "delete", &world.latest()]);
    assert_eq!(stored_bytes(&world), 0);
}

#[test]
fn old_undo_data_expires_and_the_conversation_stays() {
    let world = World::doing([shell("rm old")]);
    world.write("old", "Kept for thirty days.\n");
    world.results();
    world.ok(&["daemon", "stop"]);
    let store = rusqlite::Connection::open(contents_db(&world)).unwrap();
    store.execute("UPDATE uses SET at = at - 31 * 86400000", []).unwrap();
    world.ok(&["sessions", "prune", "--older-than", "52w"]);
    assert_has!(world.coder(&["undo"]).stderr, "no longer stored", "old");
    assert_has!(world.ok(&["sessions", "show"]), "rm old", "Done.");
}

#[test]
fn the_oldest_undo_data_makes_room_for_the_newest() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let world = World::new(names.iter().flat_map(|name| [shell(&format!("rm {name}")), say("Done.")]));
    world.settings("undo.max_size = 3");
    for (nth, name) in names.iter().enumerate() {
        fill(&world, name, 800 << 10);
        if nth == 0 { drop(world.results()) } else { go_on(&world) }
    }
    assert!(stored_bytes(&world) <= 3 << 20, "{}", stored_bytes(&world));
    assert_has!(world.coder(&["undo", "--file", "a"]).stderr, "no longer stored");
    world.ok(&["undo"]);
    assert_eq!(world.work.join("f").metadata().unwrap().len(), 800 << 10);
}

#[test]
fn contents_that_the_store_has_lost_are_stored_again() {
    let world = World::new([shell("touch first"), say("One"), shell("rm precious"), say("Two")]);
    world.settings("sandbox.kind = 'none'");
    world.write("precious", "gold");
    world.results();
    world.ok(&["daemon", "stop"]);
    rusqlite::Connection::open(contents_db(&world)).unwrap().execute("DELETE FROM contents", []).unwrap();
    go_on(&world);
    world.ok(&["undo"]);
    assert_eq!(world.read("precious"), "gold");
}

#[test]
fn a_stored_copy_that_is_damaged_is_not_relied_on() {
    let world = World::new([shell("rm first"), say("One"), shell("rm second"), say("Two")]);
    world.write("first", "The same in both");
    world.write("second", "The same in both");
    world.results();
    world.ok(&["daemon", "stop"]);
    rusqlite::Connection::open(contents_db(&world))
        .unwrap()
        .execute("UPDATE contents SET bytes = x'0123'", [])
        .unwrap();
    world.results();
    world.ok(&["undo"]);
    assert_eq!(world.read("second"), "The same in both");
}

#[test]
fn a_damaged_store_is_named_set_aside_and_started_again() {
    let world = World::new([write("a", "1"), say("One"), shell("rm precious"), say("Two")]);
    world.write("precious", "gold");
    world.results();
    world.ok(&["daemon", "stop"]);
    world.write(contents_db(&world), "not a database ".repeat(1000));
    go_on(&world);
    world.ok(&["undo"]);
    assert_eq!(world.read("precious"), "gold");
    let report = world.coder(&["doctor", "--offline"]).stdout;
    assert_has!(report, "contents.db.damaged", "sessions ", "undo ", "sandbox ", "worktrees ");
}

#[test]
fn a_clean_stop_leaves_the_store_whole_without_its_journal() {
    let world = World::new([say("Remember this.")]);
    world.results();
    world.ok(&["daemon", "stop"]);
    let copy = world.root.join("copy.db");
    std::fs::copy(world.places().state_dir().join("store.db"), &copy).unwrap();
    let store = rusqlite::Connection::open(copy).unwrap();
    let events: i64 = store.query_row("SELECT count(*) FROM events", [], |row| row.get(0)).unwrap();
    assert_eq!(events as usize, world.log().len());
}

#[test]
fn a_prune_frees_the_caches_and_worktrees_of_no_session() {
    let world = World::new([say("Done.")]);
    super::repository(&world);
    world.ok(&["run", "--worktree", "Go"]);
    let places = world.places();
    let cache = world.write(places.sandbox_dir().join("projects/0123456789abcdef/npm/package"), "");
    world.ok(&["daemon", "stop"]);
    std::fs::remove_file(places.state_dir().join("store.db")).unwrap();
    assert_eq!(places.worktrees_dir().read_dir().unwrap().count(), 1);
    world.ok(&["sessions", "prune", "--older-than", "1d"]);
    assert_eq!((cache.exists(), places.worktrees_dir().read_dir().unwrap().count()), (false, 0));
}

#[test]
fn a_turn_stops_when_its_workspace_is_moved_and_goes_on_in_the_new_place() {
    let gate = Gate::default();
    let world = World::new([write("a", "1"), write("b", "2").held(&gate), write("c", "3"), say("Done.")]);
    let run = world.spawn(&["run", "--mode", "full", "Go"]);
    eventually("the model is asked again", || world.model.requests().len() == 2);
    let (old, mut world) = (world.work.clone(), world);
    world.work = world.root.join("renamed");
    std::fs::rename(&old, &world.work).unwrap();
    gate.open();
    assert_has!(run.wait().stderr, "has been moved or deleted");
    assert!(!old.exists());

    world.model.expect_new_prefix();
    go_on(&world);
    assert_eq!([world.read("a"), world.read("c")], ["1", "3"]);
    world.ok(&["undo", "--all"]);
    assert_eq!(world.work.read_dir().unwrap().count(), 0);
}

#[test]
fn a_session_follows_its_folder_when_another_takes_the_name() {
    let gate = Gate::default();
    let mut world =
        World::new([write("a", "1"), write("b", "2").held(&gate), write("new", "3"), say("Done.")]);
    let run = world.spawn(&["run", "--mode", "full", "Go"]);
    eventually("the model is asked again", || world.model.requests().len() == 2);
    let old = world.work.clone();
    world.work = world.root.join("renamed");
    std::fs::rename(&old, &world.work).unwrap();
    std::fs::create_dir(&old).unwrap();
    gate.open();
    assert_has!(run.wait().stderr, "has been moved or deleted");
    assert_eq!(old.read_dir().unwrap().count(), 0);

    world.results();
    assert_eq!(world.ok(&["undo"]), "delete   new", "a session that only followed is not the latest");
    assert_eq!(world.coder(&["sessions", "list", "--json"]).json()["sessions"].as_array().unwrap().len(), 2);
}

#[test]
fn a_fresh_folder_under_the_old_name_does_not_inherit_its_sessions() {
    let world = World::doing([write("a", "1")]);
    world.results();
    let id = world.latest();
    let old = world.root.join("old");
    std::fs::rename(&world.work, &old).unwrap();
    world.write("a", "1");
    assert_has!(world.coder(&["undo"]).stderr, "has no session yet");
    world.ok(&["undo", &id]);
    assert_eq!((&*world.read("a"), old.join("a").exists()), ("1", false));
}

#[test]
fn an_undo_in_another_folder_that_has_taken_the_name_needs_confirming() {
    let mut world = World::doing([write("a", "1")]);
    world.results();
    let moved = world.write("../archive/note", "").with_file_name("work");
    std::fs::rename(&world.work, &moved).unwrap();
    let others = world.write("a", "1");
    world.coder(&["undo"]).exits(4);
    world.work = moved;
    assert_eq!(world.ok(&["undo"]), "delete   a");
    assert!(others.exists());
}

#[test]
fn a_session_can_be_told_where_its_workspace_was_copied() {
    let mut world = World::doing([write("a", "1")]);
    world.results();
    let (id, old) = (world.latest(), world.work.clone());
    world.work = world.root.join("copy");
    world.write("a", "1");
    assert_has!(world.coder(&["sessions", "move", &id]).exits(2).stderr, "is still at");
    std::fs::remove_dir_all(old).unwrap();
    world.ok(&["sessions", "move", &id]);
    assert_eq!(world.ok(&["undo"]), "delete   a");
}

#[test]
fn a_session_from_when_the_clock_was_ahead_does_not_stay_the_latest() {
    let world = World::new([say("From the future"), say("From now")]);
    world.results();
    world.ok(&["daemon", "stop"]);
    let store = rusqlite::Connection::open(world.places().state_dir().join("store.db")).unwrap();
    store.execute("UPDATE sessions SET updated_at = updated_at + 365 * 86400000", []).unwrap();
    world.results();
    assert_has!(world.ok(&["sessions", "show"]), "From now");
}

#[test]
fn a_list_that_is_too_long_is_refused_before_any_of_it_is_read() {
    let world = World::new([]);
    let (mut rpc, id) = world.session("ask");
    let tags: Vec<_> = (0..30_000).map(|nth| format!("not a tag {nth}")).collect();
    let refusal = rpc.attempt("session/update", json!({"sessionId": id, "removeTags": tags})).unwrap_err();
    assert_has!(refusal["message"].to_string(), "removeTags", "30000");
    let path = "/a".repeat(100_000);
    assert_eq!(rpc.refusal("session/list", json!({"workspace": path})), "tooLarge");
    assert_eq!(rpc.refusal("workspace/undo", json!({"sessionId": id, "path": path})), "tooLarge");
}
