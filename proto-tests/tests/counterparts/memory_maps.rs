//! Files that another program keeps mapped. Once a page is dirty, a further write to it changes neither the file's size nor its
//! times.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use coderd_proto_tests::*;

/// A program that has a file mapped, for as long as this is held.
struct Mapping(Child);

impl Mapping {
    fn of(world: &World, name: &str) -> Self {
        const SCRIPT: &str = "
import mmap, sys
with open(sys.argv[1], 'r+b') as file, mmap.mmap(file.fileno(), 0) as memory:
    for line in sys.stdin.buffer:
        if memory[:len(line)] != line:
            memory[:len(line)] = line
        print(flush=True)
";
        let mut python = Command::new("python3");
        python.args(["-c", SCRIPT]).arg(world.work.join(name)).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(python.spawn().unwrap())
    }

    fn write(&mut self, line: &str) {
        self.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        assert_eq!(BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(), 1);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
fn a_search_finds_each_write() {
    let world = World::new([]);
    world.write("animal.txt", "horse\n");
    let mut mapping = Mapping::of(&world, "animal.txt");
    for animal in ["zebra", "camel"] {
        mapping.write(&format!("{animal}\n"));
        assert_has!(world.ok(&["search", animal]), "animal.txt");
    }
    mapping.write("otter\n");
    drop(mapping);
    assert_has!(world.ok(&["search", "otter"]), "animal.txt");
}

#[test]
fn a_search_on_tmpfs_finds_a_write_through_a_new_mapping() {
    let world = World::within("/dev/shm".as_ref(), Api::Chat, Model::in_order([]));
    world.write("animal.txt", "horse\n");
    for animal in ["zebra", "camel", "otter"] {
        Mapping::of(&world, "animal.txt").write(&format!("{animal}\n"));
        assert_has!(world.ok(&["search", animal]), "animal.txt");
    }
}

#[test]
fn a_write_makes_a_proof_stale_until_the_check_is_run_again() {
    for sandbox in ["bubblewrap", "none"] {
        let world = World::doing([shell("touch fixed")]);
        world.write("limit", "10\n");
        let mut mapping = Mapping::of(&world, "limit");
        mapping.write("11\n");
        sandboxes::sh(
            &world,
            "git init -q; until git add limit; [ .git/index -nt limit ]; do rm .git/index; done",
        );
        world.coder(&["run", "--mode", "full", "--sandbox", sandbox, "--check", "test -e fixed", "Go"]);
        let standing = || world.coder(&["verify", "--last"]).stdout;
        assert_has!(standing(), "Current");
        mapping.write("12\n");
        assert_has!(standing(), "Stale");
        mapping.write("11\n");
        assert_has!(standing(), "Current");
        mapping.write("12\n");
        drop(mapping);
        assert_has!(standing(), "Stale");
        world.coder(&["verify"]);
        assert_has!(standing(), "Current");
    }
}

#[test]
fn a_write_to_a_file_that_git_converts_makes_a_proof_stale() {
    for conversion in ["filter=lfs", "filter=upper", "ident"] {
        let world = World::doing([shell("touch fixed")]);
        world.write(".gitattributes", format!("limit {conversion}\n"));
        world.write("limit", "aa\n$Id: x $\n");
        sandboxes::sh(&world, "git init -q; git lfs install; git config filter.upper.clean 'tr a-z A-Z'");
        let mut mapping = Mapping::of(&world, "limit");
        mapping.write("bb\n");
        sandboxes::sh(&world, "until git add limit; [ .git/index -nt limit ]; do rm .git/index; done");
        world.coder(&["run", "--mode", "full", "--check", "test -e fixed", "Go"]);
        let standing = || world.coder(&["verify", "--last"]).stdout;
        assert_has!(standing(), "Current");
        mapping.write("cc\n");
        assert_has!(standing(), "Stale");
        world.coder(&["verify"]);
        assert_has!(standing(), "Current");
    }
}

#[test]
fn a_write_to_a_new_file_that_is_too_large_to_be_read_otherwise_makes_a_proof_stale() {
    let world = World::doing([shell("touch fixed")]);
    sandboxes::sh(&world, "git init -q; truncate -s 1025M table");
    let mut mapping = Mapping::of(&world, "table");
    mapping.write("11\n");
    world.coder(&["run", "--mode", "full", "--check", "test -e fixed", "Go"]);
    mapping.write("12\n");
    assert_has!(world.coder(&["verify", "--last"]).stdout, "Stale");
}
