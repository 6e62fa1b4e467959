//! `coder diff`, `undo`, `redo` and `rewind`.

mod property;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use coderd_proto_tests::*;
use serde_json::json;

/// The mode and bytes of everything under a folder. A link's bytes are its target.
fn tree(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let bytes = match path.read_link() {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_dir() => Vec::new(),
                Err(_) => std::fs::read(&path).unwrap(),
            };
            found.insert(path.strip_prefix(root).unwrap().to_owned(), (metadata.permissions().mode(), bytes));
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    found
}

fn write(path: &str, content: &str) -> Reply {
    call("write", json!({"path": path, "content": content}))
}

fn go_on(world: &World) {
    world.ok(&["run", "--continue", "Go on"]);
}

fn turn_ids(world: &World) -> Vec<String> {
    let started = world.log().into_iter().filter(|event| event["type"] == "turn.started");
    started.map(|event| event["turnId"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn all_that_a_command_does_to_files_is_undone_and_git_is_left_alone() {
    let world = World::doing([shell(
        "echo more >> text; rm gone; mv old 'new name'; chmod +x script; ln -sfn script link; printf '\\0\\1' > blob
         mkdir -p a/b empty; touch a/b/c; rm -r folder; echo file > folder; rm plain; mkdir plain; touch plain/x",
    )]);
    for name in ["text", "gone", "old", "script", "folder/deep/file", "plain"] {
        world.write(name, format!("{name}\r\nno newline"));
    }
    world.write("blob", b"\0\xff\xfe");
    std::os::unix::fs::symlink("text", world.work.join("link")).unwrap();
    world.git(&["init", "-q"]);
    world.git(&["add", "text"]);
    let before = tree(&world.work);
    world.results();
    let after = tree(&world.work);

    let patch = world.ok(&["diff"]);
    assert_has!(patch, "rename from old\nrename to new name", "new mode 100755", "Binary files a/blob");
    assert_has!(patch, "deleted file mode", "+no newlinemore");
    assert_has!(world.ok(&["undo", "--dry-run"]), "create   gone (observed)");
    assert_eq!(tree(&world.work), after);
    world.ok(&["undo"]);
    assert_eq!(tree(&world.work), before);
    assert_eq!(world.ok(&["diff"]), "");
    world.ok(&["daemon", "restart"]);
    world.ok(&["redo"]);
    assert_eq!(tree(&world.work), after);
    assert_has!(world.coder(&["redo"]).exits(0).stderr, "nothing to redo");
}

#[test]
fn a_diff_applies_with_git() {
    let world =
        World::doing([shell("printf 'b\\r\\n' >> crlf; mv old new; rm gone; echo x > 'é è'; touch nil")]);
    ["crlf", "old", "gone"].iter().for_each(|name| drop(world.write(name, format!("{name}\r\n"))));
    world.results();
    let (after, patch) = (tree(&world.work), world.coder(&["diff"]).stdout);
    world.ok(&["undo"]);
    world.git(&["apply", world.write(world.root.join("patch"), patch).to_str().unwrap()]);
    assert_eq!(tree(&world.work), after);
}

#[test]
fn undo_takes_the_last_turn_or_a_call_or_a_file_or_everything() {
    let turns =
        [write("a", "1"), write("b", "1"), write("sub/c", "1"), say("One"), write("d", "1"), say("Two")];
    let world = World::new(turns.into_iter().chain([say("Nothing"), say("Told")]));
    let names = || tree(&world.work).into_keys().map(|it| it.display().to_string()).collect::<Vec<_>>();
    world.results();
    go_on(&world);
    go_on(&world);
    let first_call = data_of(&world.log(), "workspace.changed", "callId").remove(0);
    let (first_call, turns) = (first_call.as_str().unwrap(), turn_ids(&world));
    assert_has!(world.ok(&["sessions", "show"]), first_call, turns[0]);
    assert_eq!(world.ok(&["diff", "--call", first_call]).matches("diff --git").count(), 1);
    assert_eq!(world.ok(&["diff", "--turn", &turns[0]]).matches("diff --git").count(), 3);

    assert_eq!(world.ok(&["undo"]), "delete   d");
    assert_eq!(world.ok(&["undo", "--call", first_call]), "delete   a");
    world.ok(&["undo", "--file", "sub"]);
    assert_eq!(names(), ["b"]);
    world.ok(&["redo"]);
    world.ok(&["undo", "--all"]);
    assert_eq!(names(), [""; 0]);
    assert_has!(world.coder(&["undo", "--turn", "nonesuch"]).exits(2).stderr, "no such turn");
    go_on(&world);
    assert_has!(world.model.last().prompts().join("\n"), "The user undid changes of yours", "sub/c");
}

#[test]
fn later_edits_are_kept_and_a_conflict_writes_nothing() {
    let world = World::doing([shell("printf 'ONE\\n2\\n3\\n4\\n5\\n' | tee merges > clashes; touch new")]);
    ["merges", "clashes"].iter().for_each(|name| drop(world.write(name, "1\n2\n3\n4\n5\n")));
    world.results();
    world.write("merges", "ONE\n2\n3\n4\nmine\n");
    world.write("clashes", "mine\n2\n3\n4\n5\n");
    let before = tree(&world.work);
    assert_eq!(world.coder(&["undo"]).exits(1).stdout, "conflict clashes (observed)\n");
    assert_eq!(tree(&world.work), before);

    world.write("clashes", "ONE\n2\n3\n4\n5\n");
    assert_has!(world.ok(&["undo"]), "merge    merges");
    assert_eq!([world.read("merges"), world.read("clashes")], ["1\n2\n3\n4\nmine\n", "1\n2\n3\n4\n5\n"]);
}

#[test]
fn what_two_commands_did_at_once_needs_confirming_but_a_file_tool_is_never_blamed_on_another() {
    let waiting = shell("touch first; until [ -e second ]; do sleep 0.02; done");
    let world = World::new([waiting, write("exact", "x"), shell("touch second"), say("Done."), say("Done.")]);
    let first = world.ok(&["run", "--detach", "--mode", "full", "Go"]);
    eventually("the first command runs", || world.work.join("first").exists());
    assert_has!(world.coder(&["undo", &first]).exits(1).stderr, "has an open turn");
    world.results();
    world.ok(&["wait", &first]);

    let refused = world.coder(&["undo", &first]).exits(4);
    assert_eq!(refused.stdout, "delete   first (ambiguous)\ndelete   second (ambiguous)\n");
    world.ok(&["undo", &first, "--yes"]);
    assert_eq!(tree(&world.work).into_keys().collect::<Vec<_>>(), [Path::new("exact")]);
}

#[test]
fn what_changes_while_a_background_job_runs_is_ambiguous() {
    let job = call("shell", json!({"command": "touch by-job; $NAP", "background": true}));
    let world = World::doing([job, shell("until [ -e by-job ]; do sleep 0.02; done; touch x")]).with_nap();
    world.results();
    assert_has!(world.coder(&["undo"]).exits(4).stdout, "by-job (ambiguous)", "x (ambiguous)");
}

#[test]
fn a_command_that_a_crash_cut_off_can_still_be_undone() {
    let world = World::doing([shell("echo new > kept; touch made; $NAP")]).with_nap();
    world.write("kept", "old");
    let before = tree(&world.work);
    let run = world.spawn(&["run", "--mode", "full", "Go"]);
    world.await_sleepers(1);
    world.kill_daemon();
    run.wait().exits(0);
    world.coder(&["undo"]).exits(4);
    world.ok(&["undo", "--yes"]);
    assert_eq!(tree(&world.work), before);
}

#[test]
fn an_undo_that_a_crash_cuts_short_is_finished_by_the_next_daemon() {
    let world = World::doing([shell("for i in $(seq 1000 1999); do echo new > $i; done")]);
    (1000..2000).for_each(|name| drop(world.write(name.to_string(), format!("{name}"))));
    let before = tree(&world.work);
    world.results();
    let (mut rpc, id) = (world.rpc(), world.latest());
    let params = json!({"sessionId": id});
    rpc.send(json!({"jsonrpc": "2.0", "id": 1, "method": "workspace/undo", "params": params}).to_string());
    eventually("the first file is back", || world.read("1000") == "1000");
    world.kill_daemon();
    world.ok(&["wait"]);
    assert_eq!(tree(&world.work), before);
    assert_eq!(data_of(&world.log(), "undo.finished", "applied"), [true]);
}

#[test]
fn it_says_what_it_could_not_cover() {
    let commit = "git -c user.name=T -c user.email=t@example.test commit -q --allow-empty -m x";
    let world = World::doing([shell(&format!("touch a debug.log; echo x >> huge; {commit}"))]);
    world.git(&["init", "-q"]);
    world.write(".gitignore", "*.log\n");
    world.write("huge", vec![b'x'; 9 << 20]);
    world.results();
    let undone = world.coder(&["undo"]).exits(0);
    assert_eq!(undone.stdout, "delete   a (observed)\n");
    assert_has!(undone.stderr, "debug.log", "too large", "huge", "commits", "outside the workspace");
}

#[test]
fn a_rewind_takes_back_the_files_or_the_conversation_or_both() {
    for (what, keeps_file, keeps_words) in
        [("both", false, false), ("files", false, true), ("conversation", true, false)]
    {
        let world =
            World::new([write("a", "1"), say("First"), write("b", "2"), say("Later on"), say("Third")]);
        world.results();
        go_on(&world);
        world.ok(&["rewind", "--to", &turn_ids(&world)[0], "--what", what]);
        world.model.expect_new_prefix();
        go_on(&world);
        let sent = world.model.last().raw;
        assert_eq!(
            (world.work.join("b").exists(), sent.contains("Later on")),
            (keeps_file, keeps_words),
            "{what}"
        );
        assert!(world.work.join("a").exists() && sent.contains("First"));
    }
}

#[test]
fn the_model_can_find_its_undo_and_use_it() {
    let undo = call("call_tool", json!({"name": "undo", "arguments": {"scope": "call"}}));
    let world = World::doing([
        write("kept", "x"),
        shell("rm precious"),
        call("find_tools", json!({"query": "revert"})),
        undo,
    ]);
    world.write("precious", "gold");
    let results = world.results();
    assert_has!(results[2], "undo");
    assert_has!(results[3], "Undone:\ncreate");
    assert_eq!([world.read("precious"), world.read("kept")], ["gold", "x"]);
    assert_eq!(data_of(&world.log(), "turn.ended", "summary")[0]["files"], json!(["kept"]));
}

fn stored(world: &World) -> (i64, i64) {
    let store = rusqlite::Connection::open(world.places().state_dir().join("contents.db")).unwrap();
    let sizes = "SELECT count(*), coalesce(sum(length(bytes)), 0) FROM contents WHERE length(bytes) > 100";
    store.query_row(sizes, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

#[test]
fn contents_are_stored_once_compressed_and_go_with_their_sessions() {
    let world = World::doing([shell("cp big copy; rm big")]);
    world.write("big", "a line of text\n".repeat(50_000));
    world.results();
    assert!(matches!(stored(&world), (1, ..75_000)), "{:?}", stored(&world));
    world.ok(&["sessions", "delete", &world.latest()]);
    assert_eq!(stored(&world), (0, 0));
}

#[test]
fn a_home_folder_is_not_copied_though_edits_there_can_be_undone() {
    let mut world = World::doing([write("new", "x"), shell("touch untracked")]);
    world.env.set("HOME", world.work.to_str().unwrap());
    world.write("diary", (0..5000).map(|it| it.to_string()).collect::<String>());
    let ran = world.coder(&["run", "--mode", "full", "--sandbox", "none", "--output", "json", "Go"]).exits(0);
    assert_eq!((&ran.json()["verification"], stored(&world)), (&json!("unverified"), (0, 0)));
    let undone = world.coder(&["undo"]).exits(0);
    assert_eq!(undone.stdout, "delete   new\n");
    assert_has!(undone.stderr, "not tracked");
}

#[test]
fn an_ignored_file_that_a_command_moved_is_never_deleted() {
    let world =
        World::doing([shell("sleep 0.1"), shell("mv local.cfg backup; mv pkg new; echo more >> new/code")]);
    world.write(".gitignore", "local.cfg\n/pkg/*.db\n");
    ["local.cfg", "pkg/data.db", "pkg/code"].iter().for_each(|name| drop(world.write(name, name)));
    world.results();
    assert_has!(world.coder(&["undo"]).exits(0).stderr, "from an ignored place", "backup", "data.db");
    let left = ["backup", "new/data.db", "pkg/code", "new/code"].map(|name| world.read(name));
    assert_eq!(left, ["local.cfg", "pkg/data.db", "pkg/code", ""]);
}

#[test]
fn what_a_job_writes_between_turns_is_undone_only_when_it_is_asked_for() {
    let job = "until [ -e go ]; do sleep 0.02; done; echo job > file";
    let world =
        World::doing([write("exact", "x"), call("shell", json!({"command": job, "background": true}))]);
    world.write("file", "old");
    world.results();
    world.write("go", "");
    eventually("it is recorded", || world.ok(&["diff"]).contains("+job"));
    let undone = world.coder(&["undo"]).exits(0);
    assert_eq!(undone.stdout, "delete   exact\n");
    assert_has!(undone.stderr, "between turns");
    world.ok(&["undo", "--file", "file", "--yes"]);
    assert_eq!(world.read("file"), "old");
}

#[test]
fn a_session_in_a_folder_below_makes_changes_ambiguous_too() {
    let waiting = shell("touch first; until [ -e sub/second ]; do sleep 0.02; done");
    let world = World::new([waiting, shell("touch second"), say("Done."), say("Done.")]);
    world.write("sub/file", "");
    let outer = world.ok(&["run", "--detach", "--mode", "full", "Go"]);
    eventually("the first command runs", || world.work.join("first").exists());
    world.ok(&["-C", "sub", "run", "--mode", "full", "Go"]);
    world.ok(&["wait", &outer]);
    assert_has!(world.coder(&["undo", &outer]).exits(4).stdout, "sub/second (ambiguous)");
}

#[test]
fn one_hunk_can_be_reverted_and_brought_back() {
    let world = World::doing([shell("sed -e s/^2$/two/ -e s/^19$/nineteen/ file > new; mv new file")]);
    let original: String = (1..=30).map(|line| format!("{line}\n")).collect();
    world.write("file", &original);
    world.results();
    let (mut rpc, patch) = (world.rpc(), world.coder(&["diff"]).stdout);
    world.write("file", world.read("file") + "mine\n");
    let hunk = patch.split_at(patch.rfind("@@ -").unwrap()).1;
    let params = json!({"sessionId": world.latest(), "path": world.work.join("file"), "hunk": hunk});
    assert_eq!(rpc.call("workspace/revert", params.clone())["outcome"], "applied");
    assert_eq!(world.read("file"), original.replacen("2", "two", 1) + "mine\n");
    assert!(!world.ok(&["diff"]).contains("nineteen"));
    assert_eq!(rpc.refusal("workspace/revert", params), "notFound");
    world.ok(&["redo"]);
    assert_eq!(world.coder(&["diff"]).stdout, patch);
    world.ok(&["undo"]);
    assert_eq!(world.read("file"), original + "mine\n");
}
