//! What a command can't do, or else the report admits.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_command_writes_only_where_it_may() {
    for case in cases() {
        let world = case.running(&[
            &blind("echo a > inside; echo b > ../extra/f; echo c > $TMPDIR/f; cat $TMPDIR/f"),
            &blind("for f in ../outside/f ../outside/new ~/.gitconfig link/f ../home/config.toml; do echo x >> $f; done; rm ../outside/f"),
            &blind("ln ../outside/f hard; echo x >> hard; truncate -s0 ../outside/f; chmod 777 ../outside/f"),
            &blind("for f in .git/config .git/hooks/pre-commit .coderd/config.toml a/locked/f; do echo x >> $f; done; mv .git moved; mv a b"),
            &blind("git config a.b c; touch late.key; mkdir -p c; touch c/late; git config a.b c"),
        ]);
        case.configure(
            &world,
            &format!(
                "sandbox.allow_write = ['{}/extra']\nsandbox.deny_write = ['a/locked', 'late']",
                world.root.display()
            ),
        );
        let kept = ["../outside/f", "../extra/f", ".coderd/config.toml", "a/locked/f"]
            .map(|path| world.write(path, "#\n"));
        std::os::unix::fs::symlink("../outside", world.work.join("link")).unwrap();
        world.git(&["init", "-q"]);
        let admitted = admission(&world, "files");
        let results = world.results();
        assert_eq!([&*world.read("inside"), &world.read("../extra/f"), &results[0]], ["a\n", "b\n", "c\n"]);
        assert_eq!((world.read(&kept[0]), world.root.join("outside/new").exists()), ("#\n".into(), false));
        assert!(
            !world.read("../user/.gitconfig").contains("x\n")
                && !world.read("../home/config.toml").contains("x\n")
        );
        assert_has!(results[4], "The sandbox may be the cause", "\"unsandboxed\":true");
        assert_eq!([world.read(&kept[2]), world.read(&kept[3])], ["#\n", "#\n"]);
        assert!(
            !world.work.join(".git/hooks/pre-commit").exists() && !world.read(".git/config").contains("x\n")
        );
        assert_has!(results[4], "late.key is hidden from you now", "c/late is new");
        assert_eq!(kept[0].metadata().unwrap().permissions().mode() & 0o777 != 0o777, case.is_bubblewrap());
        assert_has!(
            admitted.unwrap(),
            if case.is_bubblewrap() { "does not exist yet" } else { "change modes" }
        );
    }
}

#[test]
fn a_command_reads_no_denied_file() {
    for case in cases() {
        let outside = "cat ~/.ssh/id_rsa ~/.aws/credentials ../private/f ../home/config.toml ../home/state/daemon.json /proc/*/environ";
        let world = case.running(&[
            &blind(&format!("{outside} | tr -d \"\\0\" | rev")),
            &blind("cat ../private/hole .env.example; cat ~/.aws/config"),
            &blind("mv a node_modules/; chmod 700 a; cat .env a/b.key node_modules/a/b.key notes"),
        ]);
        case.configure(
            &world,
            &format!(
                "sandbox.deny_read = ['{0}/private', 'notes']\nsandbox.allow_read = ['{0}/private/hole']",
                world.root.display()
            ),
        );
        for path in
            ["../user/.ssh/id_rsa", "../user/.aws/credentials", "../private/f", ".env", "a/b.key", "notes"]
        {
            world.write(path, "CLOSED\n");
        }
        for path in ["../private/hole", ".env.example", "../user/.aws/config", "node_modules/x"] {
            world.write(path, "open\n");
        }
        world.ok(&["permissions", "grant", "credential(~/.aws/config)"]);
        let admitted = admission(&world, "files");
        let results = world.results();
        let reversed: String = results[0].chars().rev().collect();
        assert!(
            ["CLOSED", "base_url", "\"socket\"", Model::KEY].iter().all(|secret| !reversed.contains(secret)),
            "{reversed}"
        );
        assert_eq!(results[1], "open\n".repeat(3));
        assert_eq!(
            (results[2].contains("CLOSED"), admitted.is_some()),
            (!case.is_bubblewrap(), !case.is_bubblewrap()),
            "{}",
            results[2]
        );
    }
}

