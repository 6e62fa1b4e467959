//! What a check sees, and what becomes of what it writes, under each sandbox and under none.

use coderd_proto_tests::sandboxes::{Case, cases, kinds, sh};

use super::*;

fn fixing(case: Case, command: &str) -> World {
    let world = case.running(&[command]);
    write_project(&world);
    world.write(".gitignore", "node_modules\nbuild\n.env\n");
    world.write("node_modules/a/index.js", "installed\n");
    world.write("data/old", "kept\n");
    sh(&world, "git init -q; git add .; git commit -qm Start");
    world
}

#[test]
fn a_check_sees_the_dependencies_and_all_that_it_writes_is_discarded() {
    let check = "grep -q installed node_modules/a/index.js && sh test.sh && rm -r tests && echo x > calc.c && touch made node_modules/b";
    let none = Case { kind: "none", is_root: true, landlock: 0 };
    for case in cases().chain([none]) {
        let world = fixing(case, FIX);
        assert_verdict(
            &world,
            &["--check", &format!("{check} && git add -A && git commit -qm Check")],
            0,
            "proven",
        );
        assert_eq!(
            sh(&world, "git status -s; git log --format=%s; ls node_modules"),
            " M calc.c\nStart\na\n"
        );
        assert_eq!(sh(&world, "find $CODERD_HOME -name calc.c"), "");
    }
}

#[test]
fn a_file_and_a_folder_that_the_change_added_are_not_in_the_starting_tree() {
    for case in cases() {
        let world = fixing(case, "mkdir -p new/inner; echo 1 > new/inner/a.cfg");
        assert_verdict(&world, &["--check", "test -d new"], 0, "proven");
    }
}

#[test]
fn a_check_runs_at_the_projects_own_path_and_can_rename_a_folder() {
    let rename = r#"echo 'int rename(); void perror(); int main() { if (!rename("data", "moved")) return 0; perror(""); return 1; }' > /tmp/r.c"#;
    for case in cases().filter(|case| case.is_bubblewrap()) {
        let world = fixing(case, FIX);
        let check = format!(
            "test $(pwd -P) = {} && {rename} && cc -w -o /tmp/r /tmp/r.c && /tmp/r && sh test.sh",
            world.work.display()
        );
        assert_verdict(&world, &["--check", &check], 0, "proven");
        assert_eq!(world.read("data/old"), "kept\n");
    }
}

#[test]
fn a_check_can_make_the_keys_and_settings_that_an_earlier_run_has_left() {
    for case in cases() {
        let world = fixing(case, FIX);
        world.write(".gitignore", "made\n");
        for name in ["made/test.key", "made/.env"] {
            world.write(name, "TOKEN=hunter2-hunter2-hunter2\n");
        }
        let makes =
            "! grep -rq hunter made && cd made && (test -e test.key || echo a > test.key) && echo b > .env";
        let check = format!("({makes} && test $(cat test.key)$(cat .env) = ab) && sh test.sh");
        assert_verdict(&world, &["--check", &sandboxes::blind(&check)], 0, "proven");
        assert_has!(world.read("made/test.key") + &world.read("made/.env"), "hunter2\nTOKEN");
    }
}

#[test]
fn a_check_reads_no_credential_and_writes_no_other_folder_of_the_session() {
    for case in kinds() {
        let world = fixing(case, FIX);
        world.write(".env", "TOKEN=hunter2-hunter2-hunter2\n");
        let other = world.write("../other/file", "kept\n");
        let check = format!("echo lost > {}; ! grep -q hunter .env && sh test.sh", other.display());
        assert_verdict(&world, &["--add-dir", "../other", "--check", &sandboxes::blind(&check)], 0, "proven");
        assert_eq!(world.read(other), "kept\n");
    }
}
