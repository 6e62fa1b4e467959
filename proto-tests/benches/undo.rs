//! What undo costs in a git repository of 100,000 files: `cargo bench --bench undo -- [FILES]`. The model answers at
//! once, so none of the cost is hidden behind its thinking.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use coderd_proto_tests::measure::{compare, middle};
use coderd_proto_tests::*;
use serde_json::{Value, json};

const RUNS: usize = 5;
const STEPS: usize = 200;
/// How many files the undo brings back. They fill the first three folders.
const UNDONE: usize = 3000;

/// A repository, and a model that runs whichever commands it is handed.
struct Bench {
    world: World,
    replies: Sender<Reply>,
    /// When the model got each request.
    requests: Receiver<Instant>,
    tree_bytes: usize,
}

/// How long the parts of one turn took.
struct Turn {
    /// From the start until the model had the first command's result.
    first_command: Duration,
    /// Each later command, from one request to the next.
    steps: Vec<Duration>,
    /// From the last request to the turn's end.
    ending: Duration,
}

impl Bench {
    fn new(files: usize) -> Self {
        let (replies, script) = channel();
        let (requested, requests) = channel();
        let model = Model::answering(move |_| requested.send(Instant::now()).ok().and(script.recv().ok()));
        let world = World::on(Api::Chat, model.forgetful());
        let mut random = fastrand::Rng::with_seed(1);
        let mut tree_bytes = 0;
        for nth in 0..files {
            let text: String = (0..60).map(|_| format!("int f{}(void);\n", random.u32(..))).collect();
            tree_bytes += text.len();
            world.write(format!("src/{}/{}/{nth}.c", nth / 1000, nth / 20), text);
        }
        let bench = Self { world, replies, requests, tree_bytes };
        bench.run("git init -q && git config gc.auto 0 && git config maintenance.auto false && git add .");
        bench.run("git -c user.name=T -c user.email=t@example.test commit -qm first && git gc -q");
        // Git reads again any file that is as new as the index.
        bench.run("sleep 1 && git status && sync");
        bench
    }

    fn run(&self, script: &str) -> Duration {
        let start = Instant::now();
        let mut command: Command = self.world.command("sh", &["-c", script]);
        assert!(command.output().unwrap().status.success(), "{script}");
        start.elapsed()
    }

    /// Starts a daemon whose home has never seen the repository.
    fn start_afresh(&self) {
        self.world.ok(&["daemon", "stop"]);
        let places = self.world.places();
        for folder in [places.state_dir(), places.undo_dir()] {
            let _ = std::fs::remove_dir_all(folder);
        }
        self.world.ok(&["daemon", "start"]);
    }

    /// Makes a session with these options, and runs its first turn.
    fn first_turn(&self, mut options: Value, commands: &[String]) -> (Rpc, String, Turn) {
        let mut rpc = self.world.rpc();
        options["cwd"] = json!(self.world.work);
        options["env"] = json!(self.world.env);
        options["mode"] = json!("full");
        let start = Instant::now();
        let id = rpc.call("session/create", options)["sessionId"].as_str().unwrap().to_owned();
        rpc.attach(&id);
        let turn = self.turn(&mut rpc, &id, start, commands);
        (rpc, id, turn)
    }

    fn turn(&self, rpc: &mut Rpc, id: &str, start: Instant, commands: &[String]) -> Turn {
        for reply in commands.iter().map(|command| shell(command)).chain([say("Done.")]) {
            self.replies.send(reply).unwrap();
        }
        rpc.submit(id, "Go", json!({}));
        assert_eq!(rpc.next("turn.ended")["state"], "completed");
        let times: Vec<_> = self.requests.try_iter().collect();
        let ending = times.last().unwrap().elapsed();
        let steps = times[1..].windows(2).map(|pair| pair[1] - pair[0]).collect();
        Turn { first_command: times[1] - start, steps, ending }
    }

    /// The median step of a turn whose commands change nothing, though policy can't tell.
    fn step(&self, sandbox: &str) -> Duration {
        let commands: Vec<_> = (0..STEPS).map(|nth| format!("/bin/sh -c umask {nth}")).collect();
        middle(self.first_turn(json!({"sandbox": sandbox}), &commands).2.steps.into_iter())
    }

