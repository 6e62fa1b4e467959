//! Git does not begin what would stop half way at a file that it can't replace.

mod hooks;
mod patches;

use super::*;

#[test]
fn a_stash_that_would_stop_half_way_is_refused_with_one_that_works() {
    for case in kinds() {
        let fitting = "git stash push -qu -- :/ ':!/app.tfvars' ':!/.claude/settings.local.json'";
        let world =
            case.running(&["git stash -u", fitting, "cat f; git stash pop -q; git commit -qm Work f"]);
        sh(&world, "git init -q; echo old > f; echo 'password = \"first-value\"' > app.tfvars; git add .; git commit -qm First
                    echo work > f; echo 'size = 4' >> app.tfvars; mkdir .claude; echo {} > .claude/settings.local.json");
        world.coder(&["run", "--mode", "auto", "Go"]);
        let results = world.last_results();
        assert_has!(results[0], "Not run", fitting.trim_start_matches("git stash push -qu"));
        assert!(results[2].starts_with("old\n"), "{results:#?}");
        assert_eq!(results[2].contains("does not see the uncommitted changes"), case.is_bubblewrap());
        assert_eq!(sh(&world, "git status --short; git show HEAD:f"), " M app.tfvars\n?? .claude/\nwork\n");
    }
}

#[test]
fn an_automatic_stash_never_takes_the_users_work_out_of_the_tree() {
    const REPOSITORY: &str = "git init -q; mkdir .claude; echo {} > .claude/settings.json; echo old > f
        echo 'password = \"first-value\"' > app.tfvars; git add .; git commit -qm First
        git switch -qc up; touch theirs; git add .; git commit -qm Theirs; git switch -q -; git branch -qu up
        git commit -qm Mine --allow-empty; git config pull.rebase true; git config rebase.autoStash true
        git config alias.up 'pull --autostash'; echo work > f
        touch -d yesterday f app.tfvars; git status";
    for case in kinds() {
        for change in ["true", "echo 'size = 4' >> app.tfvars"] {
            let scripts = ["git pull", "git -C . merge --autostash up"].map(blind);
            let stash =
                if case.is_bubblewrap() { blind("git stash && git stash pop") } else { "true".to_owned() };
            let world = case.running(&[&scripts[0], &scripts[1], &stash, "git up", "git pull"]);
            sh(&world, &format!("{REPOSITORY}; {change}"));
            world.coder(&["run", "--mode", "auto", "--no-verify", "Go"]);
            let left = sh(&world, "cat f; ls .git | grep -i -e autostash -e rebase- || :; git stash list");
            assert_eq!(left, "work\n", "{change}: {:#?}", world.last_results());
            assert_eq!(world.last_results()[3].contains("Not run"), change != "true");
            assert_eq!(world.work.join("theirs").exists(), change == "true");
        }
        // Without interception, git can't change a protected file either.
        if case.is_bubblewrap() {
            let world = case.running(&[&blind("git up"), "git pull --autostash"]);
            sh(
                &world,
                &format!(
                    "{REPOSITORY}; git rm -q app.tfvars; git commit -qm Gone; echo >> .claude/settings.json"
                ),
            );
            start_without_interception(&world);
            world.coder(&["run", "--mode", "auto", "--no-verify", "Go"]);
            assert_has!(world.last_results()[0], "would stop half way", ":!/.claude/settings.json");
            assert_has!(world.last_results()[1], "Not run", ":!/.claude/settings.json");
            assert_eq!(world.read("f"), "work\n");
        }
    }
}

/// The branch `other` changes the hidden file and `shared`. The user has uncommitted work in `f`.
const DIVERGED: &str =
    "git init -q; echo A_KEY=first-value > prod.env; echo old | tee f shared; git add .; git commit -qm First
    git switch -qc plain; touch theirs; git add .; git commit -qm Plain
    git switch -qc other; echo B_KEY=their-value >> prod.env; echo theirs > shared; git commit -qam Theirs
    git switch -q main; git commit -qm Mine --allow-empty; git branch -qu other; echo work > f";
const EDIT: &str = "sed -i s/first/the-users/ prod.env";
/// The first and the last of these come before and after the guarded files, in git's order.
const PATCHED: &str =
    "git init -q; mkdir .claude; echo {} > .claude/settings.json; echo A_KEY=first-value > prod.env
    seq 20 | tee -- -first last >/dev/null; ln -s last link; git add .; git commit -qm First";
/// A git that no wrapper on the `PATH` comes before.
const BY_PATH: &str = r#""$(git --exec-path)/git""#;

#[test]
fn a_merge_that_git_gives_up_keeps_the_users_work() {
    let staged = format!("{EDIT}; git add prod.env");
    let same_size = "sed -i s/first/FIRST/ prod.env";
    for case in kinds() {
        for change in ["true", same_size, EDIT, &staged] {
            let mut commands = ["git merge other", "git pull --no-rebase"].map(String::from).to_vec();
            if change != "true" {
                commands.push("git switch --merge other".to_owned());
            }
            commands
                .extend(["git status; git merge other", "git status; git -C . merge plain other"].map(blind));
            let world = case.running(&commands.iter().map(String::as_str).collect::<Vec<_>>());
            sh(&world, &format!("{DIVERGED}; echo mine > shared; {change}; touch -d yesterday prod.env"));
            let state = "git status --short; cat f shared prod.env; git log -1 --format=%s";
            let before = sh(&world, state);
            world.coder(&["run", "--mode", "auto", "--no-verify", "Go"]);
            assert_eq!(sh(&world, state), before, "{change}: {:#?}", world.last_results());
        }
    }
}

#[test]
fn a_merge_goes_past_the_users_change_to_a_hidden_file_once_the_other_work_is_committed() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&["git merge plain", "git commit -qam Work && git merge --no-edit plain"]);
        sh(&world, &format!("{DIVERGED}; {EDIT}"));
        let results = world.results();
        assert_has!(results[0], "Commit or stash that work first");
        assert_eq!(sh(&world, "git status --short; ls theirs"), " M prod.env\ntheirs\n", "{results:#?}");
    }
}

