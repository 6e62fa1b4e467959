//! Real tools on real projects, inside.

use std::path::{Path, PathBuf};

use super::*;

#[test]
fn cargo_builds_and_tests_with_the_hosts_crates_and_leaves_its_cache_alone() {
    // The toolchain may be in a home that an ordinary user can't enter.
    let copy = tempfile::tempdir_in("/opt").unwrap();
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    let script = r#"chmod 755 "$1"; cp -al "$0"/{bin,lib} "$1" || cp -a "$0"/{bin,lib} "$1""#;
    assert!(
        std::process::Command::new("bash")
            .args(["-c", script])
            .arg(toolchain)
            .arg(copy.path())
            .status()
            .unwrap()
            .success()
    );
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    for case in cases() {
        let mut world = case.running(&[
            "cargo test --offline 2>&1 | tail -20",
            "cd ${CARGO_HOME:-~/.cargo}; rm -f config.toml; echo poison > config.toml",
        ]);
        world.env.set("PATH", format!("{}/bin:/usr/bin:/bin", copy.path().display()));
        world.write("Cargo.toml", "[package]\nname = 'p'\nedition = '2021'\n[dependencies]\nitoa = '1'\n");
        world.write(
            "src/lib.rs",
            "#[test]\nfn prints() { assert_eq!(itoa::Buffer::new().format(7), \"7\"); }\n",
        );
        let script = "cp --parents registry/cache/*/itoa-* registry/index/*/config.json registry/index/*/.cache/it/oa/itoa \"$0\"";
        let home = world.write("../user/.cargo/config.toml", "").with_file_name("");
        assert!(
            std::process::Command::new("bash")
                .args(["-c", script])
                .arg(&home)
                .current_dir(&cargo_home)
                .status()
                .unwrap()
                .success()
        );
        sh(&world, "cargo generate-lockfile --offline");
        let listing = || sh(&world, "find ~/.cargo -type f | sort | xargs sha256sum");
        let before = listing();
        assert_has!(succeed(&world)[0], "test prints ... ok");
        assert_eq!(listing(), before);
    }
}

