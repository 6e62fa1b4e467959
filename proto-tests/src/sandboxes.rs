//! The Linux sandboxes that start on this machine, and worlds whose commands run in them.

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::{Api, Model, World, eventually, say, shell};

/// The kernel's version of Landlock, asked of it rather than of the program under test.
static LANDLOCK: LazyLock<u8> = LazyLock::new(|| {
    if !cfg!(target_os = "linux") {
        return 0;
    }
    let folder = tempfile::tempdir().unwrap();
    let answer = Command::new(build_probe(folder.path())).arg("landlock").output().unwrap();
    String::from_utf8(answer.stdout).unwrap().trim().parse().unwrap()
});

static KINDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let namespaces = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"];
    let has_bubblewrap = Command::new("bwrap").args(namespaces).output().is_ok_and(|it| it.status.success());
    let mut kinds = Vec::new();
    for (kind, starts) in [("bubblewrap", has_bubblewrap), ("landlock", *LANDLOCK >= 4)] {
        if starts {
            kinds.push(kind);
        } else {
            // Unlike `eprintln`, this is shown although the tests pass.
            let _ = writeln!(
                std::io::stderr(),
                "NOT TESTED: the {kind} sandbox, which does not start on this machine"
            );
        }
    }
    kinds
});

/// Compiles the program that tries what a shell can't, and gives its path.
pub fn build_probe(folder: &std::path::Path) -> std::path::PathBuf {
    let (source, program) = (concat!(env!("CARGO_MANIFEST_DIR"), "/src/probe.c"), folder.join("probe"));
    let status = Command::new("cc").args(["-Wall", "-Werror", source, "-o"]).arg(&program).status();
    assert!(status.unwrap().success());
    program
}

/// Starts a world's daemon as on a kernel that can't intercept system calls.
pub fn start_without_interception(world: &World) {
    let (probe, coder) = (build_probe(&world.root), world.program("coder"));
    sh(world, &format!("{} old {} status", probe.display(), coder.display()));
}

/// One sandbox, for one user.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// As `--sandbox` names it.
    pub kind: &'static str,
    /// Whether root runs it.
    pub is_root: bool,
    /// The newest Landlock that is used, as on an older kernel.
    pub landlock: u8,
}

fn am_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn for_users(users: &'static [bool]) -> impl Iterator<Item = Case> {
    let of = move |&kind| users.iter().map(move |&is_root| Case { kind, is_root, landlock: u8::MAX });
    KINDS.iter().flat_map(of).inspect(|case| eprintln!("{case:?}"))
}

/// Each sandbox for the user who runs the tests, and if that is root for an ordinary user too.
pub fn cases() -> impl Iterator<Item = Case> {
    for_users(if am_root() { &[true, false] } else { &[false] })
}

/// Each sandbox once.
pub fn kinds() -> impl Iterator<Item = Case> {
    for_users(if am_root() { &[true] } else { &[false] })
}

impl Case {
    /// Whether it is the full sandbox.
    pub fn is_bubblewrap(self) -> bool {
        self.kind == "bubblewrap"
    }

    /// Whether Landlock can tell one Unix socket from another.
    pub fn judges_sockets(self) -> bool {
        self.landlock.min(*LANDLOCK) >= 9
    }

    /// A world outside /tmp, which bubblewrap would hide as a whole.
    pub fn world(self, model: Model) -> World {
        let mut world = World::within(if am_root() { "/opt" } else { "/var/tmp" }.as_ref(), Api::Chat, model);
        world.env.set("PATH", "/usr/local/bin:/usr/bin:/bin");
        world.write_in_home(
            ".gitconfig",
            "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n",
        );
        self.configure(&world, "");
        if am_root() && !self.is_root { world.for_ordinary_user() } else { world }
    }

    /// One whose model runs these commands in every session.
    pub fn running(self, commands: &[&str]) -> World {
        self.world(Model::by_position(commands.iter().map(|command| shell(command)).chain([say("Done.")])))
    }

    /// Replaces a world's settings, but for the sandbox.
    pub fn configure(self, world: &World, more: &str) {
        world.settings(&format!(
            "sandbox.kind = '{}'\nsandbox.landlock_abi = {}\n{more}",
            self.kind, self.landlock
        ));
    }
}

/// Hides a command from policy, so that it is the sandbox that is tested.
pub fn blind(command: &str) -> String {
    let quoted = command.replace('\'', r"'\''");
    format!(r#"RUN='{quoted}' awk 'BEGIN {{ exit system("exec bash -c \"$RUN\"") }}'"#)
}

/// Runs a script as the user would, outside any sandbox, and gives its output.
#[track_caller]
pub fn sh(world: &World, script: &str) -> String {
    crate::Child::spawn(&mut world.command("bash", &["-ec", script])).wait().exits(0).stdout
}

/// Runs in `auto`, where nothing may have to ask or fail, and gives the tools' results.
#[track_caller]
pub fn succeed(world: &World) -> Vec<String> {
    let ran = world.coder(&["run", "--mode", "auto", "--no-verify", "Go"]);
    assert!(!ran.stderr.contains("  ✗"), "{}", world.last_results().join("\n---\n"));
    ran.exits(0);
    world.last_results()
}

/// The `detail` of a dimension that is not fully enforced.
pub fn admission(world: &World, name: &str) -> Option<String> {
    let report = world.coder(&["status", "--json"]).exits(0).json();
    let dimension = report["dimensions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    (dimension["level"] != "enforced").then(|| dimension["detail"].to_string())
}

/// Waits for the next approval, and answers it with some words of the command line.
#[track_caller]
pub fn answer(world: &World, words: &[&str]) -> Value {
    let mut approval = Value::Null;
    eventually("an approval waits", || {
        approval = world.coder(&["approvals", "--json"]).json()["approvals"][0].clone();
        !approval.is_null()
    });
    world.ok(&[words, &[approval["approvalId"].as_str().unwrap()]].concat());
    approval
}
