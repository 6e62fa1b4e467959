//! Whatever git has done in a worktree, a landing reverts and drops nothing unseen.

use super::*;

#[test]
fn files_that_git_has_taken_off_the_branch_do_not_land_and_so_revert_nothing() {
    for leave in ["git switch -q older", "git checkout -q HEAD~", "git switch -q ahead"] {
        let calls = vec![shell(&format!("{leave}; echo fixed > a.txt"))];
        let world = committed(cast([("@a", calls)]), &[("a.txt", "a\n")]);
        world.git(&["branch", "older"]);
        world.write("b.txt", "mine\n");
        world.git(&["add", "."]);
        world.git(&["commit", "-q", "-m", "Mine"]);
        let draft = world.git(&["commit-tree", "-p", "main", "-m", "Draft", "main~^{tree}"]);
        world.git(&["branch", "ahead", draft.trim()]);
        let (id, start) = (apart(&world, "@a"), head(&world));
        let back = format!("git switch coder/{id}/work");
        assert_has!(world.coder(&["land", &id, "--no-verify"]).exits(1).stderr, "has left its branch", &back);
        assert_eq!(head(&world), start);

        let listing = world.git(&["worktree", "list", "--porcelain"]);
        let folder = listing.lines().filter_map(|line| line.strip_prefix("worktree ")).next_back().unwrap();
        world.git(&["-C", folder, "switch", "-q", &format!("coder/{id}/work")]);
        world.ok(&["land", &id, "--no-verify"]);
        assert_eq!([world.read("a.txt"), world.read("b.txt")], ["fixed\n", "mine\n"]);
    }
}

#[test]
fn a_landing_names_the_changes_in_a_submodule_which_stay_behind() {
    let world = committed(cast([("@a", vec![shell("echo new | tee a.txt sub/a.txt")])]), &[("a.txt", "a\n")]);
    world.git(&["-c", "protocol.file.allow=always", "submodule", "-q", "add", "./", "sub"]);
    world.git(&["commit", "-q", "-m", "Add a submodule"]);
    let id = apart(&world, "@a");
    let landed = world.coder(&["land", &id, "--no-verify"]).exits(0);
    assert_has!(landed.stderr, "Changes in submodules did not land: sub/a.txt.");
}

/// The user's git, on one line.
fn git(world: &World, words: &str) -> String {
    world.git(&words.split(' ').collect::<Vec<_>>())
}

/// A project with a submodule that has a newer commit on `next`. The model runs one command in each turn.
fn project(commands: &[&str]) -> World {
    let calls = commands.iter().flat_map(|command| [shell(command), say("Done.")]);
    let files = [("a.txt", "a\n"), ("long.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n"), (".gitignore", "vendor\n")];
    let world = committed(World::on(Api::Chat, Model::in_order(calls.collect::<Vec<_>>())), &files);
    git(&world, "config user.name Tester");
    git(&world, "config user.email tester@example.invalid");
    git(&world, "-c protocol.file.allow=always submodule -q add ./ sub");
    git(&world, "commit -qm Submodule");
    git(&world, "-C sub switch -qc next");
    world.write("sub/a.txt", "next\n");
    git(&world, "-C sub commit -qam Next");
    git(&world, "-C sub switch -q main");
    world
}

/// The user changes the end of `long.txt`, adds a file that git would ignore, and moves the submodule on.
fn commit_meanwhile(world: &World) {
    world.write("long.txt", world.read("long.txt").replace('9', "nine"));
    world.write("vendor/patch", "mine\n");
    git(world, "-C sub switch -q next");
    git(world, "add -f vendor long.txt sub a.txt");
    git(world, "commit -qm Meanwhile");
}

fn begin(world: &World) -> String {
    let ran = world.coder(&["run", "--mode", "full", "--no-verify", "--worktree", "--output", "json", "Go"]);
    ran.exits(0).json()["sessionId"].as_str().unwrap().to_owned()
}

fn go_on(world: &World, id: &str) {
    world.ok(&["run", "--session", id, "--mode", "full", "--no-verify", "Go on"]);
}

fn land(world: &World, id: &str) -> Ran {
    world.coder(&["land", id, "--no-verify", "-m", "Work"])
}

#[test]
fn a_merge_that_the_landing_completes_keeps_all_that_the_target_brought() {
    let world = project(&[
        "echo theirs > a.txt; git commit -qam Theirs",
        "git merge main; echo both > a.txt; git add a.txt",
    ]);
    let id = begin(&world);
    world.write("a.txt", "mine\n");
    commit_meanwhile(&world);
    let start = head(&world);
    go_on(&world, &id);
    let landed = land(&world, &id).exits(0);
    assert_eq!(git(&world, &format!("diff --name-only {} main", start.trim())), "a.txt\n");
    assert!(!landed.stderr.contains("did not land"), "{}", landed.stderr);
    world.ok(&["sessions", "delete", &id]);
}

