//! Landing, pushing and signing.

use std::os::unix::fs::PermissionsExt;

use coderd_proto_tests::night::{self, CHECK, add, becomes, item, part, request, run, states};
use coderd_proto_tests::*;

use super::text;

fn apart(world: &World, prompt: &str) -> String {
    let ran =
        world.coder(&["run", "--mode", "auto", "--worktree", "--check", CHECK, "--output", "json", prompt]);
    text(&ran.exits(0).json()["sessionId"]).to_owned()
}

fn script(world: &World, path: impl AsRef<std::path::Path>, text: &str) -> String {
    let path = world.write(path, format!("#!/bin/sh\n{text}\n"));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path.display().to_string()
}

#[test]
fn a_conflict_goes_back_to_its_session_and_the_target_gets_one_commit() {
    let world = night::world();
    let work = format!("{}; echo mine > README.md", part("a", &[]));
    let id = add(&world, &format!("Add a\n$ {work}\nmend$ printf 'mine\\nyours\\n' > README.md"), &[]);
    assert_eq!(run(&world, &[]), 0);
    world.write("README.md", "yours\n");
    world.git(&["add", "."]);
    world.git(&["commit", "-qm", "docs: yours"]);
    world.ok(&["backlog", "accept", &id]);
    assert_eq!([world.read("README.md"), world.git(&["status", "-s"])], ["mine\nyours\n", ""]);
    assert_eq!(item(&world, &id)["sessionIds"].as_array().unwrap().len(), 1);
}

#[test]
fn uncommitted_work_of_the_users_is_never_landed_over() {
    let world = night::world();
    let id = add(&world, &request("a", &[]), &[]);
    world.write("src/a.sh", "my draft\n");
    assert_eq!(run(&world, &["--deliver", "land"]), 1);
    assert_has!(item(&world, &id)["reason"], "src/a.sh");
    assert_eq!(world.read("src/a.sh"), "my draft\n");
    std::fs::remove_file(world.work.join("src/a.sh")).unwrap();
    assert_eq!(run(&world, &["--deliver", "land"]), 0);
}

#[test]
fn work_that_is_sent_back_gains_a_commit_and_a_rejected_items_work_never_lands_under_another() {
    let world = night::world();
    let first = add(&world, &request("a", &[]), &[]);
    let second = add(&world, &request("b", &[]), &["--after", &first]);
    assert_eq!(run(&world, &[]), 0);
    world.ok(&["backlog", "pause"]);
    for comment in [&request("more", &[]), "And be quick"] {
        world.ok(&["backlog", "retry", &first, "-m", comment]);
    }
    world.ok(&["backlog", "start"]);
    assert_eq!(
        night::until(&world, &first, |it| it["state"] == "ready" && it["files"] == 4)["proof"]["result"],
        "proven"
    );

    assert!(world.model.last_about("And be quick").is_about("Add more"));
    world.ok(&["backlog", "reject", &first]);
    assert_eq!(states(&world), ["dropped", "needsYou"]);
    assert_has!(world.coder(&["backlog", "accept", &second]).exits(2).stderr, "--after none");
    assert_has!(world.coder(&["backlog", "remove", &first]).exits(2).stderr, "comes after");
    world.ok(&["backlog", "edit", &second, "--after", "none"]);
    becomes(&world, &second, "ready");
    world.ok(&["backlog", "accept", &second]);
    assert_eq!(world.git(&["ls-tree", "--name-only", "main", "src/"]), "src/b.sh\nsrc/base.sh\n");
}

#[test]
fn a_credential_file_that_stays_in_the_worktree_is_named() {
    let world = night::world();
    let id = add(&world, &request("a", &[]), &[]);
    run(&world, &[]);
    sandboxes::sh(&world, "cd $(git worktree list | sed -n '2s/ .*//p'); echo A=1 > .env");
    world.ok(&["backlog", "accept", &id]);
    assert_has!(becomes(&world, &id, "delivered")["reason"], "Landed on main", "stay in its worktree: .env");
}

