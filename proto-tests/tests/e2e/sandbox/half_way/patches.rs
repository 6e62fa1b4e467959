//! A patch is applied whole or not at all.

use super::*;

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
        for world in every_way(&[&format!("{BY_PATH} apply .git/patch")], &set_up) {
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

/// Saves a mail whose patch adds a file to a guarded folder, between changes to ordinary ones. Git does not track
/// `.agents`, so it may not update that in any way.
fn adding(file: &str) -> String {
    format!(
        "{PATCHED}; mkdir sub private .agents; touch sub/file private/old; git add .; git commit -qm Folders
        echo Go > {file}; sed -i 1d ./-first last; git add .; git commit -qm Patch
        git format-patch -1 --stdout > '.git/a patch'; git reset -q --hard HEAD~; mkdir -p .agents"
    )
}

#[test]
fn a_patch_that_adds_a_guarded_file_changes_nothing_however_git_is_started() {
    let scripts = [
        "$GIT apply '.git/a patch'",
        "$GIT apply < '.git/a patch'",
        "cat '.git/a patch' | $GIT apply",
        "$GIT apply <(cat '.git/a patch')",
        "$GIT -C sub -C .. -c alias.put=apply put -v -p 1 '.git/a patch'",
        "git -c alias.put='!git apply' put '.git/a patch'",
        "PATH=$(git --exec-path):$PATH git apply '.git/a patch'",
        "env -i PATH=\"$PATH\" git apply '.git/a patch'",
    ];
    let scripts = scripts.map(|script| blind(&script.replace("$GIT", BY_PATH)));
    // Git has one filter for ordinary files if a file is hidden, and another if none is.
    for hidden in ["true", "git rm -q prod.env; git commit -qm Gone"] {
        let set_up = format!("{}; {hidden}; echo work >> last", adding(".agents/new.md"));
        for world in every_way(&scripts.each_ref().map(String::as_str), &set_up) {
            let results = world.last_results();
            for result in &results {
                assert_has!(result, "None of the patch is applied");
            }
            assert_eq!(sh(&world, "git status --short; tail -n 1 last"), " M last\nwork\n", "{results:#?}");
        }
    }
}

#[test]
fn a_patch_through_the_index_changes_nothing_if_it_adds_a_file_to_a_hidden_folder() {
    let scripts = [
        "$GIT apply --index '.git/a patch'",
        "cat '.git/a patch' | $GIT apply --3way",
        "$GIT am < '.git/a patch'",
        "$GIT -C sub am '../.git/a patch'",
        "git -C sub am '../.git/a patch'",
        "git am .git/encoded",
    ];
    let scripts = scripts.map(|script| blind(&script.replace("$GIT", BY_PATH)));
    let encode = "{ sed '/^$/,$d' '.git/a patch'; printf 'Content-Transfer-Encoding: base64\n\n'
        sed '1,/^$/d' '.git/a patch' | base64; } > .git/encoded";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&scripts.each_ref().map(String::as_str));
        case.configure(&world, "sandbox.deny_read = ['private/**']");
        sh(&world, &format!("{}; {encode}", adding("private/new")));
        start_without_interception(&world);
        world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
        for result in world.last_results() {
            assert_has!(result, "None of the patch is applied");
        }
        assert_eq!(sh(&world, "git status --short; ls .git | grep -e lock -e rebase || :"), "");
    }
}

#[test]
fn the_rest_of_a_series_that_the_user_began_is_checked_before_git_goes_on() {
    for (file, is_refused) in [("private/new", true), ("sub/new", false)] {
        for git in ["git", BY_PATH] {
            for case in kinds().filter(|case| case.is_bubblewrap()) {
                let world = case.running(&[&blind(&format!("cd sub; {git} am --skip"))]);
                case.configure(&world, "sandbox.deny_read = ['private/**']");
                // The first mail adds a file that is there already, so the series stops at it.
                let begin = "git format-patch -1 --stdout > .git/old; ! git am .git/old '.git/a patch'";
                sh(&world, &format!("{}; {begin}", adding(file)));
                start_without_interception(&world);
                world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
                let result = &world.last_results()[0];
                assert_eq!(result.contains("None of the patch is applied"), is_refused, "{result}");
                let left = sh(&world, "git status --short; git log -1 --format=%s");
                assert_eq!(left, if is_refused { "Folders\n" } else { "Patch\n" }, "{result}");
            }
        }
    }
}

#[test]
fn a_patch_is_checked_outside_a_repository_too() {
    let set_up =
        format!("{}; mv '.git/a patch' patch; rm -rf .git; echo work >> last", adding(".agents/new.md"));
    for world in every_way(&[&format!("{BY_PATH} apply patch")], &set_up) {
        assert_has!(world.last_results()[0], "None of the patch is applied");
        assert_eq!(sh(&world, "head -qn 1 ./-first last; tail -n 1 last"), "1\n1\nwork\n");
    }
}

