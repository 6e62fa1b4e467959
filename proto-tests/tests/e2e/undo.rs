//! `coder diff`, `undo`, `redo` and `rewind`.

mod deleted;
mod kinds;
mod property;
mod upkeep;

use std::path::Path;

use coderd_proto_tests::*;
use serde_json::json;

/// The first intercepts commands where the system can. With the second, snapshots serve, as on macOS and Windows.
/// Only the first knows whose a change is, so tests that run anywhere confirm their undo.
const SANDBOXES: [&str; 2] = ["auto", "none"];

fn run_in(world: &World, sandbox: &str) -> Ran {
    world.coder(&["run", "--mode", "full", "--sandbox", sandbox, "Go"]).exits(0)
}

/// Makes the workspace a repository, with all that it holds committed.
fn repository(world: &World) {
    world.git(&["init", "-qb", "main"]);
    world.git(&["config", "maintenance.auto", "false"]);
    world.git(&["add", "."]);
    world.git(&["commit", "-q", "--allow-empty", "-m", "First"]);
}

/// How much room the contents that are kept take.
fn stored_bytes(world: &World) -> i64 {
    let store = rusqlite::Connection::open(world.places().state_dir().join("contents.db")).unwrap();
    let sizes = "SELECT (SELECT coalesce(sum(length(bytes)), 0) FROM contents) + held_bytes FROM totals";
    store.query_row(sizes, [], |row| row.get(0)).unwrap()
}

/// All the contents in the store, one after another.
fn stored_text(world: &World) -> String {
    let store = rusqlite::Connection::open(world.places().state_dir().join("contents.db")).unwrap();
    let mut select = store.prepare("SELECT bytes FROM contents WHERE length(bytes) > 0").unwrap();
    let mut all = Vec::new();
    for deflated in select.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap() {
        std::io::copy(&mut flate2::bufread::DeflateDecoder::new(&deflated.unwrap()[..]), &mut all).unwrap();
    }
    String::from_utf8_lossy(&all).into_owned()
}

/// All under a folder but git's own.
fn files(root: &Path) -> Tree {
    let mut found = tree(root);
    found.retain(|path, _| !path.starts_with(".git"));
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
    assert_has!(world.ok(&["undo", "--dry-run", "--yes"]), "create   gone (observed)");
    assert_eq!(tree(&world.work), after);
    world.ok(&["undo", "--yes"]);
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
    for name in ["crlf", "old", "gone"] {
        world.write(name, format!("{name}\r\n"));
    }
    world.results();
    let (after, patch) = (tree(&world.work), world.coder(&["diff"]).stdout);
    world.ok(&["undo", "--yes"]);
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
    for name in ["merges", "clashes"] {
        world.write(name, "1\n2\n3\n4\n5\n");
    }
    world.results();
    world.write("merges", "ONE\n2\n3\n4\nmine\n");
    world.write("clashes", "mine\n2\n3\n4\n5\n");
    let before = tree(&world.work);
    assert_eq!(world.coder(&["undo"]).exits(1).stdout, "conflict clashes (observed)\n");
    assert_eq!(tree(&world.work), before);

    world.write("clashes", "ONE\n2\n3\n4\n5\n");
    assert_has!(world.ok(&["undo", "--yes"]), "merge    merges");
    assert_eq!([world.read("merges"), world.read("clashes")], ["1\n2\n3\n4\nmine\n", "1\n2\n3\n4\n5\n"]);
}

#[test]
fn with_snapshots_what_a_person_may_have_written_needs_confirming() {
    let waiting = shell("touch first; until [ -e exact ]; do sleep 0.02; done");
    let world = World::new([waiting, write("exact", "x"), say("Done."), say("Done.")]);
    world.settings("sandbox.kind = 'none'");
    let first = world.ok(&["run", "--detach", "--mode", "full", "Go"]);
    eventually("the first command runs", || world.work.join("first").exists());
    assert_has!(world.coder(&["undo", &first]).exits(1).stderr, "has an open turn");
    world.write("mine", "Saved meanwhile");
    world.results();
    world.ok(&["wait", &first]);

    let refused = world.coder(&["undo", &first]).exits(4);
    assert_eq!(refused.stdout, "delete   first (ambiguous)\ndelete   mine (ambiguous)\n");
    world.ok(&["undo", &first, "--file", "first", "--yes"]);
    assert_eq!(tree(&world.work).into_keys().collect::<Vec<_>>(), ["exact", "mine"].map(Path::new));
}

