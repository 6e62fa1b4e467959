use std::fs;

use super::*;

const SOURCE: &str =
    "def first_function():\n    return first_value\ndef second_function():\n    return other_value\n";
const LOG: &str = "the server has started\nit is listening on port 80\nits settings are terces-yrev-eht\n";

/// One whose `source` is committed, and whose `notes` have been withheld.
struct Project {
    folder: tempfile::TempDir,
}

impl Project {
    fn with_withheld(contents: &str) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap() };
        fs::create_dir(project.path("root")).unwrap();
        fs::write(project.path("root/source"), SOURCE).unwrap();
        fs::write(project.path("root/notes"), contents).unwrap();
        project.withheld("root").add(&project.path("root/notes")).unwrap();
        project.withheld("root").mark(SystemTime::now() + TICK, |_| b"committed\n".to_vec());
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    fn withheld(&self, root: &str) -> Withheld {
        Withheld { folder: self.path("state"), roots: vec![self.path(root)] }
    }

    fn run(&self, root: &str, script: &str) {
        let ran =
            std::process::Command::new("sh").args(["-ec", script]).current_dir(self.path(root)).status();
        assert!(ran.unwrap().success(), "{script}");
    }

    /// The names of the files that are hidden in `root` after a script has run there.
    fn after(&self, root: &str, script: &str) -> String {
        self.run(root, script);
        let is_committed = |path: &Path| fs::read(path).is_ok_and(|it| it == b"committed\n");
        let hidden = self.withheld(root).find(is_committed).hidden;
        let mut names: Vec<_> = hidden.iter().map(|it| it.file_name().unwrap().to_str().unwrap()).collect();
        names.sort();
        names.join(" ")
    }
}

#[test]
fn a_file_is_withheld_through_edits_and_moves_until_it_is_deleted_or_restored() {
    let one_line = r#"{"port":80,"settings":"terces-yrev-eht"}"#;
    let many_lines: String = (0..5000).map(|n| format!("request number {n}\n")).collect();
    for text in [LOG, one_line, &(SOURCE.to_owned() + LOG), &(many_lines + LOG)] {
        let project = Project::with_withheld(text);
        for (script, hidden) in [
            ("echo 'something else' > other", "notes"),
            ("sed s/80/81/ notes > draft; mv draft notes", "notes"),
            ("mv notes moved", "moved"),
            ("awk '{ print $0 \"\\r\" }' moved > edited; rm moved", "edited"),
            ("mkdir target; mv edited target", ""),
            ("mv target/edited back", "back"),
            ("cp back ../away; rm back", ""),
            ("sed s/81/82/ ../away > copied", "copied"),
            ("echo committed > copied", ""),
            ("echo more >> copied", ""),
        ] {
            assert_eq!([project.after("root", script), project.after("root", "")], [hidden; 2], "{script}");
        }
    }
}

#[test]
fn what_is_left_of_a_trimmed_file_is_withheld() {
    let many_lines: String = (0..9000).map(|n| format!("request number {n}\n")).collect();
    let project = Project::with_withheld(&(many_lines + LOG));
    assert_eq!(project.after("root", "tail -n 1 notes > last; rm notes"), "last");
    let project = Project::with_withheld("first\nz9\nq4\n");
    assert_eq!(project.after("root", "sed 1d notes > draft; mv draft notes"), "notes");
}

#[test]
fn a_file_that_has_nothing_of_the_halts_is_not_withheld() {
    let project = Project::with_withheld(&format!("committed\n{SOURCE}# terces-yrev-eht\n"));
    let restore_and_edit = "(echo committed; cat source; echo more) > draft; mv draft notes";
    assert_eq!(project.after("root", &format!("echo more >> source; {restore_and_edit}")), "");
}

#[test]
fn what_a_session_writes_again_is_not_taken_for_the_withheld_file() {
    let project = Project::with_withheld(LOG);
    assert_eq!(project.after("root", "mv notes .."), "");
    assert_eq!(project.after("root", "sed '$d' ../notes > notes"), "notes");
    project.withheld("root").note_harmless([project.path("root/notes")].into_iter());
    assert_eq!([project.after("root", ""), project.after("root", "cat ../notes > again")], ["", "again"]);
}

#[test]
fn a_file_is_forgotten_only_once_it_has_long_been_gone_and_is_not_found() {
    let project = Project::with_withheld(LOG);
    assert_eq!(project.after("root", "mv notes .."), "");
    let withheld = project.withheld("root");
    withheld
        .note(&Listed { left: Some(SystemTime::now() - 2 * SEARCH_PERIOD), ..withheld.listed().remove(0) });
    assert_eq!([project.after("root", "cat ../notes > back"), project.after("root", "")], ["back"; 2]);
    assert_eq!(project.after("root", "rm back"), "");
    assert!(withheld.listed().is_empty());
}

#[test]
fn a_file_is_withheld_in_a_project_that_has_been_renamed() {
    let project = Project::with_withheld(LOG);
    fs::rename(project.path("root"), project.path("renamed")).unwrap();
    assert_eq!(
        [project.after("renamed", ""), project.after("renamed", "mv notes moved")],
        ["notes", "moved"]
    );
}