#[test]
fn work_that_reverts_what_the_target_gained_meanwhile_is_shown_and_refused() {
    for (mishap, names) in [
        ("git reset -q --soft main; git commit -qm Squashed", "long.txt, sub, vendor/patch."),
        ("git reset -q --soft main; sed -i s/8/eight/ long.txt", "long.txt, sub, vendor/patch."),
        ("git merge --no-commit main; git checkout HEAD long.txt", "long.txt."),
        ("git merge --no-edit main; git commit -qam More", "sub."),
    ] {
        let world = project(&["sed -i s/1/one/ long.txt; git commit -qam One", mishap]);
        let id = begin(&world);
        commit_meanwhile(&world);
        let start = head(&world);
        go_on(&world, &id);
        if names.contains("long") {
            assert_has!(world.ok(&["diff", &id, "--unlanded"]), "-nine");
        }
        assert_has!(
            land(&world, &id).exits(1).stderr,
            &format!("reverts what others have committed, in {names}")
        );
        assert_eq!(head(&world), start);
    }
}

#[test]
fn a_session_can_take_back_its_own_landed_work_and_build_on_that_of_others() {
    let world = project(&[
        "echo theirs > a.txt",
        "echo a > a.txt; sed -i s/nine/NINE/ long.txt",
        "git commit -qam 'With the stale submodule'",
    ]);
    let id = begin(&world);
    commit_meanwhile(&world);
    land(&world, &id).exits(0);
    go_on(&world, &id);
    land(&world, &id).exits(0);
    assert_eq!(world.read("a.txt"), "a\n");
    assert_has!(world.read("long.txt"), "NINE");
    go_on(&world, &id);
    assert_has!(land(&world, &id).exits(1).stderr, "others have committed, in sub.");
}

#[test]
fn an_unfinished_series_of_cherry_picks_does_not_land() {
    let world = project(&[
        "echo theirs > a.txt; git commit -qam Theirs; git cherry-pick other~ other",
        "git add a.txt",
        "echo both > a.txt; git commit -qam Both",
        "git cherry-pick --continue",
    ]);
    git(&world, "switch -qc other");
    for name in ["a.txt", "long.txt"] {
        world.write(name, "other\n");
        git(&world, "commit -qam Other");
    }
    git(&world, "switch -q main");
    let id = begin(&world);
    for objection in
        ["conflicts with main in: a.txt", "conflicts with main in: a.txt", "half way through a cherry-pick"]
    {
        assert_has!(land(&world, &id).exits(1).stderr, objection);
        go_on(&world, &id);
    }
    land(&world, &id).exits(0);
    assert_eq!([world.read("a.txt"), world.read("long.txt")], ["both\n", "other\n"]);
}

#[test]
fn a_switch_to_a_branch_that_can_t_be_made_changes_no_file() {
    let mut switches = vec![
        "git checkout -b fix HEAD~",
        "git switch -qc fix HEAD~",
        "git checkout -t origin/old",
        "git switch old",
    ];
    if cfg!(target_os = "linux") {
        switches.push("sh switch.sh");
    }
    for switch in switches {
        let world = project(&[switch, "git -C sub switch -c own"]);
        world.write("switch.sh", "git checkout -b fix HEAD~\n");
        git(&world, "add switch.sh");
        git(&world, "commit -qm Mine");
        git(&world, "remote add origin .");
        git(&world, "update-ref refs/remotes/origin/old HEAD~");
        let id = begin(&world);
        assert_eq!(world.ok(&["diff", &id, "--unlanded", "--name-only"]), "", "{switch}");
        let result = &world.last_results()[0];
        assert!(switch.ends_with(" old") || result.contains("only the branch that it is on"), "{result}");
        assert_eq!(result.contains("Not run"), switch.contains(" -"), "{result}");
        go_on(&world, &id);
        assert_has!(world.last_results().concat(), "Switched to a new branch 'own'");
    }
}

#[test]
fn an_undone_merge_does_not_land_as_a_revert() {
    let conflicting = "git merge main; echo both > a.txt; git commit -qam Both";
    for (own, update) in
        [("b.txt", "git merge --no-edit main"), ("b.txt", "git rebase main"), ("a.txt", conflicting)]
    {
        let world = project(&[&format!("echo theirs > {own}; git add .; git commit -qm Theirs"), update]);
        let id = begin(&world);
        world.write("a.txt", "mine\n");
        git(&world, "commit -qam Mine");
        go_on(&world, &id);
        world.ok(&["undo", &id]);
        assert_eq!(git(&world, &format!("log -1 --format=%s coder/{id}/work")), "Theirs\n");
        if own == "a.txt" {
            assert_has!(land(&world, &id).exits(1).stderr, "conflicts with main in: a.txt");
            world.ok(&["redo", &id]);
        }
        land(&world, &id).exits(0);
        assert_eq!(world.read("a.txt"), if own == "a.txt" { "both\n" } else { "mine\n" });
    }
}

#[test]
fn an_undone_merge_that_the_branch_has_moved_on_from_does_not_land() {
    let world = project(&["echo b > b.txt; git add .; git commit -qm B", "git merge --no-edit main"]);
    let id = begin(&world);
    world.write("a.txt", "mine\n");
    git(&world, "commit -qam Mine");
    go_on(&world, &id);
    world.write("c.txt", "");
    git(&world, "add c.txt");
    git(&world, "commit -qm Later");
    world.coder(&["land", &id, "--check", "false", "-m", "Work"]).exits(1);
    world.ok(&["undo", &id]);
    assert_has!(land(&world, &id).exits(1).stderr, "others have committed, in a.txt.");
}

