//! Each kind of thing that a command can destroy comes back, whether it was intercepted or a snapshot served.
//! Every command is run from a script, so that nothing is known from its text.

use coderd_proto_tests::*;
use serde_json::json;

use super::{SANDBOXES, files, repository, run_in, stored_bytes, stored_text};

/// A world whose model runs one script, in a repository that ignores `*.db*`, `*.log`, `data` and `.env`.
fn about_to_run(script: &str) -> World {
    let world = World::doing([shell("sh ./script")]);
    world.write("script", script);
    world.write(".gitignore", "*.db*\n*.log\ndata\n.env\n");
    world.write("code", "one\n");
    repository(&world);
    world
}

/// All that git knows of a repository.
fn git_state(world: &World, folder: &str) -> Vec<String> {
    world.git(&["-C", folder, "fsck", "--no-dangling"]);
    let questions: [&[&str]; 5] = [
        &["for-each-ref"],
        &["stash", "list", "--format=%H %s"],
        &["ls-files", "--stage"],
        &["symbolic-ref", "HEAD"],
        &["log", "--all", "--patch"],
    ];
    questions.iter().map(|question| world.git(&[&["-C", folder], *question].concat())).collect()
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn ignored_files_come_back_and_are_named_but_stay_out_of_the_patch() {
    for sandbox in SANDBOXES {
        let world = about_to_run("echo lost > run.log; git clean -qfdx -e run.log");
        for name in ["dev.db", "run.log", "data/deep/rows"] {
            world.write(name, name);
        }
        let before = tree(&world.work);
        let ran = run_in(&world, sandbox);
        assert_has!(ran.stderr, "Deleted, outside the diff: dev.db", "Overwrote, outside the diff: run.log");
        assert_eq!(data_of(&world.log(), "turn.ended", "verification"), ["notNeeded"]);
        assert_eq!(world.ok(&["diff"]), "");
        world.ok(&["undo", "--yes"]);
        assert_eq!(tree(&world.work), before, "{sandbox}");
    }
}

#[test]
fn large_files_come_back() {
    for sandbox in SANDBOXES {
        let world = about_to_run("rm gone.bin; echo short > cut.bin");
        let files = [("gone.bin", noise(1, 9 << 20)), ("cut.bin", noise(2, 9 << 20))];
        for (name, bytes) in &files {
            world.write(name, bytes);
        }
        run_in(&world, sandbox);
        world.ok(&["undo", "--yes"]);
        for (name, bytes) in &files {
            assert!(std::fs::read(world.work.join(name)).unwrap() == *bytes, "{name} in {sandbox}");
        }
    }
}

#[test]
fn appending_to_a_large_file_stores_little_more_than_the_file() {
    for sandbox in SANDBOXES {
        let world = World::doing((0..6).map(|nth| shell(&format!("echo {nth} >> big"))));
        world.write("big", noise(3, 2 << 20));
        run_in(&world, sandbox);
        assert!(stored_bytes(&world) < 4 << 20, "{} in {sandbox}", stored_bytes(&world));
        world.ok(&["undo"]);
        assert!(std::fs::read(world.work.join("big")).unwrap() == noise(3, 2 << 20));
    }
}

#[test]
fn a_repository_that_was_deleted_comes_back_with_the_one_inside_it() {
    for sandbox in SANDBOXES {
        let world = about_to_run("rm -rf ./* ./.[!.]*");
        world.write("inner/file", "inner");
        for command in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Only here"]] {
            world.git(&[&["-C", "inner"], command].concat());
        }
        world.write("code", "stashed\n");
        world.git(&["stash", "-q"]);
        let before = [git_state(&world, "."), git_state(&world, "inner")];
        assert_has!(run_in(&world, sandbox).stderr, "outside the diff: .git");
        assert!(!world.work.join("code").exists());
        world.ok(&["undo", "--yes"]);
        assert_eq!([git_state(&world, "."), git_state(&world, "inner")], before, "{sandbox}");
        assert_eq!([world.read("code"), world.read("inner/file")], ["one\n", "inner"]);
    }
}

