//! A profile as a Seatbelt policy, in which the last rule that matches wins. A rule that names an operation outranks any that
//! has only a wildcard for it, so `file-read-data` is named wherever it is allowed again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Hiding, Profile, Setup};

/// What every program needs.
const BASE: &str = include_str!("seatbelt.sbpl");
const TMP: &str = "/private/tmp";
/// The usual ports of databases, Docker, debuggers and model servers. They stay closed even if a service starts later.
const SERVICE_PORTS: &[u16] = &[1234, 2375, 2376, 3306, 5432, 6379, 9200, 9222, 9229, 11211, 11434, 27017];
/// The system's mktemp ignores `$TMPDIR` unless it is given `-p`. A script that took its empty output for a folder could delete the wrong files.
const MKTEMP: &str = r#"() { case " $* " in *XXX* | *" -p"* | *" --tmpdir"*) command mktemp "$@" ;; *) local a o=; for a; do case $a in -*t) o="$o ${a%t}" ;; -*) o="$o $a" ;; esac; done; command mktemp ${o% -} "${TMPDIR%/}/tmp.XXXXXXXXXX" ;; esac; }"#;

/// What other programs had on the machine when a sandbox started. Seatbelt can give it neither a /tmp nor a loopback of its own.
#[derive(Default)]
pub(super) struct Neighbours {
    /// What was in /tmp before the session began.
    in_tmp: Vec<PathBuf>,
    /// The ports that were being listened on. `None` if that is unknown.
    listening: Option<BTreeSet<u16>>,
}

impl Neighbours {
    /// Blocks.
    pub(super) fn find(profile: &Profile) -> Self {
        let born = |path: &Path| path.symlink_metadata().and_then(|it| it.created()).ok();
        let began = born(&profile.temp);
        let entries = Path::new(TMP).read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let in_tmp =
            entries.filter(|path| born(path).zip(began).is_none_or(|(theirs, ours)| theirs < ours)).collect();
        let netstat = std::process::Command::new("/usr/sbin/netstat").args(["-an", "-p", "tcp"]).output();
        let table = netstat.ok().filter(|it| it.status.success() && !it.stdout.is_empty());
        Self { in_tmp, listening: table.map(|it| listening_ports(&String::from_utf8_lossy(&it.stdout))) }
    }
}

fn listening_ports(netstat: &str) -> BTreeSet<u16> {
    let listeners = netstat.lines().filter(|line| line.contains("LISTEN"));
    listeners.filter_map(|line| line.split_whitespace().nth(3)?.rsplit('.').next()?.parse().ok()).collect()
}

/// The variables that keep macOS's own tools in the session's temporary folder.
pub(crate) fn variables(temp: &Path) -> Vec<(String, String)> {
    // The user's own cache tells /usr/bin/git and cc which program to run, so no command may write that one.
    let mut variables = vec![("xcrun_db".to_owned(), temp.join("xcrun_db").display().to_string())];
    // Apple's bash has its own name for an exported function.
    for name in ["BASH_FUNC_mktemp%%", "__BASH_FUNC<mktemp>()"] {
        variables.push((name.to_owned(), MKTEMP.to_owned()));
    }
    variables
}

fn quote(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\""))
}

/// Rules against reading any file with a credential's name, so that they hold for one that is saved later.
fn hide_by_name(hiding: &Hiding) -> Vec<String> {
    if hiding.names.is_empty() {
        return Vec::new();
    }
    let regex = |pattern: &String| format!("(regex #\"{pattern}\")");
    let under = |path: &PathBuf| format!("(subpath {})", quote(path));
    let unless = |filter: String| format!(" (require-not {filter})");
    let names = hiding.names.iter().map(|pattern| {
        let exceptions: String = pattern.unless.iter().map(regex).map(unless).collect();
        format!(" (require-all {}{exceptions})", regex(&pattern.matching))
    });
    let names: String = names.collect();
    let mut rules = Vec::new();
    for folder in &hiding.searched {
        let exceptions = hiding.exceptions.iter().filter(|path| path.starts_with(folder)).map(under);
        let exceptions: String = exceptions.chain(hiding.shown.iter().map(regex)).map(unless).collect();
        let place = under(folder);
        rules.push(format!(
            "(deny file-read-data (require-all {place} (vnode-type REGULAR-FILE){exceptions} (require-any{names})))"
        ));
    }
    rules
}

