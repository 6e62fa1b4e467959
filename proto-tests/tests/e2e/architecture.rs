//! The crates are as docs/contributing/architecture.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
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
    let page = std::fs::read_to_string(format!("{ROOT}/docs/contributing/architecture.md")).unwrap();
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
    assert_eq!(
        named("server/engine").2,
        ["boon", "coderd-config", "coderd-policy", "coderd-protocol", "serde", "serde_json"]
    );
    assert_eq!(named("client-tui").1, ["protocol"]);
}

#[test]
fn what_only_needs_http_does_not_depend_on_models() {
    for (folder, needed, _) in crates() {
        if ["server/mcp", "server/web", "server/voice"].contains(&folder.as_str()) {
            assert!(!needed.contains(&"server/models".to_owned()), "{folder}");
        }
    }
}

/// Each source file under a folder, with its text up to its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            found.push((path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    found
}

/// The first names that follow a prefix such as `crate::`, alone or in braces.
fn named_after(prefix: &str, text: &str) -> Vec<String> {
    let first_word =
        |path: &str| path.trim().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect();
    let mut names = Vec::new();
    for rest in text.split(prefix).skip(1) {
        match rest.strip_prefix('{') {
            Some(list) => names.extend(list.split('}').next().unwrap().split(',').map(first_word)),
            None => names.push(first_word(rest)),
        }
    }
    names
}

#[test]
fn the_agents_modules_import_in_no_circle() {
    let root = Path::new(ROOT).join("server/agent/src");
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for (path, text) in sources(&root) {
        let module =
            path.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('\\', "/");
        let top = module.split('/').next().unwrap().to_owned();
        imports.entry(top.clone()).or_default().extend(named_after("crate::", &text));
        let siblings = named_after("super::", &text).into_iter().map(|name| format!("{top}/{name}"));
        imports.entry(module).or_default().extend(siblings);
    }
    assert!(imports["driver"].contains("turn"), "imports are found");
    while let Some(leaf) = imports
        .iter()
        .find(|(_, used)| used.iter().all(|it| !imports.contains_key(it)))
        .map(|it| it.0.clone())
    {
        imports.remove(&leaf);
    }
    assert_eq!(imports, BTreeMap::new());
}

#[test]
fn each_type_at_the_centre_has_its_methods_in_one_file() {
    for name in ["access", "agent", "daemon", "engine", "hooks"] {
        let mut homes = BTreeMap::new();
        for (path, text) in sources(&Path::new(ROOT).join("server").join(name).join("src")) {
            for header in text.lines().filter(|line| line.starts_with("impl") && !line.contains(" for ")) {
                let type_name = header.split([' ', '<']).rfind(|word| word.starts_with(char::is_uppercase));
                let home = homes.entry(type_name.unwrap().to_owned()).or_insert(path.clone());
                assert_eq!(*home, path, "{header}");
            }
        }
    }
}

#[test]
fn the_packaged_build_optimises_each_crate_that_an_install_leaves_unoptimised() {
    let manifest: toml::Table =
        std::fs::read_to_string(format!("{ROOT}/Cargo.toml")).unwrap().parse().unwrap();
    let levels = |profile: &str| manifest["profile"][profile]["package"].as_table().unwrap();
    let is_unoptimised = |settings: &toml::Value| settings["opt-level"].as_integer() == Some(0);
    let mut packaged = levels("release").clone();
    packaged.extend(levels("dist").clone());
    packaged.retain(|_, settings| is_unoptimised(settings));
    assert_eq!(packaged, toml::Table::new());
}