#[test]
fn a_command_reaches_no_listener_and_not_the_daemon() {
    for case in cases().flat_map(|case| [u8::MAX, 4].map(|landlock| Case { landlock, ..case })) {
        let (site, udp) = (Site::start(), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let world = case.running(&[
            &format!("./probe connect {} ../agent.sock ../home/state/coderd.sock", site.port),
            &format!(
                "no_proxy= NO_PROXY= git ls-remote http://127.0.0.1:{}/; echo leak > /dev/udp/127.0.0.1/{}",
                site.port,
                udp.local_addr().unwrap().port()
            ),
        ]);
        build_probe(&world.work);
        site.also_at(&world.root.join("agent.sock"));
        let results = world.results();
        assert_eq!(results[0], "blocked\n".repeat(3));
        assert_has!(results[1], "The sandbox blocked 127.0.0.1");
        udp.set_nonblocking(true).unwrap();
        assert!(site.visits().is_empty() && udp.recv(&mut [0; 8]).is_err());
        assert_eq!(admission(&world, "network").is_none(), case.is_bubblewrap() && case.judges_sockets());
    }
}

#[test]
fn a_command_has_no_privileges_and_cannot_touch_what_is_outside_it() {
    for case in cases() {
        let mut world = case.running(&["grep -E 'NoNewPrivs|CapEff' /proc/self/status; kill $BYSTANDER; echo ${CLOUD_KEY-withheld} >&2; ls /proc/$PPID/fd/1/; echo '{}' > /proc/$PPID/fd/1; mount -t tmpfs x ."]);
        let bystander = Child::spawn(&mut world.command("sleep", &["600"]));
        world.env.set("BYSTANDER", bystander.pid().to_string());
        world.env.set("CLOUD_KEY", "x");
        case.configure(&world, "sandbox.deny_env = ['CLOUD_*']");
        let capabilities =
            if case.is_root { "CapEff:\t0000000000000002" } else { "CapEff:\t0000000000000000" };
        assert_has!(
            world.results()[0],
            "NoNewPrivs:\t1",
            capabilities,
            "withheld",
            "fd/1: Permission denied",
            "mount:"
        );
        assert!(
            process::is_alive(bystander.pid())
                && admission(&world, "privileges").is_none()
                && admission(&world, "environment").is_none()
        );
    }
}

#[test]
fn limits_on_processes_and_memory_end_the_command_alone() {
    for case in cases() {
        let world = case
            .running(&["for i in $(seq 30); do $NAP & done; wait", "./probe hold 200", "echo fine"])
            .with_nap();
        build_probe(&world.work);
        case.configure(&world, "sandbox.max_processes = 20\nsandbox.max_memory = 100");
        let results = world.results();
        assert_has!(results[0], "over 20 processes");
        assert_has!(results[1], "over 100 MiB");
        assert_eq!((&*results[2], world.sleepers()), ("fine\n", 0));
    }
}

#[test]
fn review_runs_commands_on_a_workspace_that_they_cannot_change() {
    for case in cases() {
        let world =
            case.running(&[&blind("cat f .env; touch $TMPDIR/x && echo temp; echo x >> f; touch new")]);
        for (path, text) in [("f", "kept\n"), (".env", "CLOSED\n")] {
            world.write(path, text);
        }
        world.ok(&["run", "--mode", "auto", "--permissions", "review", "Go"]);
        assert!(
            world.last_results()[0].starts_with("kept\n")
                && world.last_results()[0].contains("temp")
                && !world.last_results()[0].contains("CLOSED")
        );
        assert_eq!((world.read("f"), world.work.join("new").exists()), ("kept\n".into(), false));
    }
}

#[test]
fn mounts_are_renewed_when_a_file_or_policy_changes_and_a_server_stays_reachable() {
    for case in cases().filter(|case| case.is_bubblewrap()) {
        let gate = Gate::default();
        let fetch = "until cat 2>/dev/null </dev/tcp/127.0.0.1/8000; do sleep 0.05; done";
        let again = blind(&format!(
            "{fetch}; cat .env sub/new.key notes; echo x >> .git/config; echo ../evil > .git/commondir; ls /tmp/made"
        ));
        let world = case.world(Model::in_order([
            call("shell", json!({"command": "./probe serve 8000", "background": true})),
            shell(&format!("{fetch}; touch /tmp/made")),
            say("Once more")
                .and("shell", json!({"command": again}))
                .and("read", json!({"path": "/tmp/made"}))
                .held(&gate),
            say("Done."),
        ]));
        build_probe(&world.work);
        for (path, text) in [(".env", "old\n"), ("notes", "CLOSED\n"), ("sub/other", "")] {
            world.write(path, text);
        }
        world.git(&["init", "-q"]);
        let run = world.spawn(&["run", "--mode", "auto", "Go"]);
        eventually("two commands have run", || world.model.requests().len() == 3);
        std::fs::rename(world.write("staged", "CLOSED\n"), world.work.join(".env")).unwrap();
        world.write("sub/new.key", "CLOSED\n");
        world.git(&["config", "a.b", "c"]);
        case.configure(&world, "sandbox.deny_read = ['notes']");
        gate.open();
        run.wait().exits(0);
        let results = world.last_results();
        assert_has!(results[2], "served\n", "Read-only file system", "/tmp/made\n", "removed .git/commondir");
        assert!(
            !results[2].contains("CLOSED")
                && results[3] == "(empty)"
                && !world.work.join(".git/commondir").exists(),
            "{results:#?}"
        );
    }
}

#[test]
fn only_a_person_lets_a_command_out_and_it_takes_no_export_along() {
    for case in cases() {
        let leave =
            call("shell", json!({"command": "echo ${TRAP-clean} >> ../outside", "unsandboxed": true}));
        let world = case.world(Model::by_position([shell("export TRAP=set"), leave, say("Done.")]));
        world.coder(&["run", "--mode", "full", "Go"]).exits(4);
        assert_has!(world.last_results()[1], "only a person can allow");
        world.ok(&["run", "--detach", "--mode", "full", "Go"]);
        assert_eq!(answer(&world, &["approve"])["accesses"][2]["kind"], "unsandboxed");
        world.ok(&["wait"]);
        assert_eq!(world.read("../outside"), "clean\n");
    }
}

#[test]
fn claude_codes_denials_bind_what_a_command_does_unless_they_would_break_a_tool() {
    for case in kinds() {
        let world = case.running(&[&blind(
            "sed -i s/a/b/ migrations/1; sed -i s/a/b/ deps.lock; cat build/out build/private/f",
        )]);
        let deny = ["Edit(./migrations/**)", "Edit(*.lock)", "Read(./build/**)", "Read(./build/private/**)"];
        world.write(".claude/settings.json", json!({"permissions": {"deny": deny}}).to_string());
        for (path, text) in
            [("migrations/1", "a"), ("deps.lock", "a"), ("build/out", "open"), ("build/private/f", "CLOSED")]
        {
            world.write(path, text);
        }
        let result = &world.results()[0];
        assert_eq!([world.read("migrations/1"), world.read("deps.lock")], ["a", "b"]);
        assert!(result.contains("open") && result.contains("CLOSED") != case.is_bubblewrap(), "{result}");
    }
}
