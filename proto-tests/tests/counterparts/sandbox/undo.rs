//! What only interception can do for undo, and what a sandbox may take of the machine.

use std::process::Command;

use coderd_proto_tests::*;
use serde_json::json;

use super::{Mount, cases};

#[test]
fn what_a_person_saves_during_a_command_is_neither_in_the_diff_nor_undone() {
    for case in cases() {
        let server = call("shell", json!({"command": "echo up > served; $NAP", "background": true}));
        let waiting =
            shell("sed -i s/first/FIRST/ shared; touch began; until [ -e saved ]; do sleep 0.02; done");
        let world = case.world(Model::by_position([server, waiting, say("Done.")])).with_nap();
        world.write("shared", "first\n2\n3\n4\nlast\n");
        world.write("mine", "old");
        let run = world.spawn(&["run", "--mode", "full", "Go"]);
        eventually("both have begun", || world.work.join("began").exists() && world.read("served") == "up\n");
        world.write("mine", "new");
        world.write("saved", "");
        run.wait().exits(0);
        world.write("shared", world.read("shared").replace("last", "LAST"));
        assert!(!world.ok(&["diff"]).contains("mine"));
        assert_eq!(
            world.ok(&["undo"]),
            "delete   began (observed)\ndelete   served (observed)\nmerge    shared (observed)"
        );
        assert_eq!([world.read("mine"), world.read("shared")], ["new", "first\n2\n3\n4\nLAST\n"]);
        assert!(world.work.join("saved").exists());
    }
}

#[test]
fn what_a_command_does_alone_is_undone_with_no_confirming() {
    let commands = [
        "mv a renamed; mv renamed again; echo more >> again",
        "mv b c; mv folder moved; mv d moved/",
        "cp e copy; ln e linked; ln -s e symbolic; sleep 0.1; chmod +x e; sed -i s/e/E/ e",
        "echo new > draft; mv draft final; mv -n f final; mv g nowhere/g; rm h; : > i",
        "echo more >> j; exec 3>>j 4<j; mv j read; echo 1 > scratch; sleep 0.1; exec 5>>scratch 6<scratch; rm scratch",
    ];
    let names = ["a", "b", "c", "d", "e", "f", "folder/inner", "g", "h", "i", "j"];
    for case in cases() {
        let world = case.running(&commands);
        for name in names {
            world.write(name, name);
        }
        world.ok(&["run", "--mode", "full", "--no-verify", "Go"]);
        assert_eq!(world.read("again"), "amore\n");
        world.ok(&["undo"]);
        assert_eq!(names.map(|name| world.read(name)), names);
        assert_eq!(world.work.read_dir().unwrap().count(), names.len());
    }
}

#[test]
fn what_changes_in_a_file_that_a_job_keeps_open_needs_confirming() {
    for case in cases() {
        let job = call("shell", json!({"command": "exec 3>>notes; touch opened; $NAP", "background": true}));
        let wait_for =
            |name: &str| shell(&format!("touch before-{name}; until [ -e {name} ]; do sleep 0.02; done"));
        let world = case
            .world(Model::by_position([job, wait_for("opened"), wait_for("saved"), say("Done.")]))
            .with_nap();
        world.write("notes", "old");
        let run = world.spawn(&["run", "--mode", "full", "Go"]);
        eventually("the job has it open", || world.work.join("before-saved").exists());
        world.write("notes", "mine");
        world.write("saved", "");
        run.wait().exits(0);
        assert_has!(world.coder(&["undo"]).exits(4).stdout, "notes (ambiguous)");
        assert_eq!(world.read("notes"), "mine");
    }
}