pub(super) fn policy(setup: &Setup, neighbours: &Neighbours) -> String {
    let profile = &setup.profile;
    let writable = profile.writable_paths();
    let mut rules: Vec<(&Path, &str)> = writable
        .iter()
        .map(|path| (&**path, "allow file-read* file-read-data file-write* network-bind network-outbound"))
        .collect();
    for (entries, rule) in [
        (&profile.readable, "allow file-read* file-read-data"),
        (&profile.sockets, "allow network-outbound"),
        (&profile.protected, "deny file-write*"),
        (&profile.hidden, "deny file-read-data file-write* network-outbound"),
        (&profile.sealed, "deny file-read-data file-write* network-outbound"),
    ] {
        rules.extend(entries.iter().map(|entry| (&*entry.path, rule)));
    }
    if profile.shares_tmp {
        rules.push((Path::new(TMP), "allow file-write*"));
        rules.extend(neighbours.in_tmp.iter().map(|path| (&**path, "deny file-write*")));
    }
    rules.sort_by_key(|(path, _)| *path);
    let mut policy: Vec<_> =
        rules.iter().map(|(path, rule)| format!("({rule} (subpath {}))", quote(path))).collect();
    policy.extend(
        profile.awaited.iter().map(|path| format!("(deny file-read-data (literal {}))", quote(path))),
    );
    policy.extend(profile.hiding.iter().flat_map(hide_by_name));
    // Renaming a folder would take a file out from under its rule.
    let above = rules
        .iter()
        .filter(|(_, rule)| rule.starts_with("deny"))
        .flat_map(|(path, _)| path.ancestors().skip(1));
    let pins: BTreeSet<_> =
        above.filter(|folder| writable.iter().any(|root| folder.starts_with(root))).collect();
    policy.extend(
        pins.into_iter().map(|folder| format!("(deny file-write-unlink (literal {}))", quote(folder))),
    );
    // Tests listen on a port of their own choice and connect to it, so only the ports of other programs are closed.
    policy.push("(allow network-bind network-inbound (local ip \"localhost:*\"))".to_owned());
    let connecting =
        |verdict: &str, port: &str| format!("({verdict} network-outbound (remote ip \"localhost:{port}\"))");
    if let Some(listening) = &neighbours.listening {
        policy.push(connecting("allow", "*"));
        policy
            .extend(listening.iter().chain(SERVICE_PORTS).map(|port| connecting("deny", &port.to_string())));
    }
    let granted = profile.ports.iter().chain(&setup.exposed).chain([&setup.proxy]);
    policy.extend(granted.map(|port| connecting("allow", &port.to_string())));
    BASE.to_owned() + &policy.join("\n")
}

#[cfg(test)]
mod tests {
    use super::super::{Entry, NamePattern, SandboxBackend};
    use super::*;

    fn bare() -> Profile {
        Profile::bare(SandboxBackend::Seatbelt, "/w".into(), "/p".into())
    }

    fn rules(profile: Profile, neighbours: &Neighbours) -> String {
        let setup = Setup {
            profile,
            can_intercept: false,
            proxy: 7,
            exposed: [].into(),
            mounts: vec![],
            overlays: vec![],
        };
        policy(&setup, neighbours).strip_prefix(BASE).unwrap().to_owned()
    }