#[test]
fn on_an_unknown_site_only_the_items_own_branch_is_pushed_and_a_refusal_loses_nothing() {
    let world = night::world();
    let id = add(&world, &request("a", &[]), &[]);
    assert_has!(
        world.coder(&["backlog", "start", "--deliver", "pr"]).exits(2).stderr,
        "no remote",
        "git remote add"
    );
    let remote = night::add_remote(&world);
    world.git(&["tag", "-am", "Private", "private"]);
    world.git(&["config", "push.followTags", "true"]);
    world.git(&["config", "remote.origin.push", "refs/heads/*:refs/heads/*"]);
    let hook = script(&world, format!("{remote}/hooks/pre-receive"), "echo Pushes are locked; exit 1");
    assert_eq!(run(&world, &["--deliver", "pr"]), 1);
    assert_has!(item(&world, &id)["reason"], "may be protected", "Pushes are locked");

    std::fs::remove_file(hook).unwrap();
    world.ok(&["backlog", "retry", &id]);
    assert_has!(
        becomes(&world, &id, "delivered")["reason"],
        "Pushed to origin/coder/item-",
        "open its pull request yourself"
    );
    let refs = world.git(&["-C", &remote, "for-each-ref", "--format=%(refname)"]);
    assert_eq!(refs, format!("refs/heads/coder/item-{id}\nrefs/heads/main\n"));
}

#[test]
fn a_landing_is_squashed_described_by_the_model_and_signed_as_the_user_signs() {
    let world = night::world();
    let signer = "cat >/dev/null; echo '[GNUPG:] BEGIN\n[GNUPG:] SIG_CREATED D' >&2; printf -- '-----BEGIN PGP SIGNATURE-----\\n\\nsigned\\n-----END PGP SIGNATURE-----\\n'";
    let commit = "git -c commit.gpgSign=false -c user.name=M -c user.email=m@example.test commit -qm wip";
    let id =
        apart(&world, &format!("Add two\n$ {}; git add .; {commit}; {}", part("a", &[]), part("b", &[])));
    world.git(&["config", "gpg.program", &script(&world, world.root.join("bin/signer"), signer)]);
    world.git(&["config", "commit.gpgSign", "true"]);
    world.ok(&["land", &id, "--squash"]);
    assert_eq!(world.git(&["log", "--format=%s"]), "feat: Add two\nchore: start\n");
    assert_has!(world.git(&["cat-file", "commit", "main"]), "gpgsig -----BEGIN PGP SIGNATURE-----");
}

#[test]
fn any_worktree_session_becomes_a_pull_request() {
    let mut world = night::world();
    let site = github::GitHub::serve(&mut world);
    let id = apart(&world, &request("a", &[]));
    assert_eq!(world.ok(&["land", &id, "--pr"]), "https://example.test/o/r/pull/100");
    assert_has!(site.state().pulls[0]["body"], "> Done. I assumed nothing.", "**✓ proven:**");
    assert_eq!(site.state().pulls[0]["title"], "feat: Add a");

    site.remark("issues/100/comments", "writer", serde_json::json!({"body": request("b", &[])}));
    eventually("the comment has been answered", || site.state().remarks.len() == 2);
    let branch = site.state().pulls[0]["head"].as_str().unwrap().to_owned();
    assert_has!(world.git(&["-C", &site.remote, "ls-tree", "-r", &branch]), "src/b.sh");
    eventually("it is delivered", || states(&world) == ["delivered"]);
    assert_eq!(world.git(&["rev-list", "--count", "main"]), "1\n");
}

#[test]
fn neither_rejected_work_nor_the_users_own_commits_are_pushed_under_an_item() {
    let mut world = night::world();
    world.settings("permissions.ask = ['command(basename)']");
    let site = github::GitHub::serve(&mut world);
    let first = add(&world, &request("a", &[]), &[]);
    let second = add(&world, &format!("Add b\n$ basename x; {}", part("b", &[])), &["--after", &first]);
    assert_eq!(run(&world, &["--deliver", "pr"]), 1);
    let approve = item(&world, &second)["command"].take();
    world.ok(&["backlog", "reject", &first]);
    world.ok(&text(&approve).split(' ').skip(1).collect::<Vec<_>>());
    night::until(&world, &second, |it| text(&it["reason"]).contains("which was dropped"));

    world.git(&["commit", "-q", "--allow-empty", "-m", "Not for others"]);
    let third = add(&world, &request("c", &[]), &[]);
    run(&world, &["--deliver", "branch"]);
    assert_has!(
        world.coder(&["backlog", "accept", &third, "--deliver", "pr"]).exits(1).stderr,
        "Not for others",
        "git push origin main"
    );
    world.coder(&["land", &apart(&world, &request("d", &[])), "--pr", "--squash"]).exits(1);
    let refs = world.git(&["-C", &site.remote, "for-each-ref", "--format=%(refname:short)"]);
    assert_eq!(refs, format!("coder/item-{first}\nmain\n"));

    world.git(&["push", "-q", "origin", "main"]);
    world.ok(&["backlog", "accept", &third]);
    assert_eq!(site.state().pulls.len(), 2);
}