    /// The bytes of the home's files that have no other name.
    fn unshared_bytes(&self) -> u64 {
        fn under(path: &Path) -> u64 {
            let metadata = path.symlink_metadata().unwrap();
            if metadata.is_dir() {
                return path.read_dir().unwrap().map(|entry| under(&entry.unwrap().path())).sum();
            }
            if metadata.nlink() == 1 { metadata.len() } else { 0 }
        }
        self.world.ok(&["daemon", "stop"]);
        let places = self.world.places();
        under(places.state_dir()) + under(places.undo_dir())
    }
}

fn main() {
    let files = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100_000);
    let (small, large) = (Bench::new(10), Bench::new(files));
    for (sandbox, title) in [("auto", "In the sandbox"), ("none", "With snapshots")] {
        println!("{title}");
        first_commands(&large, sandbox);
        compare("a later step", large.step(sandbox), "with 10 files", small.step(sandbox));
        undoing(&large, sandbox);
    }
    // These come last, since each leaves one more index in the repository.
    println!("In a new worktree");
    in_a_worktree(&large, "auto", "the first command in the sandbox");
    in_a_worktree(&large, "none", "the first command with snapshots");
}

fn first_commands(bench: &Bench, sandbox: &str) {
    let edit = ["echo more >> src/0/0/0.c".to_owned()];
    let (mut firsts, mut laters, mut statuses) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        bench.start_afresh();
        statuses.push(middle((0..3).map(|_| bench.run("git status"))));
        let (mut rpc, id, first) = bench.first_turn(json!({"sandbox": sandbox}), &edit);
        firsts.push(first);
        // Long enough for the session to go idle, as it does while a person reads.
        std::thread::sleep(Duration::from_secs(1));
        laters.push(bench.turn(&mut rpc, &id, Instant::now(), &edit));
    }
    let status = middle(statuses.into_iter());
    for (turns, name) in [(firsts, "a first session"), (laters, "a later turn")] {
        let first_command = middle(turns.iter().map(|turn| turn.first_command));
        compare(&format!("the first command of {name}"), first_command, "git status", status);
        compare("  ending that turn", middle(turns.iter().map(|turn| turn.ending)), "git status", status);
    }
    let peak = process::status(bench.world.daemon(), "VmHWM").unwrap_or_default() / 1024;
    let stored = bench.unshared_bytes() as f64;
    let share = 100.0 * stored / bench.tree_bytes as f64;
    println!("  unshared bytes: {:.1} MB, {share:.1}% of the tree\n  peak RSS: {peak} MiB", stored / 1e6);
    bench.run("git checkout -q .");
}

fn undoing(bench: &Bench, sandbox: &str) {
    for (what, command) in [("deleted", "rm -r src/0 src/1 src/2"), ("edited", "sed -i 1d src/[012]/*/*")] {
        let (mut undos, mut checkouts) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            bench.run(&format!("{command} && sync"));
            checkouts.push(bench.run("git checkout -q -- src/0 src/1 src/2"));
            let (mut rpc, id, _) = bench.first_turn(json!({"sandbox": sandbox}), &[command.to_owned()]);
            bench.run("sync");
            let start = Instant::now();
            let report = rpc.call("workspace/undo", json!({"sessionId": id, "confirm": true}));
            undos.push(start.elapsed());
            assert_eq!(report["outcome"], "applied");
            bench.run("git diff --quiet && sleep 1 && git status");
        }
        let what = format!("undoing {UNDONE} {what} files");
        compare(&what, middle(undos.into_iter()), "git checkout", middle(checkouts.into_iter()));
    }
}

fn in_a_worktree(bench: &Bench, sandbox: &str, what: &str) {
    let (mut ours, mut gits) = (Vec::new(), Vec::new());
    for nth in 0..3 {
        bench.run("sync");
        gits.push(bench.run(&format!("git worktree add -q ../{sandbox}-{nth}")));
        bench.run("sync");
        let options = json!({"sandbox": sandbox, "worktree": true});
        ours.push(bench.first_turn(options, &["echo more >> src/0/0/0.c".to_owned()]).2.first_command);
    }
    compare(what, middle(ours.into_iter()), "git worktree add", middle(gits.into_iter()));
}
