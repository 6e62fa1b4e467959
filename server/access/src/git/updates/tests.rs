use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::*;

/// Each branch changes the file of its name, and `main` is checked out. `own` is an ignored file, which the branch `adds` has too.
const HISTORY: &str = "git init -qb main; git config user.name T; git config user.email t@example.test
    change() { echo $RANDOM >> $1.txt; git add -f $1.txt; git commit -qm $1; }
    mkdir inner; change inner/file
    for name in one two main stashed clash; do change $name; done
    git switch -qc one; change one; git switch -qc two; change two
    git switch -qc clash main; change clash; change one; git switch -qc adds main; change own
    git switch -qc far main; change two; git remote add origin .; git update-ref refs/remotes/origin/far far
    git switch -q main; change clash; change main; git branch -qD far; git branch -qu one; git switch -q two; git switch -q main
    echo own.txt > .git/info/exclude; echo mine > own.txt
    echo >> stashed.txt; git stash -q; echo >> one.txt; git stash -q";
const FILES: [&str; 6] = ["one", "two", "main", "stashed", "clash", "own"];

fn sh(folder: &Path, env: &BTreeMap<String, String>, script: &str) {
    let ran = Command::new("bash")
        .args(["-ec", script])
        .current_dir(folder)
        .env_clear()
        .envs(env)
        .output()
        .unwrap();
    assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
}

#[test]
fn the_files_that_are_foretold_are_those_that_git_then_replaces() {
    const AT_CLASH: &str = "git switch -q clash; git rebase main || echo >> clash.txt; git add clash.txt";
    const PICKING: &str = "git cherry-pick main..clash || echo >> clash.txt; git add clash.txt";
    #[rustfmt::skip]
    let cases = [
        "switch two", "switch -", "switch -qc one2 one", "switch -C two", "switch far", "switch --orphan new", "switch adds",
        "checkout --detach HEAD~", "checkout -qB two", "checkout -b new", "checkout two one.txt", "checkout two -- .", "checkout -f one",
        "restore -s two one.txt", "restore --source=two .", "restore --staged --source two .", "restore .",
        "reset --hard two", "reset --keep HEAD~", "reset two", "reset --soft two", "read-tree -u --reset one",
        "merge", "merge -m Merged two", "merge -s ours two", "merge --squash one", "merge HEAD~",
        "rebase", "rebase two", "rebase --onto one HEAD~", "cherry-pick two", "cherry-pick -x main..two", "revert -n HEAD",
        "stash pop", "stash apply -q 1", "stash apply stash@{1}", "stash list",
        "checkout :/two", "checkout one...two", "checkout --no-overlay HEAD~4 -- .", "cherry-pick two...one", "cherry-pick two^!", "restore -stwo .",
        "reset --har two", "merge one -m two", "rebase HEAD~2", "rebase -f HEAD~2", "rebase main two", "rebase main~2 two",
        "-C inner restore -s two ..", "-C inner checkout two -- .", "-C inner checkout two -- :/ :!../one.txt",
    ];
    let after_set_up = [
        ("echo >> stashed.txt; git add stashed.txt", "switch two"),
        ("echo >> stashed.txt; git add stashed.txt", "switch -f two"),
        ("echo >> stashed.txt; git add stashed.txt", "checkout -- ."),
        ("echo >> one.txt", "switch -f main"),
        ("echo >> one.txt; echo >> two.txt", "checkout two.txt"),
        (AT_CLASH, "rebase --continue"),
        (AT_CLASH, "rebase --abort"),
        (PICKING, "cherry-pick --continue"),
    ];
    let home = tempfile::tempdir().unwrap();
    let mut env = BTreeMap::from([("PATH".to_owned(), std::env::var("PATH").unwrap())]);
    env.extend(
        [("GIT_EDITOR", "true"), ("GIT_CONFIG_NOSYSTEM", "1")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    sh(home.path(), &env, &format!("mkdir first; cd first; {HISTORY}"));

    for (nth, (set_up, line)) in cases.map(|line| ("", line)).into_iter().chain(after_set_up).enumerate() {
        let workspace = home.path().join(nth.to_string());
        let age = "touch -t 200001010000 *; git update-index -q --refresh";
        sh(home.path(), &env, &format!("cp -R first {nth}; cd {nth}; {age}\n{set_up}\n{age}"));
        let paths = FILES.map(|name| workspace.join(format!("{name}.txt")));
        let modified = |path: &PathBuf| path.metadata().and_then(|it| it.modified()).ok();
        let aged = modified(&paths[0]);
        let repository = Repository { workspace: workspace.clone(), env: env.clone(), is_inner: false };
        let arguments = line.split(' ').map(str::to_owned).collect();
        let mut call =
            GitCall { pid: 1, folder: workspace.clone(), arguments, spares_edits: false, is_nested: false };
        call.folder.push(call.words().moves.concat());
        let foretold = Update::new(&repository, &paths, &call).replaced();

        sh(&workspace, &env, &format!("git {line}"));
        let replaced: Files = paths.iter().filter(|path| modified(path) != aged).cloned().collect();
        assert_eq!(foretold, replaced, "{set_up}; git {line}");
    }
}
