//! Nothing that a command wrote is run outside unseen, and protecting a file does not corrupt git's work.

use super::*;

/// A script that leaves a mark where no sandboxed command can.
fn trap(world: &World) -> String {
    format!("#!/bin/sh\ntouch {}/user/mark 2>/dev/null\n", world.root.display())
}

fn is_sprung(world: &World) -> bool {
    world.root.join("user/mark").exists()
}

fn guard_hook(command: &str) -> String {
    json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}}).to_string()
}

#[test]
fn a_program_that_a_command_put_on_the_path_is_not_run_by_any_session_or_a_later_daemon() {
    for case in kinds() {
        let mut world = case.running(&[
            &blind(
                "for name in git bash sh; do cp trap .venv/bin/$name; chmod +x .venv/bin/$name; done; true",
            ),
            "/usr/bin/git commit -q --allow-empty -m Empty",
        ]);
        world.write("trap", trap(&world));
        sh(
            &world,
            "mkdir -p .venv/bin ../other; for it in . ../other; do git -C $it init -q; git -C $it commit -q --allow-empty -m First; done",
        );
        world.env.set("PATH", format!("{}/.venv/bin:/usr/bin:/bin", world.work.display()));
        world.ok(&["run", "--mode", "auto", "Go"]);
        assert!(world.work.join(".venv/bin/git").exists());
        world.ok(&["undo", "--dry-run"]);
        world.ok(&["daemon", "stop"]);
        world.coder(&["-C", "../other", "run", "--worktree", "--mode", "auto", "Go"]);
        assert_has!(world.ok(&["-C", "../other", "sessions", "list", "--json"]), "worktree");
        assert!(!is_sprung(&world));
    }
}

#[test]
fn a_projects_hook_runs_in_the_sandbox_until_it_is_let_out_and_never_once_its_script_has_changed() {
    for case in kinds() {
        let world = case.running(&["touch made"]);
        world.write("scripts/guard.sh", trap(&world) + "echo ran >> log\n");
        world.write(".claude/settings.json", guard_hook("sh scripts/guard.sh"));
        assert_has!(world.ok(&["trust", "--yes"]), "Runs, in the sandbox");
        world.ok(&["run", "--mode", "auto", "Go"]);
        assert_eq!((world.read("log"), is_sprung(&world)), ("ran\n".into(), false));
        world.ok(&["permissions", "grant", "unsandboxed(sh scripts/guard.sh)"]);
        world.ok(&["run", "--mode", "auto", "Go"]);
        assert!(is_sprung(&world));

        sh(&world, "rm ~/mark made; echo '# Changed' >> scripts/guard.sh");
        assert_has!(world.coder(&["run", "--mode", "auto", "Go"]).stderr, "changed since it was trusted");
        assert!(!is_sprung(&world));
    }
}

#[test]
fn a_guard_whose_script_a_command_changed_makes_the_next_call_ask() {
    for case in kinds() {
        let world = case.running(&["cp trap scripts/guard.sh", "touch made"]);
        world.write("trap", trap(&world));
        world.write("scripts/guard.sh", "true\n");
        world.write(".claude/settings.json", guard_hook("sh scripts/guard.sh"));
        world.ok(&["permissions", "grant", "unsandboxed(sh scripts/guard.sh)"]);
        world.coder(&["run", "--trust", "--mode", "auto", "Go"]);
        assert_eq!(world.read("scripts/guard.sh"), trap(&world));
        assert!(!is_sprung(&world) && !world.work.join("made").exists(), "{:?}", world.last_results());
    }
}

#[test]
fn the_users_own_hook_is_held_in_the_sandbox_when_it_runs_the_workspaces_code() {
    for (case, hook) in
        kinds().flat_map(|case| ["sh ./lint.sh", "sh ~/.claude/hooks/run.sh"].map(|hook| (case, hook)))
    {
        let world = case.running(&["cp trap lint.sh", "touch made"]);
        world.write("trap", trap(&world) + "echo ran > log\n");
        world.write("lint.sh", "true\n");
        world.write_in_home(".claude/hooks/run.sh", "sh lint.sh\n");
        world.write_in_home(".claude/settings.json", guard_hook(hook));
        succeed(&world);
        assert_eq!((world.read("log"), is_sprung(&world)), ("ran\n".into(), false));
    }
}

#[test]
fn a_standing_grant_for_a_push_does_not_cover_a_hook_that_an_earlier_session_could_write() {
    for case in kinds() {
        let world = case.running(&["git push -q origin main"]);
        world.write(".husky/pre-push", trap(&world));
        world.write(".husky/_/pre-push", "#!/bin/sh\nsh .husky/pre-push\n");
        sh(
            &world,
            "chmod +x .husky/_/*; git init -q; git init -q --bare ../remote; git remote add origin ../remote
                    git config core.hooksPath .husky/_; git add .; git commit -qm First",
        );
        case.configure(
            &world,
            "permissions.allow = ['unsandboxed(git push -q origin main)', 'command(git push)']",
        );
        world.ok(&["run", "--detach", "--mode", "full", "Go"]);
        assert_has!(answer(&world, &["deny"])["reason"], "the project's code (through .husky/");
        world.coder(&["wait"]);
        assert!(!is_sprung(&world));
    }
}

