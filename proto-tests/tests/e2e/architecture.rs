//! The crates are as docs/architecture.md says.

use std::process::Command;

use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each crate's folder, with the folders of the workspace's crates that it needs and the names of all that it needs.
fn crates() -> Vec<(String, Vec<String>, Vec<String>)> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(ROOT).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let folder = |path: &Value| {
        Some(path.as_str()?.strip_prefix(ROOT)?.trim_end_matches("Cargo.toml").trim_matches('/').to_owned())
    };
    let mut crates = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        let needed = package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"].is_null());
        let folders = needed.clone().filter_map(|it| folder(&it["path"])).collect();
        let names = needed.map(|it| it["name"].as_str().unwrap().to_owned()).collect();
        crates.push((folder(&package["manifest_path"]).unwrap(), folders, names));
    }
    crates.retain(|(folder, ..)| !["", "proto-tests/fuzz"].contains(&folder.as_str()));
    crates
}

#[test]
fn every_crate_is_in_the_table_and_depends_only_on_those_below_it() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let table = page.split("## Crates").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows: Vec<_> = table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let row_of = |folder: &str| {
        rows.iter().position(|row| *row == folder).unwrap_or_else(|| panic!("{folder} has no row"))
    };
    assert_eq!(rows.len(), crates().len());
    for (folder, needed, _) in crates() {
        for other in needed {
            assert!(row_of(&folder) < row_of(&other), "{folder} depends on {other}, which is above it");
        }
    }
}

#[test]
fn the_engine_has_no_runtime_and_the_client_has_only_the_protocol() {
    let crates = crates();
    let named = |wanted: &str| crates.iter().find(|(folder, ..)| folder == wanted).unwrap();
    assert_eq!(named("server/engine").2, ["coderd-config", "coderd-policy", "coderd-protocol", "serde_json"]);
    assert_eq!(named("client-tui").1, ["protocol"]);
}