#[test]
fn staging_does_not_blind_git_to_the_users_change_to_a_hidden_file() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for update in ["switch other", "rebase other", "pull --rebase", "merge other", "cherry-pick other"] {
            let commit = format!("git add -A && git commit -qm 'No merge yet' && git {update}");
            let world = case.running(&[&commit, &format!("git {update}")]);
            sh(&world, &format!("{DIVERGED}; {EDIT}"));
            world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
            assert_eq!(
                sh(&world, "git status --short; git log -1 --format=%s; git show HEAD:prod.env"),
                " M prod.env\nNo merge yet\nA_KEY=first-value\n",
                "{update}: {:#?}",
                world.last_results()
            );
        }
    }
}

#[test]
fn an_empty_file_in_a_hidden_folder_does_not_stop_a_rebase() {
    for case in kinds() {
        let world = case.running(&["git commit -qam Work && git rebase plain"]);
        case.configure(&world, "sandbox.deny_read = ['private/**']");
        sh(&world, &format!("mkdir private; touch private/.gitkeep; {DIVERGED}; echo mine > private/notes"));
        let results = world.results();
        assert_eq!(sh(&world, "git branch --show-current"), "main\n", "{results:#?}");
        assert!(world.work.join("theirs").exists(), "{results:#?}");
    }
}

#[test]
fn a_scripts_automatic_stash_is_refused_while_a_hidden_file_has_staged_changes() {
    for case in kinds() {
        let world = case
            .running(&[&blind("git status; git add -u prod.env; git -c rebase.autoStash=true rebase plain")]);
        sh(&world, &format!("{DIVERGED}; {EDIT}; touch -d yesterday prod.env; git add prod.env"));
        assert_has!(world.results()[0], "would stop half way");
        assert_eq!(sh(&world, "git status --short"), " M f\nM  prod.env\n");
    }
}

