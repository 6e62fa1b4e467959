//! A hook that sets unstaged changes aside does not lose them.

use super::*;

/// A hook that makes a backup and sets the unstaged changes aside, as lint-staged does. Its check fails if there is a `broken`.
const SETTING_ASIDE: &str = r#"cat > .git/hooks/pre-commit <<'END'
#!/bin/sh
git diff -- f > .git/unstaged
backup=$(git stash create)
git checkout --force -- f || exit
[ "$backup" ] || exit
[ -e broken ] || exec git apply .git/unstaged
git reset -q --hard HEAD && git stash apply -q --index "$backup"
exit 1
END
chmod +x .git/hooks/pre-commit; git add f; echo unstaged >> f"#;

#[test]
fn a_hook_that_sets_changes_aside_brings_them_back() {
    for change in ["true", EDIT, &format!("{EDIT}; git add prod.env")] {
        for check in ["true", "touch broken"] {
            let set_up = format!("{DIVERGED}; {change}; {check}; {SETTING_ASIDE}; cp prod.env .git/before");
            for world in every_way(&["git commit -qm Work"], &set_up) {
                let result = &world.last_results()[0];
                let left = sh(&world, "git show :f; cat f; cmp prod.env .git/before");
                assert_eq!(left, "work\nwork\nunstaged\n", "{change}; {check}: {result}");
                let is_stopped = result.contains("could not be brought back");
                assert_eq!(
                    sh(&world, "git show HEAD:f") == "work\n",
                    check == "true" && !is_stopped,
                    "{result}"
                );
                assert!(change != "true" || !is_stopped, "{result}");
            }
        }
    }
}

#[test]
fn such_a_hook_works_beside_the_users_change_to_a_hidden_file() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&["git commit -qm Work"]);
        sh(&world, &format!("{DIVERGED}; {EDIT}; {SETTING_ASIDE}"));
        let results = world.results();
        assert_eq!(sh(&world, "git status --short"), " M f\n M prod.env\n", "{results:#?}");

        // The hook of a commit that names its files works on a copy of the index.
        let world = case.running(&["git commit -qm Work f"]);
        let hook =
            "printf '#!/bin/sh\\ngit checkout -- .' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
        sh(&world, &format!("{DIVERGED}; {EDIT}; {hook}"));
        let results = world.results();
        assert_eq!(sh(&world, "git status --short"), " M prod.env\n", "{results:#?}");
    }
}

#[test]
fn a_git_that_is_stopped_has_an_exit_code_for_the_tool_that_ran_it() {
    // Perl gives 0 as the code of a process that a signal has ended.
    let scripts = ["checkout other -- .", "reset --hard", "stash"]
        .map(|git| blind(&format!(r#"perl -e 'system qw(git {git}); print $? >> 8 ? "Failed" : "Worked"'"#)));
    for world in every_way(&scripts.each_ref().map(String::as_str), &format!("{DIVERGED}; {EDIT}")) {
        for result in world.last_results() {
            assert_has!(result, "Failed");
        }
        assert_eq!(sh(&world, "git status --short; git stash list"), " M f\n M prod.env\n");
    }
}

#[test]
fn a_tool_that_could_not_notice_a_stopped_git_does_not_go_on() {
    let tools = ["checkout -- .", "stash --keep-index"].map(|git| {
        blind(&format!(
            r#"GIT={BY_PATH} perl -e 'qx($ENV{{GIT}} {git} 2>&1); $? >> 8 or system qw(git add f)'"#
        ))
    });
    for world in every_way(&tools.each_ref().map(String::as_str), &format!("{DIVERGED}; {EDIT}")) {
        for result in world.last_results() {
            assert_has!(result, "The sandbox stopped", "prod.env");
        }
        assert_eq!(sh(&world, "git status --short"), " M f\n M prod.env\n");
    }
}

#[test]
fn changes_to_a_protected_file_are_not_set_aside_as_a_patch_that_could_not_be_applied() {
    let scripts = ["checkout -- .", "restore .", "reset --hard", "checkout -f", "stash --keep-index"]
        .map(|git| format!("git diff > saved && git {git} && git apply saved"));
    let commands: Vec<String> = scripts.iter().flat_map(|script| [script.clone(), blind(script)]).collect();
    let set_up = format!(
        "{PATCHED}; echo saved > .git/info/exclude; echo >> .claude/settings.json; echo work >> last"
    );
    for world in every_way(&commands.iter().map(String::as_str).collect::<Vec<_>>(), &set_up) {
        let results = world.last_results();
        assert!(results.iter().all(|it| it.contains(".claude/settings.json")), "{results:#?}");
        assert_eq!(sh(&world, "git status --short"), " M .claude/settings.json\n M last\n", "{results:#?}");
    }
}

#[test]
fn the_hook_of_a_commit_that_names_its_files_loses_nothing_beside_a_guarded_file_that_is_staged() {
    let hook = "printf '#!/bin/sh\\ngit diff > .git/saved; git checkout -- . && git apply .git/saved' > .git/hooks/pre-commit
        chmod +x .git/hooks/pre-commit";
    for file in [".claude/settings.json", "prod.env"] {
        let set_up =
            format!("{PATCHED}; echo >> {file}; git add {file}; echo work | tee -a ./-first last; {hook}");
        for world in every_way(&["git commit -qm Work ./-first"], &set_up) {
            let left = sh(&world, &format!("tail -qn 1 ./-first last; git status --short {file}"));
            assert_eq!(left, format!("work\nwork\nM  {file}\n"), "{:#?}", world.last_results());
        }
    }
}
