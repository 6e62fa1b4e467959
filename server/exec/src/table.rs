//! The machine's processes, and how to end a family of them.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) parent: i32,
    pub(crate) group: i32,
    /// Its memory, in bytes.
    pub(crate) resident: u64,
}

impl Process {
    /// The marker that it was started with, unless it has since overwritten its environment.
    pub(crate) fn marker(&self) -> Option<String> {
        let environ = std::fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut variables = environ.split(|byte| *byte == 0);
        let value =
            variables.find_map(|pair| pair.strip_prefix(crate::MARKER.as_bytes())?.strip_prefix(b"="))?;
        String::from_utf8(value.to_vec()).ok()
    }
}

/// Every process that has not exited, but for this one.
pub(crate) struct Table(pub(crate) Vec<Process>);

impl Table {
    pub(crate) fn read() -> Self {
        let own = std::process::id().cast_signed();
        Self(list().into_iter().filter(|process| process.pid != own).collect())
    }

    /// The processes that `is_root` picks, and all their descendants.
    pub(crate) fn family(&self, mut is_root: impl FnMut(&Process) -> bool) -> HashSet<i32> {
        let mut family: HashSet<i32> = self.0.iter().filter(|it| is_root(it)).map(|it| it.pid).collect();
        loop {
            let before = family.len();
            for process in &self.0 {
                if family.contains(&process.parent) {
                    family.insert(process.pid);
                }
            }
            if family.len() == before {
                return family;
            }
        }
    }
}

/// Reads `state parent group` of a process that is not a zombie, and its memory some fields further on.
fn parse(pid: &str, rest: &str, skipped: usize, unit: u64) -> Option<Process> {
    let mut fields = rest.split_whitespace();
    fields.next().filter(|state| !state.starts_with(['Z', 'X']))?;
    let mut number = || fields.next()?.parse().ok();
    let parent = number()?;
    let group = number()?;
    Some(Process {
        pid: pid.parse().ok()?,
        parent,
        group,
        resident: fields.nth(skipped)?.parse::<u64>().ok()? * unit,
    })
}

#[cfg(target_os = "linux")]
fn list() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let read = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().into_string().ok().filter(|name| name.starts_with(char::is_numeric))?;
        stat(&pid).map(|(process, _)| process)
    };
    entries.filter_map(read).collect()
}

/// A process, and whether it is a supervisor.
#[cfg(target_os = "linux")]
fn stat(pid: &str) -> Option<(Process, bool)> {
    let stat = String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let (name, rest) = stat.rsplit_once(')')?;
    Some((parse(pid, rest, 18, rustix::param::page_size() as u64)?, name.ends_with("(coder-shell")))
}

/// A process, its parent and so on, each with whether it is a supervisor.
#[cfg(target_os = "linux")]
fn lineage(pid: i32) -> impl Iterator<Item = (Process, bool)> {
    std::iter::successors(stat(&pid.to_string()), |(process, _)| stat(&process.parent.to_string())).take(1000)
}

/// Whether a process descends from this one through a supervisor.
#[cfg(target_os = "linux")]
pub(crate) fn is_supervised(pid: i32) -> bool {
    let own = std::process::id().cast_signed();
    lineage(pid).skip_while(|(_, is_supervisor)| !is_supervisor).any(|(process, _)| process.parent == own)
}

/// The processes between one of a command's and its supervisor.
#[cfg(target_os = "linux")]
pub(crate) fn starters_of(pid: i32) -> impl Iterator<Item = i32> {
    lineage(pid).skip(1).take_while(|(_, is_supervisor)| !is_supervisor).map(|(process, _)| process.pid)
}

#[cfg(not(target_os = "linux"))]
fn list() -> Vec<Process> {
    use std::process::{Command, Stdio};

    let mut ps = Command::new("/bin/ps");
    let Ok(ps) = ps.args(["-axo", "pid=,state=,ppid=,pgid=,rss="]).stdout(Stdio::piped()).spawn() else {
        return Vec::new();
    };
    let own = ps.id().cast_signed();
    let listing = ps.wait_with_output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let rows = listing.lines().filter_map(|line| line.trim_start().split_once(' '));
    rows.filter_map(|(pid, rest)| parse(pid, rest, 0, 1024)).filter(|process| process.pid != own).collect()
}

pub(crate) fn signal(pids: &HashSet<i32>, signal: Signal) {
    for pid in pids.iter().filter_map(|pid| Pid::from_raw(*pid)) {
        let _ = kill_process(pid, signal);
    }
}

/// Kills a family, again and again in case it forks meanwhile. Gives up on what can't be killed.
pub(crate) fn kill_all(mut family: impl FnMut(&Table) -> HashSet<i32>) {
    for _ in 0..200 {
        let pids = family(&Table::read());
        if pids.is_empty() {
            return;
        }
        // All are stopped first. Otherwise a shell could see its child die, and go on to its next command.
        signal(&pids, Signal::STOP);
        signal(&pids, Signal::KILL);
        std::thread::sleep(Duration::from_millis(2));
    }
}