#[test]
fn refs_stashes_and_the_index_come_back_even_after_git_has_collected_their_objects() {
    for sandbox in SANDBOXES {
        let world = about_to_run(
            "set -e; git branch -qD side; git tag -d v1; git stash drop -q 'stash@{1}'; git reset -q --hard HEAD~
             git reflog expire --expire=now --expire-unreachable=now HEAD main; git gc -q --prune=now",
        );
        world.git(&["switch", "-qc", "side"]);
        world.write("code", "side\n");
        world.git(&["commit", "-qam", "On the side"]);
        world.git(&["tag", "-am", "A tag", "v1"]);
        world.git(&["switch", "-q", "main"]);
        for text in ["older stash\n", "newer stash\n"] {
            world.write("code", text);
            world.git(&["stash", "-qm", text.trim()]);
        }
        world.write("code", "two\n");
        world.git(&["commit", "-qam", "Second"]);
        world.write("code", "staged\n");
        world.git(&["add", "code"]);
        world.write("code", "not staged\n");
        let before = git_state(&world, ".");
        run_in(&world, sandbox);
        assert_eq!(
            (&*world.read("code"), &*world.git(&["tag"])),
            ("one\n", ""),
            "{:?}",
            world.last_results()
        );
        world.ok(&["undo", "--yes"]);
        assert_eq!(git_state(&world, "."), before, "{sandbox}");
        assert_eq!([world.read("code"), world.git(&["show", ":code"])], ["not staged\n", "staged\n"]);
    }
}

#[test]
fn a_file_comes_back_even_if_git_has_dropped_its_blob_since_the_last_turn() {
    let turns = ["touch first", "touch second", "rm code"];
    let world = World::new(turns.into_iter().flat_map(|command| [shell(command), say("Done.")]));
    let file = std::fs::File::open(world.write("code", "gold")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30)).unwrap();
    repository(&world);
    run_in(&world, "none");
    std::fs::remove_dir_all(world.work.join(".git")).unwrap();
    world.git(&["init", "-q"]);
    run_in(&world, "none");
    run_in(&world, "none");
    world.ok(&["undo"]);
    assert_eq!(world.read("code"), "gold");
}

#[test]
fn a_new_commit_stays() {
    for sandbox in SANDBOXES {
        let world =
            about_to_run("echo two > code; git -c user.name=T -c user.email=t@example.test commit -qam New");
        run_in(&world, sandbox);
        assert_has!(world.coder(&["undo", "--yes"]).exits(0).stderr, "commits");
        assert_eq!([world.git(&["log", "-1", "--format=%s"]), world.read("code")], ["New\n", "one\n"]);
    }
}

#[test]
fn a_clean_file_comes_back_byte_for_byte_whatever_git_converts() {
    for sandbox in SANDBOXES {
        let world = about_to_run("rm windows.txt mixed.txt shouted.up stamped.id");
        world.write(".gitattributes", "*.txt text\n*.up filter=up\n*.id ident\n");
        world.git(&["config", "filter.up.clean", "tr a-z A-Z"]);
        let files = [
            ("windows.txt", "a\r\nb\r\n"),
            ("mixed.txt", "a\r\nb\n"),
            ("shouted.up", "quiet"),
            ("stamped.id", "$Id: x $"),
        ];
        for (name, text) in files {
            world.write(name, text);
            // Git trusts its index only for files that are older than that.
            let file = std::fs::File::open(world.work.join(name)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30)).unwrap();
        }
        world.git(&["add", "."]);
        world.git(&["commit", "-qm", "Converted"]);
        run_in(&world, sandbox);
        world.ok(&["undo", "--yes"]);
        assert_eq!(
            files.map(|(name, _)| (name, world.read(name))),
            files.map(|(name, text)| (name, text.to_owned()))
        );
    }
}

#[test]
fn an_ignored_file_that_has_changed_since_blocks_nothing_and_can_be_asked_for() {
    for sandbox in SANDBOXES {
        let world = about_to_run("echo two > code; echo theirs > run.log");
        world.write("run.log", "first");
        run_in(&world, sandbox);
        world.write("run.log", "later");
        assert_has!(world.coder(&["undo", "--yes"]).exits(0).stderr, "changed since", "--file", "run.log");
        assert_eq!([world.read("code"), world.read("run.log")], ["one\n", "later"]);
        world.ok(&["undo", "--file", "run.log"]);
        assert_eq!(world.read("run.log"), "first");
        world.ok(&["redo", "--file", "run.log"]);
        assert_eq!([world.read("code"), world.read("run.log")], ["one\n", "later"]);
    }
}