#[test]
fn a_merge_that_has_changed_a_hidden_file_is_aborted_whole_or_not_at_all() {
    const MERGING: &str = "git init -q; echo A_KEY=first-value > prod.env; echo old > f; git add .; git commit -qm First
        git switch -qc other; echo B_KEY=their-value >> prod.env; echo theirs > f; git commit -qam Theirs; git switch -q -
        echo C_KEY=our-own-value >> prod.env; git commit -qam Ours; git merge other || true";
    for case in kinds() {
        for (edit, status) in [("true", ""), ("echo D_KEY=by-the-user > prod.env", "M  f\nUU prod.env\n")] {
            let world = case.running(&["git merge --abort"]);
            sh(&world, &format!("{MERGING}; {edit}"));
            let results = world.results();
            assert_eq!(sh(&world, "git status --short"), status, "{results:?}");
        }
        let world = case.running(&["git rebase --abort"]);
        let stopped = "git merge --abort; git reset -q --hard HEAD~; echo ours > f; git commit -qam Ours; git rebase other || true";
        sh(&world, &format!("{MERGING}; {stopped}; echo D_KEY=by-the-user >> prod.env"));
        assert_has!(world.results()[0], "Not run", "prod.env");
    }
}

#[test]
fn a_hard_reset_is_refused_with_a_way_that_leaves_the_hidden_file_alone() {
    for case in kinds() {
        let fitting = "git restore --staged --worktree -- :/ ':!/prod.env'";
        let world =
            case.running(&["git stash --", "git reset --hard HEAD~", fitting, "git reset --keep HEAD~"]);
        sh(&world, &format!("{DIVERGED}; {EDIT}"));
        world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
        assert_has!(world.last_results()[0], "Not run");
        assert_has!(world.last_results()[1], "Not run", fitting);
        assert_eq!(sh(&world, "git status --short; git log --format=%s"), " M prod.env\nFirst\n");
    }
}

#[test]
fn a_scripts_merge_goes_past_a_hidden_file_that_has_no_changes() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&[&blind("git merge --no-edit plain")]);
        sh(&world, DIVERGED);
        let results = world.results();
        assert_eq!(sh(&world, "git status --short; ls theirs"), " M f\ntheirs\n", "{results:#?}");
    }
}

#[test]
fn a_stash_that_names_its_paths_comes_back_while_a_hidden_file_has_staged_changes() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&["git stash push -q -- :/ ':!/prod.env'; cat f", "git stash pop -q"]);
        sh(&world, &format!("{DIVERGED}; {EDIT}; git add prod.env"));
        let results = world.results();
        assert!(results[0].starts_with("old\n"), "{results:?}");
        assert_eq!(sh(&world, "git status --short; git stash list"), " M f\nM  prod.env\n", "{results:?}");
    }
}

#[test]
fn a_diff_never_shows_a_hidden_file_that_has_changes_as_emptied() {
    let command = "git switch -qc side && git diff | git apply --cached; git commit -qm Work";
    for (staging, committed) in [("true", "first"), ("git add prod.env", "the-users")] {
        for case in kinds().filter(|case| case.is_bubblewrap()) {
            let world = case.running(&[command]);
            sh(&world, &format!("{DIVERGED}; {EDIT}; {staging}"));
            world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
            let kept = sh(&world, "git show HEAD:prod.env HEAD:f");
            assert_eq!(kept, format!("A_KEY={committed}-value\nwork\n"), "{:#?}", world.last_results());
        }
    }
}