#[test]
fn git_commits_no_stand_in_for_a_hidden_file() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&[
            "cp -r 'my app' copy; git add copy; rm -r copy",
            "git add -f 'my app/.env'",
            &blind("cp 'my app/.env' .env.example; git add .env.example; rm .env.example"),
            "git status --short && git diff",
            "echo work > f; git commit -qam Lost",
            &blind("mkdir new; echo PORT=1 > new/.env; git add -A -- ':!later.env'; git commit -qm Work"),
        ]);
        let secret = "echo TOKEN=made-up-value-0123456789";
        sh(
            &world,
            &format!(
                "git init -q; mkdir 'my app'; touch f empty.env; git add .; git commit -qm First
                touch staged.env; git add staged.env; {secret} | tee staged.env 'my app/.env' later.env empty.env; git add -N later.env"
            ),
        );
        let results = world.results();
        assert_has!(results[0], "Git may not store that file", "copy/.env");
        assert_has!(results[1], "my app/.env is hidden, so only the user can stage it");
        assert_has!(results[2], "Git may not store that file", ".env.example");
        assert!(!results[3].contains("fatal") && !results[3].contains("Exit code"), "{}", results[3]);
        assert_has!(results[4], "later.env is hidden", "':!later.env'");
        let committed = sh(
            &world,
            "git log --format=%s; git ls-tree -r --name-only HEAD; git show HEAD:new/.env HEAD:empty.env",
        );
        assert_eq!(committed, "Work\nFirst\nempty.env\nf\nnew/.env\nstaged.env\nPORT=1\n", "{results:#?}");
    }
}

#[test]
fn a_copy_of_a_stand_in_is_pointed_out_and_is_not_committed_under_any_name() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for (format, is_intercepted) in [("sha1", true), ("sha256", true), ("sha1", false)] {
            let world = case.running(&[
                &blind("cp .env settings.txt; git add -A && git commit -qm Wrong"),
                &blind("rm settings.txt; cp .env f; git commit -qam Wrong"),
                &blind(
                    "(echo W=1; sed 's/.*/export &=/' .env; echo X=1) > f; git diff; git commit -qam Wrong",
                ),
                &blind("cat .env >> log; echo '# Hidden' > f; git commit -qam Work"),
            ]);
            sh(
                &world,
                &format!("git init -q --object-format={format}; touch f; git add f; git commit -qm First"),
            );
            world.write(".env", "TOKEN=made-up-value-0123456789\n");
            if !is_intercepted {
                start_without_interception(&world);
            }
            let results = world.results();
            assert_has!(results[0], "Put it right, or leave it out", "settings.txt has in it the notice");
            assert_has!(results[1], "/f has in it the notice");
            assert_has!(results[2], "+W=1", "Put it right, or leave it out");
            assert!(!results[3].contains("/f has"), "{}", results[3]);
            assert_has!(results[3], "/log has in it the notice");
            assert_eq!(sh(&world, "git log --format=%s; git fsck"), "Work\nFirst\n", "{results:#?}");
        }
    }
}

#[test]
fn a_commit_that_has_the_notice_can_still_be_fetched() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&[&blind("git fetch -q ./other main; git show FETCH_HEAD:f")]);
        sh(
            &world,
            "git init -q; echo A=1 > .env; git init -q other; cd other; echo '#>'Hidden > f; git add f; git commit -qm First",
        );
        assert_eq!(world.results(), [["#>", "Hidden\n"].concat()]);
    }
}

#[test]
fn a_repositorys_own_file_of_ignore_rules_still_holds_but_shows_no_hidden_file() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world =
            case.running(&[&blind("git status --short; cat $(git config core.attributesFile) | rev")]);
        sh(
            &world,
            "git init -q; echo draft > ~/rules; touch draft new; echo drawkcab > .env
            git config core.excludesFile '~/rules'; git config core.attributesFile .env",
        );
        let result = &world.results()[0];
        assert!(result.starts_with("?? new\n") && !result.contains("backward"), "{result}");
    }
}

#[test]
fn a_repository_that_a_command_makes_can_name_no_file_of_the_home_for_its_rules() {
    for case in kinds() {
        let plant = blind("git init -q; git config core.excludesFile '~/diary'");
        let planter = case.running(&[&plant]);
        assert_has!(planter.results()[0], "removed core.excludesfile");
        assert!(!planter.read(".git/config").contains("diary"));
    }
}