#[test]
fn a_database_comes_back_with_its_journal_or_not_at_all() {
    for sandbox in SANDBOXES {
        let world = about_to_run("echo new > dev.db; rm dev.db-wal");
        let state = || [world.read("dev.db"), world.read("dev.db-wal"), world.read("dev.db-journal")];
        world.write("dev.db", "old");
        world.write("dev.db-wal", "old journal");
        run_in(&world, sandbox);
        let stranger = world.write("dev.db-journal", "of the new one");
        assert_has!(world.coder(&["undo", "--yes"]).exits(0).stderr, "dev.db");
        assert_eq!(state(), ["new\n", "", "of the new one"]);
        std::fs::remove_file(stranger).unwrap();
        world.ok(&["undo", "--yes"]);
        assert_eq!(state(), ["old", "old journal", ""]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_ignored_file_that_a_program_has_open_is_left_until_it_is_closed() {
    let world = about_to_run("echo new > dev.db");
    let path = world.write("dev.db", "old");
    run_in(&world, "auto");
    let open = std::fs::File::open(path).unwrap();
    assert_has!(world.coder(&["undo", "--yes"]).exits(0).stderr, "has it open");
    assert_eq!(world.read("dev.db"), "new\n");
    drop(open);
    // A program that another test is starting has a copy of the descriptor for a moment.
    eventually("it is undone", || {
        world.ok(&["undo", "--yes"]);
        world.read("dev.db") == "old"
    });
}

#[test]
fn a_credential_file_comes_back_and_is_never_in_the_store() {
    let world = about_to_run("rm .env keys/server.key notes");
    world.write("notes", "plain words");
    world.write(".env", "TOKEN=first-secret-value");
    world.write("keys/server.key", "second-secret-value");
    run_in(&world, "none");
    assert!(!world.work.join(".env").exists());
    world.ok(&["undo", "--yes"]);
    assert_eq!(
        [world.read(".env"), world.read("keys/server.key")],
        ["TOKEN=first-secret-value", "second-secret-value"]
    );
    let stored = stored_text(&world);
    assert!(stored.contains("plain words") && !stored.contains("secret-value"));
    assert_eq!(world.state_files_with("secret-value"), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_credential_is_in_neither_the_patch_nor_the_store_under_another_name() {
    let world = about_to_run("mv local.env notes; rm other.env .git/modules/sub/config");
    world.write("local.env", "TOKEN=first-secret-value");
    world.write("other.env", "TOKEN=second-secret-value");
    world.write(".git/modules/sub/config", "url = https://third-secret-value@example.test");
    run_in(&world, "none");
    assert!(!world.ok(&["diff"]).contains("secret-value"));
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read("local.env"), "TOKEN=first-secret-value");
    assert!(!stored_text(&world).contains("secret-value"));
}

#[test]
fn a_large_file_that_is_moved_and_then_written_comes_back_as_it_was() {
    for sandbox in SANDBOXES {
        for place in ["data", "node_modules"] {
            let world =
                about_to_run(&format!("mkdir {place}; mv dev.db {place}; echo gone > {place}/dev.db"));
            world.write("dev.db", noise(7, 2 << 20));
            run_in(&world, sandbox);
            world.ok(&["undo", "--yes"]);
            assert!(
                std::fs::read(world.work.join("dev.db")).unwrap() == noise(7, 2 << 20),
                "{place} in {sandbox}"
            );
        }
    }
}

#[test]
fn a_large_file_that_a_person_writes_after_it_was_moved_comes_back_with_their_change() {
    let world = about_to_run("mv dev.db moved.db");
    world.write("dev.db", noise(8, 33 << 20));
    run_in(&world, "auto");
    let mut moved = std::fs::File::options().append(true).open(world.work.join("moved.db")).unwrap();
    std::io::Write::write_all(&mut moved, b"mine").unwrap();
    drop(moved);
    world.ok(&["undo", "--yes"]);
    let written = [noise(8, 33 << 20), b"mine".to_vec()].concat();
    let bytes = |name: &str| std::fs::read(world.work.join(name)).unwrap();
    assert!(bytes("moved.db") == written);
    // Where no sandbox starts, a snapshot has a copy from before.
    assert!(written.starts_with(&bytes("dev.db")) && bytes("dev.db").len() >= 33 << 20);
}

#[test]
fn a_save_through_a_hard_link_elsewhere_between_two_commands_is_kept() {
    let gate = Gate::default();
    let world = World::doing([shell("touch first"), shell("echo agent >> notes").held(&gate)]);
    let twin = world.root.join("twin");
    std::fs::hard_link(world.write("notes", "old\n"), &twin).unwrap();
    let run = world.spawn(&["run", "--mode", "full", "--sandbox", "none", "Go"]);
    eventually("the first command has ended", || world.model.requests().len() == 2);
    std::fs::write(twin, "saved\n").unwrap();
    gate.open();
    run.wait().exits(0);
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read("notes"), "saved\n");
}

#[test]
fn a_save_through_a_hard_link_that_was_made_during_the_turn_needs_confirming() {
    let gate = Gate::default();
    let world = World::doing([shell("touch first"), shell("echo agent >> notes").held(&gate)]);
    world.write("notes", "old\n");
    let run = world.spawn(&["run", "--mode", "full", "--sandbox", "none", "Go"]);
    eventually("the first command has ended", || world.model.requests().len() == 2);
    sandboxes::sh(&world, "ln notes ../twin; echo saved > ../twin");
    gate.open();
    run.wait().exits(0);
    assert_has!(world.coder(&["undo"]).exits(4).stdout, "notes (ambiguous)");
    assert_eq!(world.read("notes"), "saved\nagent\n");
}

#[test]
fn a_write_through_a_link_that_is_gone_again_is_undone() {
    for sandbox in SANDBOXES {
        for place in [".", "node_modules"] {
            let world = about_to_run(&format!("ln code {place}/l; echo lost > {place}/l; rm {place}/l"));
            world.write("node_modules/file", "");
            run_in(&world, sandbox);
            assert_eq!(world.read("code"), "lost\n");
            world.ok(&["undo", "--yes"]);
            assert_eq!(world.read("code"), "one\n", "{place} in {sandbox}");
        }
    }
}

#[test]
fn a_redo_deletes_a_repository_whole_unless_it_has_been_worked_in() {
    let world = about_to_run("rm -rf inner");
    world.write("inner/file", "inner");
    for command in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Only here"]] {
        world.git(&[&["-C", "inner"], command].concat());
    }
    let before = git_state(&world, "inner");
    run_in(&world, "none");
    world.ok(&["undo", "--yes"]);
    world.git(&["-C", "inner", "status"]);
    world.ok(&["redo"]);
    assert!(!world.work.join("inner").exists());
    world.ok(&["undo", "--yes"]);
    assert_eq!(git_state(&world, "inner"), before);

    world.git(&["-C", "inner", "commit", "--allow-empty", "-qm", "Mine"]);
    let before = git_state(&world, "inner");
    assert_has!(world.coder(&["redo"]).exits(1).stdout, "conflict inner/.git");
    assert_eq!(git_state(&world, "inner"), before);
}

#[test]
fn a_credential_stays_out_of_the_store_behind_a_link_and_after_a_rename() {
    let world = World::doing([shell(
        "cd $(echo settings); echo MORE=1 | tee -a l*; cd -; mv other.env notes; echo MORE=2 >> notes",
    )]);
    world.write("settings/local", "TOKEN=first-secret-value\n");
    std::os::unix::fs::symlink("settings/local", world.work.join(".env")).unwrap();
    world.write("other.env", "TOKEN=second-secret-value\n");
    world.write("untouched.env", "TOKEN=third-secret-value\n");
    let before = tree(&world.work);
    run_in(&world, "none");
    assert!(!world.ok(&["diff"]).contains("secret-value"));
    assert!(!stored_text(&world).contains("secret-value"));
    let held = || {
        tree(world.places().undo_dir())
            .keys()
            .map(|it| world.places().undo_dir().join(it))
            .collect::<Vec<_>>()
    };
    let has_copy =
        |path: &std::path::PathBuf| std::fs::read(path).is_ok_and(|it| it.starts_with(b"TOKEN=third"));
    eventually("the copy of what was not destroyed has gone", || !held().iter().any(has_copy));
    world.ok(&["undo", "--yes"]);
    assert_eq!(tree(&world.work), before);
}

#[test]
fn a_credential_that_is_destroyed_as_the_daemon_dies_comes_back() {
    let world = World::doing([shell("sh script")]).with_nap();
    world.write("script", "rm .env; $NAP");
    world.write(".env", "TOKEN=first-secret-value");
    let id = world.ok(&["run", "--detach", "--mode", "full", "--sandbox", "none", "Go"]);
    world.await_sleepers(1);
    world.kill_daemon();
    world.coder(&["wait", &id]);
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read(".env"), "TOKEN=first-secret-value");
}

#[test]
fn a_file_that_is_written_through_another_of_its_names_comes_back() {
    for sandbox in SANDBOXES {
        let world = World::doing([shell("mkdir backup; ln notes backup"), shell("echo lost > backup/notes")]);
        world.write("notes", "precious");
        run_in(&world, sandbox);
        world.ok(&["undo", "--yes"]);
        assert_eq!(world.read("notes"), "precious", "{sandbox}");
    }
}

#[test]
fn odd_ways_to_lose_a_file_are_undone() {
    let scripts = [
        "git rm -rqf --cached build; rm -r build",
        "mv src lib; ln -s lib src",
        "mkdir other; touch other/rows; rm -r data; ln -s other data",
        "rm .coderd-notes",
        "cp -p same-size.log run.log",
    ];
    for (script, sandbox) in scripts.iter().flat_map(|script| SANDBOXES.map(|sandbox| (script, sandbox))) {
        let world = about_to_run(script);
        world.write(".gitignore", "build\n/data\n*.log\n");
        for name in ["build/tool", "src/main", "data/rows", ".coderd-notes"] {
            world.write(name, name);
        }
        world.git(&["add", "--force", "build"]);
        world.write("build/tool", "Not committed");
        for (name, text) in [("run.log", "ours"), ("same-size.log", "else")] {
            let file = std::fs::File::open(world.write(name, text)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30)).unwrap();
        }
        let before = files(&world.work);
        run_in(&world, sandbox);
        assert!(files(&world.work) != before, "{script} did nothing");
        world.ok(&["undo", "--yes"]);
        assert_eq!(files(&world.work), before, "{script} in {sandbox}");
    }
}

