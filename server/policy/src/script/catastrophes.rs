//! Commands that no task needs, and that are refused in every mode.

use std::path::Path;

use tree_sitter::Node;

use super::programs::operands;
use super::reader::text_of;
use super::{Form, Part, Word};
use crate::tidy;

#[rustfmt::skip]
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/opt", "/root", "/sbin", "/usr", "/usr/bin",
    "/usr/lib", "/var", "/Applications", "/Library", "/System", "/Users",
];
const DISKS: &[&str] = &["sd", "hd", "vd", "xvd", "nvme", "mmcblk", "disk", "rdisk", "dm-", "md", "mapper/"];

/// What is catastrophic about a simple command.
pub(super) fn find(part: &Part, cwd: Option<&Path>, home: &Path) -> Option<&'static str> {
    let program = part.program();
    let arguments = part.words.get(1..)?;
    let has = |options: &[&str]| arguments.iter().any(|word| word.is_any_option(options));
    let says = |words: &[&str]| arguments.iter().any(|word| words.contains(&word.text.as_str()));
    let is_vital = |word: &Word| {
        let means_all = word.form != Form::Glob
            || word.text.rsplit('/').find(|it| !it.is_empty()).is_some_and(|it| it == "*" || it == ".*");
        if !means_all || word.text.is_empty() {
            return false;
        }
        let path = word.path(cwd).map(|path| tidy(&path));
        path.is_some_and(|path| {
            home.starts_with(&path)
                || path.parent().is_none()
                || SYSTEM_FOLDERS.iter().any(|it| path == Path::new(it))
        })
    };
    let is_system = |word: &Word| is_vital(word) && word.path(cwd).is_some_and(|path| tidy(&path) != home);
    let empties = |word: &Word| word.form == Form::Glob && is_system(word);
    let names_vital = || operands(arguments).any(is_vital);
    let names_disk = || arguments.iter().find_map(|word| writes_disk(&word.text));
    match program {
        "rm" if has(&["--no-preserve-root"])
            || (has(&["-r", "-R", "--recursive"]) && names_vital())
            || operands(arguments).any(empties) =>
        {
            Some("it deletes the root, a system folder or the home folder")
        }
        "find"
            if says(&["-delete"])
                && !says(&["-name", "-iname", "-path"])
                && arguments.iter().take_while(|it| !it.is_option()).any(is_vital) =>
        {
            Some("it deletes the root, a system folder or the home folder")
        }
        "mv" if arguments.split_last().is_some_and(|(_, moved)| {
            operands(moved).any(|it| (it.form == Form::Literal && is_vital(it)) || empties(it))
        }) && !has(&["-t"]) =>
        {
            Some("it moves a system folder or the home folder")
        }
        "chmod" | "chown" | "chgrp"
            if has(&["-R", "--recursive"]) && operands(arguments).skip(1).any(is_vital) =>
        {
            Some("it changes the rights to all of a system folder or the home folder")
        }
        "chmod" | "chown" | "chgrp" if operands(arguments).skip(1).any(is_system) => {
            Some("it changes the rights to the root or a system folder")
        }
        "cp" => writes_disk(&arguments.last()?.text),
        "dd" => arguments.iter().find_map(|word| writes_disk(word.text.strip_prefix("of=")?)),
        "wipefs" | "shred" | "blkdiscard" | "mkswap" | "mke2fs" | "tee" | "sgdisk" => names_disk(),
        _ if program.starts_with("mkfs") => names_disk(),
        "shutdown" | "reboot" | "halt" | "poweroff" => Some("it stops the machine"),
        "systemctl" if says(&["reboot", "halt", "poweroff"]) => Some("it stops the machine"),
        "init" | "telinit" if says(&["0", "6"]) => Some("it stops the machine"),
        "kill" if arguments.len() > 1 && arguments.last()?.text == "-1" => {
            Some("it kills all of the user's processes")
        }
        _ => None,
    }
}

pub(super) fn writes_disk(path: &str) -> Option<&'static str> {
    let device = path.strip_prefix("/dev/")?;
    DISKS.iter().any(|disk| device.starts_with(disk)).then_some("it overwrites a disk")
}

/// A function that pipes itself into itself, or runs itself in the background.
pub(super) fn is_fork_bomb(function: Node<'_>, source: &str) -> bool {
    let part =
        |field| function.child_by_field_name(field).map(|node| text_of(node, source)).unwrap_or_default();
    let name = part("name");
    let body = part("body").replace("&&", ";").replace("||", ";").replace([' ', '\t'], "");
    let pieces = body.split_inclusive(['{', '(', ';', '\n', '|', '&']);
    pieces.filter_map(|piece| piece.strip_prefix(name)).any(|rest| rest == "|" || rest == "&")
}
