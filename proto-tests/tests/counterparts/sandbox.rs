//! Real processes in both Linux sandboxes, as root and as an ordinary user. They must be run as root, and
//! touch only files and listeners that they have made.

mod barriers;
mod network;
mod projects;
mod undo;

use std::process::Command;
use std::sync::LazyLock;

use coderd_proto_tests::*;
use serde_json::Value;

/// The kernel's version of Landlock, asked of it rather than of the program under test.
static LANDLOCK: LazyLock<u8> = LazyLock::new(|| {
    const ASK: &str = "import ctypes; print(max(0, ctypes.CDLL(None).syscall(444, None, 0, 1)))";
    let answer = Command::new("/usr/bin/python3").args(["-c", ASK]).output().unwrap();
    String::from_utf8(answer.stdout).unwrap().trim().parse().unwrap()
});

/// One sandbox, for one user.
#[derive(Clone, Copy, Debug)]
struct Case {
    kind: &'static str,
    is_root: bool,
    /// The newest Landlock that is used, as on an older kernel.
    landlock: u8,
}

fn cases() -> impl Iterator<Item = Case> {
    let all = ["bubblewrap", "landlock"]
        .into_iter()
        .flat_map(|kind| [true, false].map(|is_root| Case { kind, is_root, landlock: u8::MAX }));
    all.inspect(|case| eprintln!("{case:?}"))
}

impl Case {
    fn is_bubblewrap(self) -> bool {
        self.kind == "bubblewrap"
    }

    /// Whether Landlock can tell one Unix socket from another.
    fn judges_sockets(self) -> bool {
        self.landlock.min(*LANDLOCK) >= 9
    }

    /// A world outside /tmp, which bubblewrap would hide as a whole.
    fn world(self, model: Model) -> World {
        let mut world = World::within("/opt".as_ref(), Api::Chat, model);
        world.env.set("PATH", "/usr/local/bin:/usr/bin:/bin");
        world.write(
            "../user/.gitconfig",
            "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n",
        );
        self.configure(&world, "");
        if self.is_root { world } else { world.for_ordinary_user() }
    }

    fn running(self, commands: &[&str]) -> World {
        self.world(Model::by_position(commands.iter().map(|command| shell(command)).chain([say("Done.")])))
    }

    fn configure(self, world: &World, more: &str) {
        world.settings(&format!(
            "sandbox.kind = '{}'\nsandbox.landlock_abi = {}\n{more}",
            self.kind, self.landlock
        ));
    }
}

/// The `detail` of a dimension that is not fully enforced.
fn admission(world: &World, name: &str) -> Option<String> {
    let report = world.coder(&["status", "--json"]).exits(0).json();
    let dimension = report["dimensions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    (dimension["level"] != "enforced").then(|| dimension["detail"].to_string())
}

/// Waits for the next approval, and answers it with some words of the command line.
fn answer(world: &World, words: &[&str]) -> Value {
    let mut approval = Value::Null;
    eventually("an approval waits", || {
        approval = world.coder(&["approvals", "--json"]).json()["approvals"][0].clone();
        !approval.is_null()
    });
    world.ok(&[words, &[approval["approvalId"].as_str().unwrap()]].concat());
    approval
}

fn results(world: &World) -> Vec<String> {
    world.model.last().results().into_iter().map(str::to_owned).collect()
}