#[test]
fn a_redo_never_replaces_what_a_person_has_written_since() {
    let world = about_to_run("echo theirs > run.log");
    world.write("run.log", "first");
    run_in(&world, "auto");
    world.ok(&["undo", "--yes"]);
    world.write("run.log", "first, and mine");
    assert_has!(world.coder(&["redo", "--file", "run.log"]).exits(0).stderr, "changed since");
    assert_eq!(world.read("run.log"), "first, and mine");
}

#[test]
fn with_snapshots_a_ref_that_a_person_rewrites_meanwhile_needs_confirming() {
    let world = World::doing([shell(
        "git add code; touch began; until [ -e amended ]; do sleep 0.02; done; rm began amended",
    )]);
    world.write("code", "one");
    repository(&world);
    let run = world.spawn(&["run", "--mode", "full", "--sandbox", "none", "Go"]);
    eventually("the command runs", || world.work.join("began").exists());
    world.git(&["commit", "-q", "--amend", "-m", "Mine"]);
    world.write("amended", "");
    run.wait().exits(0);
    assert_has!(world.coder(&["undo"]).exits(4).stdout, "refs/heads/main (ambiguous)");
}

#[test]
fn what_a_tool_rebuilds_is_not_kept_but_is_named() {
    for sandbox in SANDBOXES {
        let world = about_to_run("rm -r node_modules; echo two > code");
        world.write("node_modules/left-pad/index.js", noise(4, 1 << 20));
        run_in(&world, sandbox);
        assert!(stored_bytes(&world) < 1 << 18);
        assert_has!(world.coder(&["undo", "--yes"]).exits(0).stderr, "node_modules");
    }
}

