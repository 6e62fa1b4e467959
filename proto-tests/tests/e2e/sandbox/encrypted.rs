//! Tracked credential files that git calls clean, although it does not have what is in them.

use super::meanwhile::{KEY, REVERSED, bubblewraps};
use super::*;

/// Makes a repository in a folder. Its filter is set up as git-crypt's is, and leaves nothing of a file that can be recognised.
fn encrypt(world: &World, folder: &str) {
    sh(
        world,
        &format!(
            "git init -q {folder}; cd {folder}; git config filter.crypt.clean base64; git config filter.crypt.smudge 'base64 -d'
            git config filter.crypt.required true; git config diff.crypt.textconv rev
            printf '%s filter=crypt diff=crypt\\n' '*.key' .env plans > .gitattributes
            echo {KEY} | tee live.key .env; echo old | tee f plans; git add .; git commit -qm First"
        ),
    );
}

#[test]
fn a_repository_inside_the_workspace_is_treated_as_its_own_is() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for outer in ["true", "git init -q; git submodule add -q ./api; git submodule absorbgitdirs"] {
            let work = "cd api; echo new | tee f plans; git add -A; git commit -qm Work; git status --short; git log -p";
            let world = case.running(&[&blind(work)]);
            encrypt(&world, "api");
            sh(&world, &format!("{outer}; echo {KEY} > api/untracked.env"));
            let output = world.results().concat();
            assert!(
                output.contains("+wen") && !output.contains(REVERSED) && !output.contains(" M "),
                "{output}"
            );
            let committed = "cd api; git diff --name-only HEAD~; git show HEAD:plans | base64 -d";
            assert_eq!(sh(&world, committed), "f\nplans\nnew\n", "{output}");
        }
    }
}

#[test]
fn an_encrypted_file_is_in_the_way_of_no_other_repository() {
    for case in bubblewraps() {
        let world = case.running(&["cd web && git switch -qc fix && touch made"]);
        encrypt(&world, "api");
        sh(&world, "git init -q web; git -C web commit -qm First --allow-empty");
        let results = world.results();
        assert!(world.work.join("web/made").exists(), "{results:?}");
    }
}

#[test]
fn git_does_not_begin_a_switch_that_would_stop_at_a_hidden_file() {
    const OTHER: &str = "git switch -qc other; echo PORT=1 >> .env; git commit -qam Port; git switch -q -";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        // The first keeps the file's size. In the second, the daemon can't tell whether the file has changed.
        for (folder, change) in [(".", "sed -i s/saved/SAVED/ .env"), ("api", "touch -d tomorrow .env")] {
            let world = case.running(&[&format!("git -C {folder} switch other")]);
            encrypt(&world, folder);
            sh(&world, &format!("cd {folder}; {OTHER}; {change}"));
            assert_has!(world.results()[0], "would replace", ".env");
            assert_eq!(sh(&world, &format!("git -C {folder} branch --show-current")), "main\n");
        }
    }
}

#[test]
fn the_daemon_runs_no_filter_that_a_command_may_have_chosen() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for (folder, filter) in [("api", "sh ~/filter"), (".", "sh ./filter")] {
            let world = case.running(&["git stash"]);
            encrypt(&world, folder);
            let script = format!("touch {}/sprung; base64", world.root.display());
            world.write("filter", &script);
            world.write_in_home("filter", &script);
            sh(
                &world,
                &format!("cd {folder}; git config filter.crypt.clean '{filter}'; touch -d tomorrow .env"),
            );
            world.results();
            assert!(!world.root.join("sprung").exists(), "{folder}");
        }
    }
}

#[test]
fn an_encrypted_file_is_no_fixture_and_a_commit_leaves_it_as_it_is() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for is_intercepted in [true, false] {
            let work = "rev live.key .env; echo new | tee f plans; git add -A; git commit -qm Work";
            let world = case.running(&[&blind(work)]);
            encrypt(&world, ".");
            if !is_intercepted {
                start_without_interception(&world);
            }
            let output = world.results().concat();
            assert!(!output.contains(REVERSED), "{output}");
            let committed = "git status --short; git diff --name-only HEAD~; git show HEAD:plans | base64 -d";
            assert_eq!(sh(&world, committed), "f\nplans\nnew\n", "{output}");
        }
    }
}

#[test]
fn git_updates_an_encrypted_file_that_no_other_program_sees() {
    for case in bubblewraps() {
        let world =
            case.running(&[&format!("git switch -qc fix && {}", blind("rev .env")), "git switch -q other"]);
        encrypt(&world, ".");
        sh(&world, "git switch -qc other; echo PORT=1 >> .env; git commit -qam Port; git switch -q -");
        assert_has!(world.results()[0], "Not run", ".env, live.key");
        assert_eq!(sh(&world, "git status --short; cat .env"), format!("{KEY}\nPORT=1\n"));
    }
}

#[test]
fn a_change_that_git_is_told_to_overlook_is_neither_shown_nor_stashed_away() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for flag in ["--skip-worktree", "--assume-unchanged"] {
            let read = format!("git switch -qc fix && {}", blind("rev .env; echo went on"));
            let world = case.running(&[&read, "git stash", "git stash pop"]);
            sh(&world, "git init -q; echo API_KEY= > .env; touch f; git add .; git commit -qm First");
            sh(&world, &format!("git update-index {flag} .env; echo {KEY} > .env; echo work > f"));
            let output = world.results().concat();
            assert!(output.contains("went on") && !output.contains(REVERSED), "{output}");
            assert!(!output.contains("unable to unlink"), "{output}");
            assert_eq!(sh(&world, "cat .env f"), format!("{KEY}\nwork\n"));
        }
    }
}
