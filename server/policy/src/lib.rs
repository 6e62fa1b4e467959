//! Decides whether a call is allowed, asked about or denied, and says why.
//!
//! Pure: it touches no file, clock or process. The paths that it is given have their links resolved.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use coderd_protocol::event::{Access, Mode};

/// Folders whose files make programs run, so that writing one is as good as running a command.
const CONTROL_FOLDERS: &[&str] = &[".git", ".coderd"];

/// What a call is judged by.
pub struct Rules<'a> {
    /// The session's mode.
    pub mode: Mode,
    /// The workspace and any added folders.
    pub roots: &'a [PathBuf],
    /// The daemon's state, which no file tool may touch.
    pub state_dir: &'a Path,
    /// The user's settings, which choose the mode.
    pub settings_file: &'a Path,
    /// What a person has allowed for the rest of the session.
    pub grants: &'a HashSet<Access>,
}

/// Why a call is not simply allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    /// In words, for the person and the model.
    pub reason: String,
    /// The least mode that would allow it, if any would.
    pub needs: Option<Mode>,
}

/// The answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It may act.
    Allow,
    /// It may act if a person agrees.
    Ask(Objection),
    /// It may not act.
    Deny(Objection),
}

impl Rules<'_> {
    /// Judges all of a call's accesses. The strictest answer wins.
    pub fn judge(&self, accesses: &[Access]) -> Verdict {
        let verdicts = accesses.iter().map(|access| self.judge_one(access));
        let strictest = verdicts.max_by_key(|verdict| match verdict {
            Verdict::Allow => (0, 0),
            Verdict::Ask(objection) => (1, objection.needs.map_or(u8::MAX, rank)),
            Verdict::Deny(objection) => (2, objection.needs.map_or(u8::MAX, rank)),
        });
        strictest.unwrap_or(Verdict::Allow)
    }

    fn judge_one(&self, access: &Access) -> Verdict {
        let (needs, reason) = match access {
            Access::FileRead { path } | Access::FileWrite { path } if self.is_state(path) => {
                return refuse("the daemon's own state is closed to tools");
            }
            Access::FileRead { path } if self.inside(path).is_some() => return Verdict::Allow,
            Access::FileRead { .. } => (Mode::Full, "it reads outside the workspace"),
            Access::FileWrite { path } => match self.inside(path) {
                None => (Mode::Full, "it writes outside the workspace"),
                Some(relative) if is_control(relative) || Path::new(path) == self.settings_file => {
                    (Mode::Full, "it writes a file that controls git or coderd")
                }
                Some(_) => (Mode::Edit, "it changes a file"),
            },
            Access::Process { .. } if self.mode == Mode::Auto => {
                (Mode::Full, "it runs a command, and there is no sandbox to hold it")
            }
            Access::Process { .. } => (Mode::Full, "it runs a command"),
            _ => return refuse("it declares an access that this version does not know"),
        };
        let objection = |reason| Objection { reason, needs: Some(needs) };
        if self.mode == Mode::Plan && access.mutates() {
            Verdict::Deny(objection(format!("{reason}, and plan mode allows no changes")))
        } else if rank(self.mode) >= rank(needs) || self.grants.contains(access) {
            Verdict::Allow
        } else {
            Verdict::Ask(objection(reason.to_owned()))
        }
    }

    fn is_state(&self, path: &str) -> bool {
        Path::new(path).starts_with(self.state_dir)
    }

    /// The path relative to the root that holds it.
    fn inside<'p>(&self, path: &'p str) -> Option<&'p Path> {
        self.roots.iter().find_map(|root| Path::new(path).strip_prefix(root).ok())
    }
}

/// The more permissive of two modes.
pub fn wider(a: Mode, b: Mode) -> Mode {
    if rank(b) > rank(a) { b } else { a }
}

fn rank(mode: Mode) -> u8 {
    match mode {
        Mode::Ask => 1,
        Mode::Edit => 2,
        Mode::Auto => 3,
        Mode::Full => 4,
        _ => 0,
    }
}

fn is_control(relative: &Path) -> bool {
    relative.iter().any(|part| CONTROL_FOLDERS.iter().any(|folder| part.eq_ignore_ascii_case(folder)))
}

fn refuse(reason: &str) -> Verdict {
    Verdict::Deny(Objection { reason: reason.to_owned(), needs: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str) -> Access {
        Access::FileRead { path: path.into() }
    }

    fn write(path: &str) -> Access {
        Access::FileWrite { path: path.into() }
    }

    /// One letter for each of plan, ask, edit, auto and full: allowed, asked (`?`) or denied.
    fn by_mode(accesses: &[Access], grants: &[Access]) -> String {
        let (roots, grants) = (["/w".into(), "/extra".into()], grants.iter().cloned().collect());
        let (state_dir, settings_file) = (Path::new("/w/h/state"), Path::new("/w/h/config.toml"));
        let letter = |&mode| match (Rules { mode, roots: &roots, state_dir, settings_file, grants: &grants })
            .judge(accesses)
        {
            Verdict::Allow => 'a',
            Verdict::Ask(_) => '?',
            Verdict::Deny(_) => 'd',
        };
        Mode::ALL.iter().map(letter).collect()
    }

    #[test]
    fn each_mode_answers_what_it_promises() {
        for (access, expected) in [
            (read("/w/a"), "aaaaa"),
            (read("/extra/a"), "aaaaa"),
            (read("/w2/a"), "????a"),
            (write("/w/a"), "d?aaa"),
            (write("/w2/a"), "d???a"),
            (write("/w/.git/hooks/pre-commit"), "d???a"),
            (write("/w/h/config.toml"), "d???a"),
            (Access::Process { command: "ls".into() }, "d???a"),
            (read("/w/h/state/store.db"), "ddddd"),
        ] {
            assert_eq!(by_mode(std::slice::from_ref(&access), &[]), expected, "{access:?}");
        }
    }

    #[test]
    fn the_strictest_access_decides() {
        assert_eq!(by_mode(&[write("/w/a"), read("/w2/a")], &[]), "d???a");
        assert_eq!(by_mode(&[], &[]), "aaaaa");
    }

    #[test]
    fn a_grant_answers_an_ask_but_never_a_denial() {
        assert_eq!(by_mode(&[write("/w2/a")], &[write("/w2/a")]), "daaaa");
        assert_eq!(by_mode(&[write("/w2/b")], &[write("/w2/a")]), "d???a");
    }
}