#[test]
fn with_snapshots_what_changes_while_a_background_job_runs_is_ambiguous() {
    let job = call("shell", json!({"command": "sh ./serve", "background": true}));
    let world = World::doing([job, shell("until [ -e by-job ]; do sleep 0.02; done")]).with_nap();
    world.write("serve", "touch by-job; $NAP");
    run_in(&world, "none");
    assert_has!(world.coder(&["undo"]).exits(4).stdout, "by-job (ambiguous)");
}

#[test]
fn a_plain_undo_stops_at_a_turn_whose_changes_it_has_to_leave() {
    let world = World::new([write("earlier", "1"), say("One"), shell("echo new > run.log"), say("Two")]);
    world.write(".gitignore", "*.log");
    world.write("run.log", "old");
    world.results();
    go_on(&world);
    world.write("run.log", "later");
    let first = turn_ids(&world).remove(0);
    for _ in 0..2 {
        assert_has!(
            world.coder(&["undo"]).exits(0).stderr,
            "run.log",
            "nothing to undo",
            format!("--turn {first}")
        );
    }
    assert_eq!(world.read("earlier"), "1");
}

#[test]
fn a_plain_undo_names_a_later_turn_that_only_filled_a_cache() {
    let world = World::new([write("code", "1"), say("One"), shell("touch __pycache__/code"), say("Two")]);
    world.write("__pycache__/other", "");
    world.results();
    go_on(&world);
    let undone = world.coder(&["undo"]).exits(0);
    assert_eq!(undone.stdout, "delete   code\n");
    assert_has!(undone.stderr, format!("the later turn {}, which was passed over", turn_ids(&world)[1]));
}

#[test]
fn what_a_stop_hook_does_to_the_turn_s_files_is_undone_with_them() {
    let world = World::doing([call("read", json!({"path": "code"})), write("code", "two\n")]);
    world.settings("hooks = [{event = 'Stop', command = 'echo TWO > code; rm notes'}]");
    world.write("code", "one\n");
    world.write("notes", "precious");
    world.results();
    assert_has!(world.ok(&["diff"]), "-one\n+TWO");
    world.ok(&["undo"]);
    assert_eq!([world.read("code"), world.read("notes")], ["one\n", "precious"]);
}

#[test]
fn what_hooks_destroy_around_a_change_comes_back() {
    for hook in [
        "event = 'PreToolUse', command = 'rm notes'",
        "event = 'PreModelCall', command = '[ ! -e new ] || rm notes'",
    ] {
        let world = World::doing([write("new", "1")]);
        world.settings(&format!("hooks = [{{{hook}}}]"));
        world.write("notes", "precious");
        world.results();
        assert!(!world.work.join("notes").exists());
        world.ok(&["undo"]);
        assert_eq!(world.read("notes"), "precious", "{hook}");
    }
}

#[test]
fn a_hook_that_only_keeps_a_log_is_no_part_of_an_undo() {
    let world = World::new([write("new", "1"), say("One"), shell("ls"), say("Two")]);
    let hooks = ["PreToolUse", "PostModelCall", "Stop"]
        .map(|it| format!("{{event = '{it}', command = 'echo used >> log'}}"));
    world.settings(&format!("hooks = [{}]", hooks.join(", ")));
    world.results();
    go_on(&world);
    assert_eq!(world.ok(&["undo"]), "delete   new");
}

#[test]
#[cfg(target_os = "linux")]
fn with_snapshots_a_save_to_a_file_that_the_command_names_needs_confirming() {
    let world =
        World::doing([shell("(touch began; until [ -e saved ]; do sleep 0.02; done; echo its) >> notes")]);
    world.write("notes", "old\n");
    let run = world.spawn(&["run", "--mode", "full", "--sandbox", "none", "Go"]);
    eventually("it has begun", || world.work.join("began").exists());
    world.write("notes", "mine\n");
    world.write("saved", "");
    run.wait().exits(0);
    assert_has!(world.coder(&["undo"]).exits(4).stdout, "notes (ambiguous)");
}