#[test]
fn what_was_merged_in_can_be_changed_back_or_moved_on_purpose() {
    let world = project(&[
        "echo b > b.txt",
        "git add b.txt; git commit -qm B; git merge --no-edit main",
        "git mv new moved; echo a > a.txt",
    ]);
    let id = begin(&world);
    world.write("a.txt", "mine\n");
    world.write("new", "");
    git(&world, "add .");
    git(&world, "commit -qm Mine");
    go_on(&world, &id);
    go_on(&world, &id);
    land(&world, &id).exits(0);
    assert!(world.read("a.txt") == "a\n" && world.work.join("moved").exists());
}

#[test]
fn a_commit_that_the_user_has_amended_does_not_come_back() {
    let world = project(&["echo b > b.txt", "git add .; git commit -qm B; git rebase --onto main HEAD~"]);
    world.write("private", "");
    world.write("a.txt", "mine\n");
    git(&world, "add .");
    git(&world, "commit -qm Mine");
    let id = begin(&world);
    git(&world, "rm -q private");
    git(&world, "commit -q --amend --no-edit");
    assert_has!(land(&world, &id).exits(1).stderr, "no longer has the commit", "git rebase --onto main");
    go_on(&world, &id);
    land(&world, &id).exits(0);
    assert_eq!(git(&world, "log --oneline -- private"), "");
}

#[test]
fn what_only_the_index_shows_lands_too() {
    let untrack = "git rm -q --cached a.txt; echo a.txt >> .gitignore; echo private > a.txt";
    let world = project(&[&format!("{untrack}; git -C sub checkout -q origin/next; git add sub")]);
    let id = begin(&world);
    land(&world, &id).exits(0);
    assert_eq!(git(&world, "ls-tree main a.txt"), "");
    assert_eq!(git(&world, "rev-parse main:sub"), git(&world, "-C sub rev-parse next"));
}

#[test]
fn a_submodule_that_the_target_has_removed_stays_removed() {
    let world = project(&["echo b > b.txt", "echo c > c.txt"]);
    let id = begin(&world);
    git(&world, "rm -qf sub");
    git(&world, "commit -qm Remove");
    land(&world, &id).exits(0);
    go_on(&world, &id);
    land(&world, &id).exits(0);
    assert_eq!(git(&world, "ls-tree --name-only main b.txt c.txt sub"), "b.txt\nc.txt\n");
}

#[test]
fn a_submodule_that_diffs_ignore_is_not_moved_back_either() {
    let world = project(&[
        "echo b > b.txt; git add .; git commit -qm B",
        "git merge --no-edit main; git update-index sub",
    ]);
    git(&world, "config -f .gitmodules submodule.sub.ignore all");
    git(&world, "config diff.ignoreSubmodules all");
    git(&world, "commit -qam Ignore");
    let id = begin(&world);
    commit_meanwhile(&world);
    go_on(&world, &id);
    assert_eq!(world.ok(&["diff", &id, "--unlanded", "--name-only"]), "b.txt\nsub");
    assert_has!(land(&world, &id).exits(1).stderr, "others have committed, in sub.");
}

#[test]
fn a_dropped_commit_that_a_failed_landing_merged_stays_dropped_but_own_work_can_land_again() {
    let world = project(&["echo b > b.txt", "git rebase --onto main main@{1}"]);
    let (id, start) = (begin(&world), head(&world));
    let back = format!("reset -q --hard {}", start.trim());
    world.write("private", "");
    git(&world, "add private");
    git(&world, "commit -qm Private");
    world.coder(&["land", &id, "--check", "false", "-m", "Work"]).exits(1);
    git(&world, &back);
    assert_has!(land(&world, &id).exits(1).stderr, "no longer has the commit");
    go_on(&world, &id);
    for _ in 0..2 {
        land(&world, &id).exits(0);
        assert_eq!(git(&world, "ls-tree --name-only main b.txt private"), "b.txt\n");
        git(&world, &back);
    }
}

#[test]
fn a_file_of_a_worktree_is_named_by_its_path_in_the_project() {
    let world = project(&["echo new | tee b.txt c.txt"]);
    let id = begin(&world);
    world.ok(&["undo", &id, "--file", "b.txt"]);
    assert_eq!(world.ok(&["diff", &id, "--unlanded", "--name-only"]), "c.txt");
}

#[test]
fn an_ignored_file_that_was_added_by_force_lands_unless_it_is_a_credential() {
    let world = project(&["sh add.sh"]);
    let script = "mkdir vendor; cd vendor; touch patch other; echo A_KEY=made-up-value > .env; git add -f patch; git add -f .env";
    world.write("add.sh", script);
    git(&world, "add add.sh");
    git(&world, "commit -qm Script");
    let id = begin(&world);
    land(&world, &id).exits(0);
    assert_eq!(git(&world, "ls-tree -r --name-only main vendor"), "vendor/patch\n");
}