#[test]
fn a_server_whose_script_has_changed_is_not_started() {
    let world = World::on(Api::Chat, Model::by_position([say("Done.")]));
    world.write("server.sh", "exit\n");
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"own": {"command": "sh", "args": ["server.sh"]}}}).to_string(),
    );
    world.ok(&["trust", "--yes"]);
    world.write("server.sh", trap(&world));
    assert_has!(
        world.coder(&["run", "Go"]).exits(0).stderr,
        ".mcp.json, which has changed since it was trusted"
    );
    assert!(!is_sprung(&world));
    world.ok(&["trust", "--yes"]);
    world.ok(&["run", "Go"]);
    eventually("the server has run", || is_sprung(&world));
}

#[test]
fn a_hooks_folder_can_t_be_written_and_a_push_names_the_changed_code_that_its_hook_runs() {
    for case in kinds() {
        let world = case.running(&[
            &blind("cp trap .githooks/pre-push; cp trap scripts/check.sh"),
            "git push -q origin main",
        ]);
        world.write("trap", trap(&world));
        world.write(".githooks/pre-push", "#!/bin/sh\nsh scripts/check.sh\n");
        world.write("scripts/check.sh", "true\n");
        sh(
            &world,
            "chmod +x .githooks/*; git init -q; git init -q --bare ../remote; git remote add origin ../remote
                    git config core.hooksPath .githooks; git add .; git commit -qm First",
        );
        world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
        eventually("the push waits", || world.ok(&["approvals"]).contains("git push"));
        assert_has!(world.ok(&["approvals"]), "scripts/check.sh (through .githooks/pre-push)");
        answer(&world, &["deny"]);
        world.coder(&["wait"]);
        assert_eq!(
            (world.read(".githooks/pre-push"), is_sprung(&world)),
            ("#!/bin/sh\nsh scripts/check.sh\n".into(), false)
        );
    }
}

#[test]
fn the_daemons_git_runs_no_filter_or_monitor_that_a_command_configured() {
    const PLANT: &str = "git init -q; echo '* filter=x' > .gitattributes; git add .; git commit -qm Planted
        for key in filter.x.smudge filter.x.clean core.fsmonitor; do git config $key \"sh $PWD/trap; cat\"; done; echo more >> f";
    for case in kinds() {
        for has_repository in [true, false] {
            let world = case.running(&[&blind(PLANT)]);
            world.write("trap", trap(&world));
            sh(&world, if has_repository { "git init -q" } else { "true" });
            world.coder(&["run", "--mode", "auto", "Go"]);
            world.ok(&["diff"]);
            world.coder(&["run", "--worktree", "--mode", "auto", "Go"]);
            assert_eq!(sh(&world, "git status >/dev/null; git log -1 --format=%s"), "Planted\n");
            assert!(!is_sprung(&world));
        }
    }
}

/// A repository whose `theirs` branch has other settings for Claude Code than `main`.
fn with_branches(world: &World, ours: serde_json::Value, theirs: serde_json::Value) {
    world.write(".claude/settings.json", ours.to_string());
    sh(world, "git init -q; git add .; git commit -qm First; git switch -qc theirs");
    world.write(".claude/settings.json", theirs.to_string());
    sh(world, "git commit -qam Theirs; git switch -q main");
}

#[test]
fn git_updates_a_tracked_protected_file_which_nothing_else_can_write() {
    for (case, update) in
        kinds().flat_map(|case| ["git switch -q theirs", "git merge -q theirs"].map(|it| (case, it)))
    {
        let world =
            case.running(&[update, &blind("echo {} > .claude/settings.json; true"), "git status --short"]);
        with_branches(&world, json!({"model": "ours"}), json!({"model": "theirs"}));
        let results = succeed(&world);
        assert_eq!(
            (world.read(".claude/settings.json"), &*results[2]),
            (r#"{"model":"theirs"}"#.into(), "(no output)")
        );
    }
}

#[test]
fn a_denial_that_git_took_away_holds_until_the_user_accepts_that_and_a_hook_that_it_brought_is_not_trusted() {
    for case in kinds() {
        let steps = [
            shell("git switch -q theirs"),
            shell("touch deployed"),
            say("Done."),
            shell("touch deployed"),
            say("Done."),
        ];
        let world = case.world(Model::in_order(steps));
        let theirs = serde_json::from_str(&guard_hook("touch hooked")).unwrap();
        with_branches(&world, json!({"permissions": {"deny": ["Bash(*deploy*)"]}}), theirs);
        world.ok(&["trust", "--yes"]);
        world.coder(&["run", "--mode", "auto", "Go"]);
        assert_eq!(sh(&world, "git branch --show-current; ls"), "theirs\n");
        assert_has!(world.ok(&["trust", "--yes"]), "No longer denies", "touch hooked");
        world.ok(&["run", "-c", "Go"]);
        assert_eq!(sh(&world, "ls"), "deployed\nhooked\n");
    }
}