#[test]
fn a_git_that_is_started_by_its_path_applies_an_ordinary_patch() {
    let script = "set -e; $GIT apply '.git/a patch'; $GIT apply -R < '.git/a patch'; cat '.git/a patch' | $GIT apply --check
        $GIT -C sub am '../.git/a patch'; echo work >> last; $GIT stash push -- last; $GIT stash pop
        git diff --no-index /dev/null last | sed s/last/copy/ | $GIT apply";
    for hidden in ["true", "git rm -q prod.env; git commit -qm Gone"] {
        let set_up = format!("{}; {hidden}", adding("sub/new"));
        for world in every_way(&[&blind(&script.replace("$GIT", BY_PATH))], &set_up) {
            let left = sh(&world, "git log -1 --format=%s; git status --short; cmp last copy");
            assert_eq!(left, "Patch\n M last\n?? copy\n", "{:#?}", world.last_results());
        }
    }
}

#[test]
fn a_hook_may_pipe_a_patch_to_git_unless_it_adds_a_guarded_file() {
    let hook = "printf '#!/bin/sh\\ncat \".git/a patch\" | git apply\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    for (file, first_line) in [("sub/new", "2"), (".agents/new.md", "1")] {
        let set_up = format!("{}; {hook}; echo work >> last", adding(file));
        for world in every_way(&["git commit -q --allow-empty -m Empty"], &set_up) {
            let result = &world.last_results()[0];
            assert_eq!(result.contains("None of the patch is applied"), first_line == "1", "{result}");
            assert_eq!(sh(&world, "sed -n '1p;$p' last"), format!("{first_line}\nwork\n"), "{result}");
        }
    }
}

#[test]
fn what_a_git_with_an_empty_environment_deletes_is_reported_and_can_be_undone() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&[&format!("env -i {BY_PATH} apply '.git/a patch'")]);
        sh(&world, &format!("{}; echo work >> last", adding(".agents/new.md")));
        start_without_interception(&world);
        world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
        assert_has!(world.last_results()[0], "coder undo");
        world.ok(&["undo", "--yes"]);
        assert_eq!(sh(&world, "git status --short; tail -n 1 last"), " M last\nwork\n");
    }
}

#[test]
fn a_patch_changes_nothing_if_it_adds_a_file_whose_name_would_hide_it() {
    for (file, is_refused) in [("app/.env", true), ("app/notes.private", true), ("app/.env.example", false)] {
        for git in ["git", BY_PATH] {
            for case in kinds().filter(|case| case.is_bubblewrap()) {
                let world = case.running(&[&blind(&format!("{git} apply '.git/a patch'"))]);
                case.configure(&world, "sandbox.deny_read = ['*.private']");
                sh(&world, &format!("mkdir app; {}; echo work >> last", adding(file)));
                start_without_interception(&world);
                world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
                let result = &world.last_results()[0];
                assert_eq!(result.contains("None of the patch is applied"), is_refused, "{file}: {result}");
                assert_eq!(world.work.join(file).exists(), !is_refused, "{file}: {result}");
                assert_eq!(
                    sh(&world, "sed -n '1p;$p' last"),
                    if is_refused { "1\nwork\n" } else { "2\nwork\n" }
                );
            }
        }
    }
}

#[test]
fn a_patch_to_a_link_in_a_protected_folder_changes_nothing() {
    let set_up = format!(
        "{PATCHED}; ln -s ../last .claude/link; git add .; git commit -qm Link; ln -sf other .claude/link; sed -i 1d ./-first last
        git diff > .git/patch; git checkout -q .; echo work >> last"
    );
    for world in every_way(&[&blind("git apply .git/patch")], &set_up) {
        assert_has!(world.last_results()[0], "None of the patch is applied");
        assert_eq!(sh(&world, "git status --short; tail -n 1 last"), " M last\nwork\n");
    }
}

#[test]
fn a_patch_is_checked_however_its_options_are_written() {
    let scripts = [
        "cd sub; git -C .. apply patch",
        "git apply --unsafe-paths --directory=\"$PWD\" patch",
        "git apply -vp0 bare",
        "git apply -p1 --dir .agents --inc '.agents/.agents/*' patch",
        "git apply --stat --app patch",
        "git apply -- -patch",
        "git apply --allow-empty empty patch",
    ];
    let set_up = format!(
        "{}; mv '.git/a patch' patch; rm -rf .git; cp patch ./-patch; touch empty; sed -E 's, [ab]/, ,g' patch > bare; echo work >> last",
        adding(".agents/new.md")
    );
    for world in every_way(&scripts.map(blind).each_ref().map(String::as_str), &set_up) {
        for (script, result) in scripts.iter().zip(world.last_results()) {
            assert!(result.contains("None of the patch is applied"), "{script}: {result}");
        }
        assert_eq!(sh(&world, "head -qn 1 ./-first last; tail -n 1 last"), "1\n1\nwork\n");
    }
}

#[test]
fn git_may_pipe_an_ordinary_patch_to_itself() {
    let scripts = [
        "echo work >> last; yes | git checkout -p -- last && git diff --quiet",
        "echo work >> last; yes | git restore -p last && git diff --quiet",
        "git -c alias.put='!cat \".git/a patch\" | git apply --index' put && git commit -qm Put",
        "git rebase --exec 'git show | git apply -R --index && git commit -qm Back' HEAD~",
    ];
    for world in every_way(&scripts.map(blind).each_ref().map(String::as_str), &adding("sub/new")) {
        let left = sh(&world, "git log -2 --format=%s; git status --short");
        assert_eq!(left, "Back\nPut\n", "{:#?}", world.last_results());
    }
}