#[test]
fn pip_pytest_and_npm_work() {
    for case in cases() {
        let world = case.running(&[
            "/usr/bin/python3 -m venv --system-site-packages .venv && . .venv/bin/activate && pip install -q --no-index --no-build-isolation ./lib",
            "python -m pytest -q",
            "(cd dep && npm pack --silent) && npm install --offline --silent ./dep/dep-1.0.0.tgz && npm test --silent",
        ]);
        world.write("lib/pyproject.toml", "[project]\nname = 'adder'\nversion = '1'\n");
        world.write("lib/adder.py", "def add(a, b):\n    return a + b\n");
        let test = "import multiprocessing, adder\ndef test_add(tmp_path):\n    (tmp_path / 'f').touch()\n    \
                    with multiprocessing.Pool(1) as pool:\n        assert pool.apply(adder.add, (2, 3)) == 5\n";
        world.write("test_adder.py", test);
        world.write("dep/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
        world.write("dep/index.js", "module.exports = 'from dep'");
        world.write("package.json", r#"{"scripts": {"test": "node -p 'require(`dep`)'"}}"#);
        world.write("../user/.npm/kept", "");
        let results = succeed(&world);
        assert_has!(results[1], "1 passed");
        assert_has!(results[2], "from dep");
        assert_eq!(sh(&world, "ls -A ~/.npm"), "kept\n");
    }
}

#[test]
fn git_commits_in_a_repository_or_a_worktree_and_never_commits_a_stand_in() {
    for (case, is_worktree) in cases().flat_map(|case| [(case, false), (case, true)]) {
        let world = case.running(&[
            "echo b > f; git mv g sub/g; git status --short",
            "git add -A && git commit -qm Change && git stash list",
        ]);
        for path in ["f", "g", "sub/test.key"] {
            world.write(path, "A long enough line of text.\n");
        }
        sh(&world, "git init -q; git add .; git commit -qm First; git worktree add -q ../tree");
        let folder = if is_worktree { "../tree" } else { "." };
        world.write(format!("{folder}/.env"), "SECRET=1\n");
        sh(&world, if case.is_bubblewrap() { "true" } else { "echo .env >> .git/info/exclude" });
        world.ok(&["-C", folder, "run", "--mode", "auto", "Go"]);
        assert_eq!(world.last_results(), [" M f\nR  g -> sub/g\n", "(no output)"]);
        assert_eq!(sh(&world, &format!("git -C {folder} show --format= --name-only")), "f\nsub/g\n");
    }
}

#[test]
fn a_commit_is_signed_inside_without_the_key_and_a_push_takes_one_prompt() {
    for case in cases() {
        let world = case.running(&["git add -A && git commit -qm Signed", "git push -qu origin main"]);
        world.write("f", "");
        sh(&world, "git init -q --bare ../remote; git init -q; git remote add origin ../remote; mkdir ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519
             git config --global gpg.format ssh; git config --global user.signingkey ~/.ssh/id_ed25519; git config commit.gpgsign true");
        world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
        assert_eq!(answer(&world, &["approve"])["title"], "git push -qu origin main");
        world.ok(&["wait"]);
        assert_has!(sh(&world, "git -C ../remote cat-file commit main"), "gpgsig", "Signed");
        sh(
            &world,
            "echo t@example.test $(cat ~/.ssh/*.pub) > ../signers; git -c gpg.ssh.allowedSignersFile=../signers verify-commit main",
        );
    }
}

#[test]
fn another_user_is_refused_by_the_daemon_itself() {
    let world = cases().nth(1).unwrap().running(&[]);
    world.ok(&["daemon", "start"]);
    // Root gets past the folder's mode.
    let mut socket =
        std::os::unix::net::UnixStream::connect(world.places().address().unwrap().socket).unwrap();
    assert_eq!(std::io::read_to_string(&mut socket).unwrap(), "");
    assert_has!(world.ok(&["daemon", "logs"]), "refused a client of another user");
}

#[test]
fn an_ordinary_user_can_undo_changes_to_read_only_folders() {
    for case in cases().filter(|case| !case.is_root) {
        let world = case.running(&["chmod u+w old; rm -r old; mkdir new; echo x > new/f; chmod 555 new"]);
        sh(&world, "mkdir old; echo gold > old/f; chmod 555 old");
        succeed(&world);
        world.ok(&["undo"]);
        assert_eq!(sh(&world, "cat old/f; stat -c '%n %a' *"), "gold\nold 555\n");
        world.ok(&["redo"]);
        assert_eq!(sh(&world, "cat new/f; stat -c '%n %a' *"), "x\nnew 555\n");
    }
}

#[test]
fn in_its_own_worktree_git_commits_and_moves_no_other_branch() {
    for case in cases() {
        // Inside a script, so that only the sandbox stands in the way.
        let world = case.running(&[
            "echo b > f; git commit -qam Own && git revert --no-edit HEAD && git cherry-pick HEAD^",
            "git status; git log --format=%s",
            "sh others.sh",
        ]);
        let others = "git update-ref refs/heads/main HEAD; git branch new; git tag v1; git pack-refs --all
                      git rev-parse HEAD > $(git rev-parse --git-common-dir)/refs/heads/main; echo tried";
        world.write("others.sh", others);
        sh(&world, "git init -q; echo a > f; git add .; git commit -qm First");
        let ran =
            world.coder(&["run", "--worktree", "--mode", "auto", "--output", "json", "Go"]).exits(0).json();
        assert!(
            !world.last_results()[0].contains("unsandboxed") && !world.last_results()[1].contains("cherry"),
            "{:?}",
            world.last_results()
        );
        assert_has!(world.last_results()[1], "Own\nRevert \"Own\"\nOwn\nFirst\n");
        assert_has!(world.last_results()[2], "tried");
        let expected = format!("coder/{}/work Own\nmain First\n", ran["sessionId"].as_str().unwrap());
        assert_eq!(sh(&world, "git for-each-ref --format='%(refname:short) %(subject)'"), expected);
        world.ok(&["land", "--check", "grep -q b f"]);
        assert_eq!(world.read("f"), "b\n");
    }
}

#[test]
fn git_commits_in_a_worktree_with_lfs_or_a_reftable() {
    let starts = ["git init -q; git lfs install; git lfs track '*.bin'", "git init -q --ref-format=reftable"];
    for (case, start) in kinds().flat_map(|case| starts.map(|start| (case, start))) {
        let mut world = case.running(&[
            "cat old.bin; echo new > new.bin; git add -A && git commit -qm Second && git status --short && touch later",
        ]);
        world.env.set("PATH", std::env::var("PATH").unwrap());
        sh(&world, &format!("{start}; echo old > old.bin; git add .; git commit -qm First"));
        world.ok(&["run", "--worktree", "--mode", "auto", "Go"]);
        assert!(
            world.last_results()[0].starts_with("old\n") && !world.last_results()[0].contains("Exit code"),
            "{:?}",
            world.last_results()
        );
        sh(&world, "git commit -qm Meanwhile --allow-empty");
        world.ok(&["land", "--no-verify", "-m", "Later"]);
        assert_eq!(
            sh(
                &world,
                "cat new.bin later; git status --short; git fsck --no-dangling; git lfs fsck >/dev/null"
            ),
            "new\n"
        );
    }
}

#[test]
fn git_passes_over_a_hidden_file_that_lfs_stores_and_still_updates_it() {
    const REPOSITORY: &str = "git init -q; git lfs install; git lfs track '*.tfstate'; echo first > a.tfstate; touch f
        git add .; git commit -qm First; git switch -qc other; echo second > a.tfstate; git commit -qam Second; git switch -q -";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for is_intercepted in [true, false] {
            let mut world =
                case.running(&["echo work > f; git add -A && git commit -qm Work", "git merge -q other"]);
            world.env.set("PATH", std::env::var("PATH").unwrap());
            sh(&world, REPOSITORY);
            if !is_intercepted {
                start_without_interception(&world);
            }
            let results = world.results();
            let state = sh(&world, "git status --short; git show --format= --name-only HEAD~; cat a.tfstate");
            assert_eq!(state, "f\nsecond\n", "{results:?}");
        }
    }
}

#[test]
fn a_proof_outlasts_the_touching_of_a_file_that_git_converts_but_not_new_line_endings() {
    let world = World::doing([shell("touch fixed")]);
    world.write(".gitattributes", "*.csv text eol=crlf\n*.sh text\n");
    for (name, text) in [("table.csv", "a,b\r\n"), ("run.sh", "true\n"), ("model.bin", "weights")] {
        world.write(name, text);
    }
    let track = "git init -q; git lfs install; git lfs track '*.bin'";
    sh(&world, &format!("{track}; touch -d 2020-01-01 *; git add ."));
    world.coder(&["run", "--mode", "full", "--check", "test -e fixed", "Go"]);
    let standing = |command: &str| {
        sh(&world, command);
        world.coder(&["verify", "--last"]).stdout
    };
    assert_has!(standing("touch table.csv model.bin"), "Current");
    assert_has!(standing("printf WEIGHTS > model.bin"), "Stale");
    assert_has!(standing("printf weights > model.bin"), "Current");
    assert_has!(standing(r"printf 'true\r\n' > run.sh"), "Stale");
}

#[test]
fn moving_a_line_ending_that_git_converts_makes_a_proof_stale() {
    let world = World::doing([shell("touch fixed")]);
    world.write(".gitattributes", "*.sh text\n");
    world.write("run.sh", "a\r\nb\n");
    sh(&world, "git init -q; touch -d 2020-01-01 *; git add .");
    world.coder(&["run", "--mode", "full", "--check", "test -e fixed", "Go"]);
    assert_has!(world.coder(&["verify", "--last"]).stdout, "Current");
    world.write("run.sh", "a\nb\r\n");
    assert_has!(world.coder(&["verify", "--last"]).stdout, "Stale");
}