#[test]
fn a_save_to_a_file_that_a_command_is_writing_needs_confirming() {
    let holds_open =
        "exec 3>>notes; echo its >&3; sleep 0.3; touch began; until [ -e saved ]; do sleep 0.02; done";
    let keeps_writing = "for i in 1 2 3 4 5 6 7 8; do echo its >> notes; sleep 0.05; done; touch began
        until [ -e saved ]; do echo its >> notes; sleep 0.05; done";
    let replaces_twice =
        "sed -i s/old/its/ notes; touch began; until [ -e saved ]; do :; done; sed -i s/x/y/ notes";
    let opens_twice = &format!("exec 4>>notes; {holds_open}");
    let truncates = &holds_open.replace("echo its >&3", "perl -e 'truncate \"notes\", 0'");
    let makes_anew = "rm notes; echo its > notes; : > began; until [ -e saved ]; do :; done";
    for case in cases() {
        for (command, saved_as) in [
            (makes_anew, "notes"),
            (makes_anew, "draft"),
            (holds_open, "notes"),
            (holds_open, "draft"),
            (keeps_writing, "notes"),
            (replaces_twice, "notes"),
            (opens_twice, "notes"),
            (truncates, "notes"),
            (holds_open, ""),
            (opens_twice, ""),
            (truncates, ""),
        ] {
            let world = case.running(&[command]);
            world.write("notes", "old\n");
            let run = world.spawn(&["run", "--mode", "full", "Go"]);
            eventually("it has written", || world.work.join("began").exists());
            world.read("notes");
            if !saved_as.is_empty() {
                std::fs::rename(world.write(saved_as, "mine\n"), world.work.join("notes")).unwrap();
            }
            world.write("saved", "");
            run.wait().exits(0);
            world.coder(&["undo"]);
            let expected = if saved_as.is_empty() { "old" } else { "mine" };
            assert_eq!(world.read("notes").lines().next(), Some(expected), "{command}, saved as {saved_as}");
        }
    }
}

#[test]
fn a_save_to_a_file_that_a_command_writes_and_then_moves_or_deletes_comes_back() {
    let writes = "exec 3>>notes; echo its >&3; touch began; until [ -e saved ]; do sleep 0.02; done";
    for case in cases() {
        for end in ["mv notes moved", "rm notes"] {
            let world = case.running(&[&format!("{writes}; {end}")]);
            world.write("notes", "old\n");
            let run = world.spawn(&["run", "--mode", "full", "Go"]);
            eventually("it has written", || world.work.join("began").exists());
            world.write("notes", "mine\n");
            world.write("saved", "");
            run.wait().exits(0);
            assert_has!(world.coder(&["undo"]).exits(0).stderr, "may be someone else's");
            assert_eq!(world.read("notes"), "mine\n");
            world.ok(&["undo", "--file", "notes", "--yes"]);
            assert_eq!(world.read("notes"), "old\n");
        }
    }
}

#[test]
fn a_save_to_a_file_that_a_command_makes_and_then_deletes_is_named_and_can_be_brought_back() {
    let command =
        "exec 3>>notes; echo its >&3; touch began; until [ -e saved ]; do sleep 0.02; done; rm notes";
    for case in cases() {
        let world = case.running(&[command]);
        let run = world.spawn(&["run", "--mode", "full", "Go"]);
        eventually("it has written", || world.work.join("began").exists());
        world.write("notes", "mine\n");
        world.write("saved", "");
        run.wait().exits(0);
        let undone = world.coder(&["undo"]).exits(0);
        assert!(!world.work.join("notes").exists());
        let (_, advice) = undone.stderr.split_once("may have written it too (with --turn ").unwrap();
        world.ok(&["undo", "--turn", advice.split(' ').next().unwrap(), "--file", "notes"]);
        assert_eq!(world.read("notes"), "mine\n");
    }
}

#[test]
fn a_file_that_a_job_and_a_later_command_write_at_once_is_undone() {
    let log = "touch began; until [ -e stop ]; do printf .; sleep 0.001; done >> notes; touch ended";
    let wait_for = |name| format!("until [ -e {name} ]; do sleep 0.02; done");
    for case in cases() {
        for rest in ["sleep 0.1".to_owned(), format!("touch stop; {}", wait_for("ended"))] {
            let script = [
                call("shell", json!({"command": log, "background": true})),
                shell(&format!("{}; echo mark >> notes; {rest}", wait_for("began"))),
                shell(&format!("touch stop; {}", wait_for("ended"))),
                say("Done."),
            ];
            let world = case.world(Model::by_position(script));
            world.write("notes", "old\n");
            world.ok(&["run", "--mode", "full", "--no-verify", "Go"]);
            let whole = world.read("notes");
            world.ok(&["undo", "--yes"]);
            assert_eq!(world.read("notes"), "old\n");
            world.ok(&["redo"]);
            assert_eq!(world.read("notes"), whole);
        }
    }
}