    #[test]
    fn deeper_rules_come_later_and_a_path_stays_one_string() {
        let entry = |path: &str| Entry {
            path: path.into(),
            born: None,
            is_dir: false,
            size: None,
            is_doubted: false,
            inode: 0,
        };
        let mut profile = bare();
        profile.hidden = vec![entry("/w/a/\")(allow default")];
        profile.readable = vec![entry("/w/b")];
        profile.awaited = vec!["/w/.env".into()];
        let expected = r#"(allow file-read* file-read-data file-write* network-bind network-outbound (subpath "/w"))
(deny file-read-data file-write* network-outbound (subpath "/w/a/\")(allow default"))
(allow file-read* file-read-data (subpath "/w/b"))
(deny file-read-data (literal "/w/.env"))
(deny file-write-unlink (literal "/w"))
(deny file-write-unlink (literal "/w/a"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:7"))"#;
        assert_eq!(rules(profile, &Neighbours::default()), expected);
    }

    #[test]
    fn a_credential_that_is_saved_later_is_refused_by_its_name() {
        let hiding = Hiding {
            rules: String::new(),
            searched: vec!["/w/a\"b".into()],
            exceptions: vec!["/w/a\"b/fixture.key".into(), "/elsewhere".into()],
            names: vec![NamePattern { matching: "[.]key$".into(), unless: vec!["example".into()] }],
            shown: vec!["/target/".into()],
        };
        let expected = concat!(
            r#"(deny file-read-data (require-all (subpath "/w/a\"b") (vnode-type REGULAR-FILE)"#,
            r#" (require-not (subpath "/w/a\"b/fixture.key"))"#,
            r#" (require-not (regex #"/target/"))"#,
            r#" (require-any (require-all (regex #"[.]key$") (require-not (regex #"example"))))))"#,
        );
        let rules = rules(Profile { hiding: Some(hiding), ..bare() }, &Neighbours::default());
        assert_eq!(rules.lines().rfind(|rule| rule.contains("file-read-data")), Some(expected));
    }

    #[test]
    fn other_programs_ports_and_files_in_tmp_are_closed_unless_they_are_granted() {
        let netstat = "Proto Recv-Q Send-Q  Local Address  Foreign Address  (state)\n\
            tcp4  0  0  127.0.0.1.7  *.*  LISTEN\ntcp6  0  0  ::1.8080  *.*  LISTEN\ntcp4  0  0  10.0.0.2.50000  10.0.0.1.443  ESTABLISHED\n";
        let neighbours = Neighbours {
            in_tmp: vec!["/private/tmp/tmux-501".into()],
            listening: Some(listening_ports(netstat)),
        };
        let rules = rules(Profile { shares_tmp: true, ports: [5432].into(), ..bare() }, &neighbours);
        let verdict = |subjects: [&str; 2]| {
            let last = rules
                .lines()
                .rfind(|rule| !rule.contains("local ip") && subjects.iter().any(|it| rule.contains(it)));
            last.unwrap().starts_with("(allow")
        };
        let ports = [7, 5432, 50000, 8080, 6379].map(|port| verdict([&format!(":{port}\""), ":*\""]));
        assert_eq!(ports, [true, true, true, false, false]);
        assert_eq!(
            ["new", "tmux-501"].map(|name| verdict([&format!("/tmp/{name}\""), "/tmp\""])),
            [true, false]
        );
    }

    #[test]
    fn no_rule_lets_a_command_read_another_process() {
        let rules: String = BASE.lines().filter(|line| !line.starts_with(';')).collect();
        assert_eq!(rules.matches('(').count(), rules.matches(')').count());
        assert_eq!(rules.matches("sysctl-read").count(), 1);
        let readable = rules.split("(allow sysctl-read").nth(1).unwrap().split("(allow").next().unwrap();
        let names: Vec<_> = readable.split('"').skip(1).step_by(2).collect();
        assert!(names.len() > 5 && names.iter().all(|name| !"kern.procargs2".starts_with(name)));
        assert!(rules.contains("(deny process-info*)"));
    }

    #[test]
    #[cfg(unix)]
    fn mktemp_stays_in_the_sessions_folder_however_it_is_called() {
        let temp = tempfile::tempdir().unwrap();
        let script = "test -f \"$(mktemp)\" && test -d \"$(mktemp -d)\" && test -d \"$(mktemp -d -t name)\" && test -d \"$(mktemp -dt name)\" && \
            test -f \"$(mktemp \"$TMPDIR/own.XXXX\")\" && type -t mktemp";
        let mut bash = std::process::Command::new("bash");
        let output = bash
            .args(["-c", script])
            .env("TMPDIR", temp.path())
            .envs(variables(temp.path()))
            .output()
            .unwrap();
        assert_eq!((&output.stdout[..], temp.path().read_dir().unwrap().count()), (&b"function\n"[..], 5));
    }
}