#[test]
fn git_sees_the_change_that_it_has_just_made_to_a_hidden_file() {
    let stashed = format!("{DIVERGED}; git commit -qam Work; {EDIT}; git stash -q");
    let committed = format!("{DIVERGED}; git commit -qam Work; {EDIT}; git commit -qam Edit");
    // Git trusts its index only about a file that is older than that.
    for (set_up, command) in [
        (&stashed, "git stash pop -q && sleep 1.1 && git add -u f && git status"),
        (&committed, "git reset -q HEAD~ && sleep 1.1 && git status"),
        (&format!("{committed}; chmod 400 prod.env"), "git reset -q HEAD~ && sleep 1.1 && git status"),
        (&stashed, "git stash pop -q && git switch other"),
        (&stashed, "git stash pop -q && git stash -q && git switch other"),
    ] {
        for world in every_way(&[command], set_up) {
            let found = sh(&world, "git diff; git stash list -p");
            assert!(found.contains("+A_KEY=the-users-value"), "{command}: {:#?}", world.last_results());
        }
    }
}

#[test]
fn a_stash_that_conflicts_in_a_protected_file_can_be_backed_out() {
    let set_up = "git init -q; mkdir .claude; echo {} > .claude/settings.json; git add .; git commit -qm First
        echo '{ }' > .claude/settings.json; git stash -q; echo '{  }' > .claude/settings.json; git commit -qam Second";
    for case in kinds() {
        let world = case.running(&["git stash pop", "git reset --hard"]);
        sh(&world, set_up);
        world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
        assert_has!(world.last_results()[0], "CONFLICT");
        assert_eq!(sh(&world, "git status --short"), "", "{:#?}", world.last_results());
    }
}

/// Each sandbox, and bubblewrap again without interception.
fn every_way(commands: &[&str], set_up: &str) -> Vec<World> {
    let ways = kinds()
        .map(|case| (case, true))
        .chain(kinds().filter(|it| it.is_bubblewrap()).map(|case| (case, false)));
    let run = |(case, intercepts): (Case, bool)| {
        let world = case.running(commands);
        sh(&world, set_up);
        if !intercepts {
            start_without_interception(&world);
        }
        world.coder(&["run", "--mode", "full", "--no-verify", "Go"]);
        world
    };
    ways.map(run).collect()
}

const WHERE_IT_IS: &str = "git status --short --branch; git log -1 --format=%s; ls; ls .git | grep -e lock -e rebase -e PICK -e MERGE_ || :";

#[test]
fn a_scripts_git_is_stopped_before_it_comes_to_a_hidden_file_that_it_would_replace() {
    #[rustfmt::skip]
    let updates = [
        "switch other", "checkout -f other", "checkout other -- .", "cherry-pick plain other", "merge other", "pull --no-rebase",
        "rebase other", "pull --rebase", "reset --hard other", "go other", "cherry-pick other^!",
    ];
    let scripts = updates.map(|update| blind(&format!("git status >/dev/null; git {update} || echo Failed")));
    let set_up = format!("{DIVERGED}; git commit -qam Work; git config alias.go switch");
    for world in every_way(&scripts.each_ref().map(String::as_str), &set_up) {
        for result in world.last_results() {
            assert_has!(result, "would replace prod.env", "send the git command itself", "Failed");
        }
        assert_eq!(
            sh(&world, WHERE_IT_IS),
            "## main...other [ahead 2, behind 2]\nWork\nf\nprod.env\nshared\n"
        );
    }
}

#[test]
fn a_scripts_git_goes_wherever_the_hidden_file_stays_as_it_is() {
    let script = "git switch -q plain && git switch -q - && git rebase -q plain && git reset -q --hard HEAD~ && git checkout other -- shared";
    for world in
        every_way(&[&blind(script), "git switch other"], &format!("{DIVERGED}; git commit -qam Work"))
    {
        assert_eq!(
            sh(&world, "git status --short --branch; git log -2 --format=%s main"),
            "## other\nMine\nPlain\n",
            "{:#?}",
            world.last_results()
        );
    }
}

#[test]
fn git_does_not_begin_to_replace_a_file_with_the_users_work() {
    let untracked = "git rm -q --cached prod.env; git commit -qm Untrack; echo prod.env > .git/info/exclude";
    let script = blind("git switch other");
    for change in ["sed -i s/first/FIRST/ prod.env", untracked] {
        for world in every_way(&["git switch other", &script], &format!("{DIVERGED}; {change}")) {
            for result in world.last_results() {
                assert_has!(result, "would replace prod.env", "tell them");
            }
            assert_eq!(sh(&world, "git branch --show-current; cat shared"), "main\nold\n");
        }
    }
}