/// With so many files, some of the saves land in each short moment between the daemon's steps.
#[test]
fn no_save_is_lost_among_many_files_that_a_command_keeps_appending_to() {
    let command = "for name in notes*; do until [ -e saved ]; do echo its >> $name; sleep 0.02; done & done
        touch began; wait";
    let names: Vec<_> = (0..30).map(|nth| format!("notes{nth}")).collect();
    for case in cases() {
        let world = case.running(&[command]);
        for name in &names {
            world.write(name, "old\n");
        }
        let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
        eventually("it has begun", || world.work.join("began").exists());
        for name in &names {
            let length = world.read(name).len();
            eventually("it has written again", || world.read(name).len() > length);
            world.write(name, "mine\n");
        }
        world.write("saved", "");
        run.wait().exits(0);
        for name in &names {
            world.coder(&["undo", "--file", name]);
            assert_has!(world.read(name), "mine");
        }
    }
}

#[test]
fn files_come_back_in_a_read_only_folder_and_when_nobody_may_read_them() {
    use std::os::unix::fs::PermissionsExt;

    for case in cases() {
        let world =
            case.running(&["chmod u+w locked; rm -f locked/file sealed; touch locked/new; chmod u-w locked"]);
        world.write("locked/file", "one");
        world.write("sealed", "two");
        for (name, mode) in [("locked", 0o555), ("sealed", 0)] {
            std::fs::set_permissions(world.work.join(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        let before = tree(&world.work);
        world.results();
        assert!(!world.work.join("sealed").exists());
        world.ok(&["undo"]);
        assert_eq!(tree(&world.work), before);
    }
}

#[test]
fn two_sessions_at_once_each_undo_only_their_own() {
    for case in cases() {
        let waiting = shell("touch first; until [ -e second ]; do sleep 0.02; done");
        let world = case.world(Model::in_order([waiting, shell("touch second"), say("Done."), say("Done.")]));
        let first = world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
        eventually("the first command runs", || world.work.join("first").exists());
        world.ok(&["run", "--mode", "auto", "Go"]);
        world.ok(&["wait", &first]);
        assert_eq!(world.ok(&["undo", &first]), "delete   first (observed)");
    }
}

#[test]
fn every_way_of_changing_a_file_is_seen() {
    const SCRIPT: &str = r#"
import ctypes, mmap, os, struct
libc = ctypes.CDLL(None)
folder = os.open("sub", os.O_RDONLY)
how = struct.pack("QQQ", os.O_WRONLY | os.O_TRUNC, 0, 0)
assert libc.syscall(437, -100, b"openat2", how, ctypes.c_size_t(len(how))) >= 0
assert libc.renameat2(-100, b"left", -100, b"right", 2) == 0
os.truncate("truncate", 1)
os.unlink("relative", dir_fd=folder)
os.fchmod(os.open("fchmod", os.O_RDONLY), 0o700)
with open("mmap", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[0:1] = b"!"
os.write(os.open(f"/proc/self/fd/{os.open('reopened', os.O_RDONLY)}", os.O_WRONLY), b"!")
os.link("linked", "other name")
os.symlink("pointed", "pointer")
for name in ["other name", "pointer"]:
    open(name, "w").close()
os.rename("sub", "moved")
print("all done")
"#;
    let names = [
        "openat2",
        "left",
        "right",
        "truncate",
        "sub/relative",
        "sub/stays",
        "fchmod",
        "mmap",
        "reopened",
        "linked",
        "pointed",
    ];
    for case in cases() {
        let world = case.running(&["python3 script.py"]);
        world.write("script.py", SCRIPT);
        for name in names {
            world.write(name, name);
        }
        let before = tree(&world.work);
        assert_has!(world.results_in("auto")[0], "all done");
        world.ok(&["undo"]);
        assert_eq!(tree(&world.work), before);
    }
}

#[test]
fn a_command_in_the_home_folder_can_be_undone() {
    for case in cases() {
        let mut world = case.running(&["sh tidy"]);
        world.env.set("HOME", world.work.to_str().unwrap());
        world.write("tidy", "rm -r Documents");
        world.write("Documents/diary", "Dear diary");
        world.results_in("auto");
        assert!(!world.work.join("Documents").exists());
        world.ok(&["undo"]);
        assert_eq!(world.read("Documents/diary"), "Dear diary");
    }
}

#[test]
fn a_sandbox_cannot_fill_the_disk_through_its_temporary_folder() {
    for case in cases() {
        let world =
            case.running(&["while :; do head -c 1000000 /dev/zero >> $TMPDIR/fill; sleep 0.01; done"]);
        case.configure(&world, "sandbox.max_temp = 8");
        assert_has!(world.results_in("auto")[0], "sandbox.max_temp");
    }
}

#[test]
fn when_memory_runs_out_the_kernel_picks_a_command_before_the_daemon() {
    for case in cases() {
        let world = case.running(&["cat /proc/self/oom_score_adj"]);
        let of_command: i32 = world.results()[0].trim().parse().unwrap();
        let of_daemon: i32 =
            world.read(format!("/proc/{}/oom_score_adj", world.daemon())).trim().parse().unwrap();
        assert!(of_command > of_daemon, "{of_command} and {of_daemon}");
    }
}

#[test]
fn sessions_in_one_folder_share_their_watches() {
    const FOLDERS: usize = 100;
    let gate = Gate::default();
    let world = World::on(Api::Chat, Model::by_position([shell("touch made"), say("Done.").held(&gate)]));
    for nth in 0..FOLDERS {
        world.write(format!("{nth}/file"), "");
    }
    for _ in 0..5 {
        world.ok(&["run", "--detach", "--mode", "full", "Go"]);
    }
    eventually("each has run its command", || world.model.requests().len() == 10);
    let watches = || -> usize {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", world.daemon())).unwrap().flatten();
        let listings = descriptors.filter_map(|it| std::fs::read_to_string(it.path()).ok());
        listings.map(|it| it.matches("inotify wd").count()).sum()
    };
    // A running command has a copy of the descriptor, which lists the same watches again.
    eventually("each folder is watched once for changes, and once for reads", || {
        (2 * FOLDERS..3 * FOLDERS).contains(&watches())
    });
    gate.open();
}

/// A file system of 64 MiB, for as long as this is held.
fn small_disk() -> Mount {
    let folder = tempfile::tempdir_in("/opt").unwrap().keep();
    Mount::by(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]), &folder)
}

#[test]
fn a_command_that_fills_the_disk_is_recorded_and_undone() {
    for sandbox in ["bubblewrap", "none"] {
        let disk = small_disk();
        let script = [shell("rm precious; cat /dev/zero > filler"), say("Done.")];
        let world = World::within(&disk.0, Api::Chat, Model::by_position(script));
        world.write("precious", "gold");
        world.coder(&["run", "--mode", "full", "--sandbox", sandbox, "Go"]);
        world.ok(&["undo", "--yes"]);
        assert_eq!((&*world.read("precious"), world.work.join("filler").exists()), ("gold", false));
    }
}

#[test]
fn nothing_is_erased_for_room_that_it_would_not_make() {
    let disk = small_disk();
    let script = [shell("rm precious"), say("One"), shell("echo more >> notes"), say("Two")];
    let world = World::within(&disk.0, Api::Chat, Model::in_order(script));
    world.write("precious", "gold");
    world.write("notes", "kept");
    world.results();
    let filler = world.write("../filler", vec![1; 56 << 20]);
    assert_has!(world.coder(&["run", "--continue", "Go on"]).stderr, "no room");
    std::fs::remove_file(filler).unwrap();
    world.ok(&["undo"]);
    assert_eq!([world.read("precious"), world.read("notes")], ["gold", "kept"]);
}

#[test]
fn a_prune_works_on_a_full_disk() {
    let disk = small_disk();
    let world = World::within(&disk.0, Api::Chat, Model::by_position([shell("rm large"), say("Done.")]));
    let mut bytes = vec![0; 8 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    world.write("large", &bytes);
    world.results();
    let id = world.latest();
    assert!(std::fs::write(world.root.join("filler"), vec![1; 64 << 20]).is_err());
    assert_eq!(world.ok(&["sessions", "prune", "--older-than", "0"]), id);
    std::fs::write(world.root.join("room"), &bytes[..4 << 20]).unwrap();
}