#[test]
fn a_redo_can_be_of_one_file() {
    let world = World::doing([write("a", "1"), write("b", "2")]);
    world.results();
    world.ok(&["undo"]);
    assert_eq!(world.ok(&["redo", "--file", "b"]), "create   b");
    assert_eq!(world.ok(&["redo"]), "create   a");
}

#[test]
fn what_parallel_subagents_changed_before_a_crash_can_be_undone() {
    let task = |name: &str| json!({"prompt": name, "agent": "general"});
    let worker = |name: &str| vec![shell(&format!("echo new > {name}; $NAP")), say("Done.")];
    let lead = vec![call("task", task("left")).and("task", task("right")), say("Done.")];
    let model = Model::by_prompt([("Go", lead), ("left", worker("left")), ("right", worker("right"))]);
    let world = World::on(Api::Chat, model).with_nap();
    world.write("left", "old left");
    world.write("right", "old right");
    let before = tree(&world.work);
    let id = world.ok(&["run", "--detach", "--mode", "full", "Go"]);
    world.await_sleepers(2);
    world.kill_daemon();
    world.ok(&["wait", &id]);
    world.ok(&["undo", &id, "--yes"]);
    assert_eq!(tree(&world.work), before);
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
    finish_after_a_crash(false);
}

#[test]
fn an_undo_that_a_crash_cuts_short_is_finished_where_the_workspace_has_moved() {
    finish_after_a_crash(true);
}

fn finish_after_a_crash(is_renamed: bool) {
    let mut world = World::doing([shell("for i in $(seq 1000 1999); do echo new > $i; done")]);
    for name in 1000..2000 {
        world.write(name.to_string(), format!("{name}"));
    }
    let before = tree(&world.work);
    world.results();
    let (mut rpc, id) = (world.rpc(), world.latest());
    let params = json!({"sessionId": id});
    rpc.send(json!({"jsonrpc": "2.0", "id": 1, "method": "workspace/undo", "params": params}).to_string());
    eventually("the first file is back", || world.read("1000") == "1000");
    world.kill_daemon();
    if is_renamed {
        std::fs::rename(&world.work, world.root.join("renamed")).unwrap();
        world.write("1000", "another project's");
        world.work = world.root.join("renamed");
    }
    world.ok(&["wait"]);
    assert_eq!(tree(&world.work), before);
    let applied = data_of(&world.log(), "undo.finished", "applied");
    assert_eq!(applied, if is_renamed { vec![false, true] } else { vec![true] });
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
        assert!(world.work.join("a").exists());
        assert_has!(sent, "First");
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

#[test]
fn an_ignored_file_that_a_command_moved_goes_back() {
    for sandbox in SANDBOXES {
        let world = World::doing([shell("mv local.cfg backup; mv pkg new; echo more >> new/code")]);
        world.write(".gitignore", "local.cfg\n/pkg/*.db\n");
        for name in ["local.cfg", "pkg/data.db", "pkg/code"] {
            world.write(name, name);
        }
        let before = tree(&world.work);
        run_in(&world, sandbox);
        world.ok(&["undo", "--yes"]);
        assert_eq!(tree(&world.work), before, "{sandbox}");
    }
}

#[test]
fn a_file_that_a_command_moved_in_from_a_place_that_is_not_kept_is_never_deleted() {
    for sandbox in SANDBOXES {
        let world = World::doing([shell("mv node_modules/only-copy .")]);
        let born = world.write("node_modules/only-copy", "gold").metadata().unwrap().modified().unwrap();
        // File times lag behind the clock, so a file that is only just older than a command counts as that command's own.
        eventually("the file is plainly older", || born.elapsed().is_ok_and(|age| age.as_millis() > 50));
        run_in(&world, sandbox);
        assert_has!(world.coder(&["undo", "--yes"]).exits(0).stderr, "only-copy");
        assert_eq!(world.read("only-copy"), "gold", "{sandbox}");
    }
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
    world.settings("sandbox.kind = 'none'");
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
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read("file"), original + "mine\n");
}
