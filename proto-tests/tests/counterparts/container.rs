//! Podman, with a store of its own and an image that is made from this machine's programs.

use coderd_proto_tests::*;

/// Of the image: a few programs, and their libraries.
const BUILD: &str = r#"set -e
mkdir -p ../image/etc; echo in-the-image > ../image/etc/mark
for program in $(which bash cat curl mv rev rm sleep touch); do echo $program; ldd $program "$0" | grep -o '/[^ :]*lib[^ :]*'; done | sort -u |
    xargs cp --parents --dereference --target-directory ../image
tar -C ../image -c . | podman import --quiet --change 'ENV PATH=/usr/bin:/bin' - localhost/test"#;

fn contained(commands: &[&str], more: &str) -> World {
    let mut world = World::doing(commands.iter().map(|it| shell(it))).with_nap();
    let root = world.root.display().to_string();
    let storage = format!("[storage]\ndriver = 'vfs'\ngraphroot = '{root}/store'\nrunroot = '{root}/run'\n");
    let engine = "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']\n[engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n";
    for (name, text) in [("CONTAINERS_STORAGE_CONF", &*storage), ("CONTAINERS_CONF", engine)] {
        let path = world.write(format!("../{name}"), text);
        world.env.set(name, path.to_str().unwrap());
    }
    Child::spawn(&mut world.command("bash", &["-c", BUILD, world.program("coderd").to_str().unwrap()]))
        .wait()
        .exits(0);
    world.settings(&format!("sandbox.kind = 'container'\nsandbox.container.image = 'localhost/test'\nsandbox.pass_env = ['NAP']\n{more}"));
    world
}

#[test]
fn a_container_has_the_workspace_and_the_proxy_and_little_else() {
    let (allowed, other) = (Site::start(), Site::start());
    let fetch = format!("curl -s {}; curl -s {}; echo", allowed.url(), other.url());
    let commands = [
        "cat /etc/mark; echo \"[$CODERD_HOME]\"; touch made",
        "cat .env ../home/config.toml",
        "touch .git/hooks/x; mv .git moved",
        &fetch,
    ];
    let world = contained(&commands, &format!("permissions.allow = ['port({})']", allowed.port));
    world.git(&["init", "-q"]);
    world.write(".env", "plain words");
    let results = world.results_in("full");
    assert_eq!(results[0], "in-the-image\n[]\n");
    assert!(!results[1].contains("plain words") && !results[1].contains("scripted"), "{results:?}");
    assert_has!(results[2], "Read-only file system", "busy");
    assert_eq!((allowed.visits().len(), other.visits().len()), (1, 0), "{results:?}");
    assert_has!(world.ok(&["status"]), "container", "can be undone");
    assert!(world.work.join("made").exists());
    world.ok(&["undo", "--yes"]);
    assert!(!world.work.join("made").exists());
    world.settings("sandbox.container.image = 'localhost/missing'");
    assert_has!(world.coder(&["run", "--sandbox", "container", "Go"]).exits(5).stderr, "localhost/missing");
}

#[test]
fn a_credential_that_is_saved_during_a_command_is_hidden_and_its_own_key_is_not() {
    const SCRIPT: &str =
        "echo made > test.key; touch began; until [ -e saved ]; do sleep 0.02; done; rev .env test.key";
    let world = contained(&[&format!("bash -c \"$(cat <<< '{SCRIPT}')\"")], "");
    let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
    eventually("it has begun", || world.work.join("began").exists());
    sandboxes::sh(&world, "echo drawkcab > .env; touch saved");
    run.wait().exits(0);
    let result = &world.last_results()[0];
    assert!(result.contains("edam") && !result.contains("backward"), "{result}");
}

#[test]
fn auto_mode_needs_no_approval_in_one_and_it_goes_with_the_daemon() {
    let world = contained(&["sleep ${NAP#sleep }"], "");
    world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
    world.await_sleepers(1);
    world.kill_daemon();
    world.await_sleepers(0);
    eventually("it has been removed", || {
        world.command("podman", &["ps", "--all", "--quiet"]).output().unwrap().stdout.is_empty()
    });
}