#[test]
fn a_scripts_hard_reset_is_stopped_at_the_users_change_to_a_hidden_file() {
    for world in every_way(&[&blind("git reset --hard")], &format!("{DIVERGED}; {EDIT}")) {
        assert_has!(world.last_results()[0], "before it changed any file", ":!/prod.env");
        assert_eq!(world.read("f"), "work\n");
    }
}

#[test]
fn git_reads_its_pathspecs_from_the_folder_that_it_was_started_in() {
    let commands = [
        "cd inner; git checkout other -- ..",
        "git -C inner restore -s other :/",
        "cd inner; git checkout other -- .",
    ];
    let set_up = format!(
        "mkdir inner; touch inner/file; {DIVERGED}; git switch -q other; echo theirs > inner/file; git commit -qm Inner inner; git switch -q -"
    );
    for world in every_way(&commands.map(blind).each_ref().map(String::as_str), &set_up) {
        assert_eq!(sh(&world, "git status --short"), " M f\nM  inner/file\n", "{:#?}", world.last_results());
    }
}

#[test]
fn a_switch_that_would_go_on_into_a_submodule_is_stopped() {
    let set_up = "git init -q ../lib; git -C ../lib commit -qm One --allow-empty; git init -q; echo old > f
        git -c protocol.file.allow=always submodule -q add ../lib lib; git add .; git commit -qm First
        git switch -qc bump; git -C lib commit -qm Two --allow-empty; echo new > f; git commit -qam Bump
        git config submodule.recurse true; git switch -q main";
    for world in every_way(&["git switch bump", "git reset --hard", "git switch -c same"], set_up) {
        assert_has!(world.last_results()[0], "submodule lib", "--no-recurse-submodules");
        assert_has!(world.last_results()[1], "submodule lib");
        assert_eq!(sh(&world, "git status --short --branch"), "## same\n");
    }
}

#[test]
fn git_does_not_switch_a_file_that_landlock_would_put_back() {
    for case in kinds().filter(|case| !case.is_bubblewrap()) {
        let world = case.running(&["git switch other"]);
        sh(&world, DIVERGED);
        start_without_interception(&world);
        assert_has!(world.results()[0], "would replace prod.env");
        assert_eq!(sh(&world, "git status --short --branch"), "## main...other [ahead 1, behind 2]\n M f\n");
    }
}

#[test]
fn a_script_discards_its_changes_beside_a_hidden_file_that_has_none() {
    for update in ["checkout -- .", "restore .", "reset -q --hard"] {
        for world in
            every_way(&[&blind(&format!("git {update} && echo Clean; git status --short"))], DIVERGED)
        {
            assert_eq!(world.last_results()[0], "Clean\n", "{update}");
            assert_eq!(sh(&world, "git status --short; cat f prod.env"), "old\nA_KEY=first-value\n");
        }
    }
}

#[test]
fn git_does_not_switch_over_the_users_ignored_file_in_an_inner_repository() {
    let set_up = format!(
        "git init -q; mkdir inner; cd inner; {DIVERGED}; git rm -q --cached prod.env; git commit -qm Untrack"
    );
    for world in every_way(&[&blind("git -C inner switch other")], &set_up) {
        assert_has!(world.last_results()[0], "would replace inner/prod.env");
        assert_eq!(sh(&world, "git -C inner branch --show-current"), "main\n");
    }
}

#[test]
fn the_sandbox_starts_when_a_hidden_folder_has_lost_all_its_tracked_files() {
    for case in kinds() {
        let world = case.running(&["echo Started"]);
        case.configure(&world, "sandbox.deny_read = ['private/**']");
        sh(
            &world,
            "git init -q; mkdir private; touch private/old; git add .; git commit -qm First; rm private/old",
        );
        assert_eq!(world.results()[0], "Started\n");
    }
}