#[test]
fn a_file_that_is_too_large_to_keep_is_asked_about_once() {
    for sandbox in SANDBOXES {
        let model = Model::by_position([shell("sh ./script"), shell("sh ./script again"), say("Done.")]);
        let world = World::on(Api::Chat, model);
        world.settings(&format!("undo.max_file_size = 1\nsandbox.kind = '{sandbox}'"));
        world.write("script", "echo more >> huge");
        let size = || world.work.join("huge").metadata().unwrap().len();
        world.write("huge", noise(5, 2 << 20));

        let refused = world.coder(&["run", "--mode", "full", "Go"]);
        assert_has!(refused.stderr, "huge", "undo.max_file_size");
        assert_eq!(size(), 2 << 20, "{sandbox}");

        let (mut rpc, id) = world.session("full");
        rpc.submit(&id, "Go", json!({}));
        let request = rpc.next("approval.requested");
        assert_has!(request["accesses"].to_string(), "irreversible", "huge");
        world.ok(&["approve", request["approvalId"].as_str().unwrap()]);
        assert!(!types(&rpc.through("turn.ended")).contains(&"approval.requested"));
        assert_eq!(size(), (2 << 20) + 10);
    }
}

#[test]
fn no_snapshot_is_taken_of_a_home_folder_so_a_command_there_asks() {
    let mut world = World::on(Api::Chat, Model::by_position([shell("sh ./script"), say("Done.")]));
    world.env.set("HOME", world.work.to_str().unwrap());
    world.write("script", "rm diary");
    world.write("diary", noise(6, 5000));
    let run = || world.coder(&["run", "--mode", "full", "--sandbox", "none", "Go"]);
    assert_has!(run().stderr, "home folder");
    assert!(world.work.join("diary").exists());
    world.settings("permissions.allow = ['irreversible(~)']");
    run().exits(0);
    assert_eq!((world.work.join("diary").exists(), stored_bytes(&world) < 5000), (false, true));
    assert_has!(world.coder(&["undo"]).exits(0).stderr, "not kept");
}
