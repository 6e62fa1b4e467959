//! A patch is applied whole or not at all.

use super::*;

/// The first and the last of these come before and after the guarded files, in git's order.
const PATCHED: &str =
    "git init -q; mkdir .claude; echo {} > .claude/settings.json; echo A_KEY=first-value > prod.env
    seq 20 | tee -- -first last >/dev/null; ln -s last link; git add .; git commit -qm First";

#[test]
fn a_patch_that_would_stop_at_a_guarded_file_leaves_every_file_as_it_was() {
    for change in
        ["echo >> .claude/settings.json", "echo B_KEY=their-value >> prod.env", "echo Go > .claude/new.md"]
    {
        let set_up = format!(
            "{PATCHED}; {change}; sed -i 1d ./-first last; ln -sf other link; touch ./-new; git add .; git commit -qm Patch
            git format-patch -1 --stdout > .git/patch; git reset -q --hard HEAD~; chmod 700 .claude; echo work >> last"
        );
        let am = blind("git stash -q -- last; git am < .git/patch; git am --quit; git stash pop -q");
        // With interception, `git am` may update a protected folder that is tracked.
        let am = if change.contains(".claude") { "git apply -v < .git/patch".to_owned() } else { am };
        for world in every_way(
            &[
                "git apply --whitespace nowarn --stat --apply .git/patch",
                &blind("cat .git/patch | git -C . apply"),
                &am,
            ],
            &set_up,
        ) {
            let results = world.last_results();
            for result in &results {
                assert_has!(result, "None of the patch is applied");
            }
            assert_eq!(
                sh(&world, "git status --short; tail -n 1 last"),
                " M last\nwork\n",
                "{change}: {results:#?}"
            );
        }
    }
}

#[test]
fn a_patch_to_ordinary_files_is_applied_from_a_file_or_a_pipe() {
    let set_up =
        format!("{PATCHED}; sed -i 1d last; git diff > .git/patch; git checkout -q .; chmod a-w last");
    let commands = [
        "git apply -p 1 <(cat .git/patch) && git diff | git apply -R && git status && git apply --3way < .git/patch",
        "echo \"$PATH\"",
    ];
    for world in every_way(&commands, &set_up) {
        assert_eq!(sh(&world, "git status --short"), "M  last\n", "{:#?}", world.last_results());
        assert!(world.last_results()[1].matches("/git/bin:").count() <= 1);
    }
}

#[test]
fn a_stash_of_some_paths_brings_back_the_users_change_to_a_protected_file_too() {
    let commands = ["git stash push -- . && git stash pop", &blind("git stash push -- . && git stash pop")];
    for world in every_way(&commands, &format!("{PATCHED}; echo >> .claude/settings.json; echo work >> last"))
    {
        let left = sh(&world, "git status --short; git stash list");
        assert_eq!(left, " M .claude/settings.json\n M last\n", "{:#?}", world.last_results());
    }
}

#[test]
fn a_patch_to_a_guarded_file_is_refused_when_git_is_named_by_its_path() {
    for file in [".claude/settings.json", "prod.env"] {
        let set_up = format!(
            "{PATCHED}; echo PORT=1 >> {file}; sed -i 1d last; git diff > .git/patch; git checkout -q .; echo work >> last"
        );
        for world in every_way(&[r#""$(git --exec-path)/git" apply .git/patch"#], &set_up) {
            assert_has!(world.last_results()[0], "None of the patch is applied");
            assert_eq!(sh(&world, "git status --short; head -n 1 last"), " M last\n1\n");
        }
    }
}

#[test]
fn a_patch_that_is_taken_back_is_no_change_of_the_sessions() {
    for case in kinds() {
        let world = case.running(&["git apply .git/patch"]);
        case.configure(&world, "sandbox.deny_read = ['private/**']");
        sh(
            &world,
            "git init -q; mkdir own private; touch own/file private/old; seq 20 | tee a{1..60} >/dev/null; git add .; git commit -qm First
            rm a1 own/file; sed -i 1d a*; touch private/new; git add .; git diff --cached > .git/patch; git reset -q --hard; chmod 700 own",
        );
        assert_has!(world.results()[0], "None of the patch is applied");
        assert_eq!(sh(&world, "git status --short; stat -c %a own"), "700\n");
        assert_has!(world.coder(&["undo"]).stderr, "nothing to undo");
    }
}

#[test]
fn what_a_git_past_the_wrapper_deletes_is_reported_and_can_be_undone() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&[r#""$(git --exec-path)/git" apply .git/patch"#]);
        let patch = "touch .claude/new.md; sed -i 1d last; git add .; git diff --cached > .git/patch; git reset -q --hard";
        sh(&world, &format!("{PATCHED}; {patch}; echo work >> last"));
        start_without_interception(&world);
        world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
        assert_has!(world.last_results()[0], "coder undo");
        world.ok(&["undo"]);
        assert_eq!(sh(&world, "git status --short; tail -n 1 last"), " M last\nwork\n");
    }
}
