//! How much each sandbox slows the programs that run in it: `cargo bench --bench sandbox`.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::time::Duration;

use coderd_proto_tests::measure::middle;
use coderd_proto_tests::*;

const RUNS: usize = 7;
const FILES: usize = 20_000;
const HEADERS: &[&str] = &["stdio", "stdlib", "string", "math", "pthread", "unistd", "signal", "netdb"];

#[rustfmt::skip]
const WORKLOADS: &[(&str, &str)] = &[
    ("grep in 20,000 small files", "grep -r absent files"),
    ("Compiling 40 small C files, two at a time", "seq 40 | xargs -P2 -I{} cc -O1 -c unit.c -o /dev/null"),
    ("Starting Python 10 times, with some imports", "for _ in $(seq 10); do python3 -c 'import asyncio, json, unittest'; done"),
    ("Starting 500 programs", "for _ in $(seq 500); do /bin/true; done"),
];

fn main() {
    let commands = WORKLOADS.iter().map(|(_, command)| {
        shell(&format!("start=$(date +%s%N); {command}; echo $(($(date +%s%N) - start))"))
    });
    let world = World::on(Api::Chat, Model::by_position(commands.chain([say("Done.")])));
    for nth in 0..FILES {
        world.write(format!("files/{}/{nth}.txt", nth / 100), "A line of text.\n".repeat(60));
    }
    let includes: String = HEADERS.iter().map(|name| format!("#include <{name}.h>\n")).collect();
    world.write("unit.c", includes + "int main(void) { return puts(\"hello\"); }\n");

    let sandboxes = ["none", "bubblewrap", "landlock"];
    let mut times = vec![[const { Vec::new() }; 3]; WORKLOADS.len()];
    for _ in 0..RUNS {
        for (column, sandbox) in sandboxes.iter().enumerate() {
            world.ok(&["run", "--mode", "full", "--no-verify", "--sandbox", sandbox, "Go"]);
            for (row, result) in world.last_results().iter().enumerate() {
                times[row][column].push(Duration::from_nanos(result.trim().parse().unwrap()));
            }
        }
    }
    for ((name, _), times) in WORKLOADS.iter().zip(times) {
        let [none, bubblewrap, landlock] = times.map(|times| middle(times.into_iter()));
        println!(
            "{name}: {none:.0?} with no sandbox, {:.2}x in bubblewrap, {:.2}x in Landlock",
            bubblewrap.div_duration_f64(none),
            landlock.div_duration_f64(none),
        );
    }
}
