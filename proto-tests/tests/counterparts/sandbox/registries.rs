//! Real package managers, with the home hidden, against a company's registry that wants a password.

use serde_json::json;

use super::*;

const PASSWORD: &str = "registry-password";
/// `me:registry-password`, as the registry's lower-case headers have it.
const BASIC: &str = "basic bwu6cmvnaxn0cnktcgfzc3dvcmq=";
const FETCHED: &str = "from the registry";
const NPMRC: &str = "registry=http://registry.test/npm/\n//registry.test/npm/:_authToken=registry-password\n";

/// Makes `registry.test` the only host of a world, behind the user's own proxy, and gives it this test's tools.
fn with_registry(case: Case, mut world: World) -> World {
    let site = world.root.join("site");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/proto-tests/tests/counterparts/packages.py");
    sh(&world, &format!("python3 {script} {} http://registry.test", site.display()));
    let registry = Site::answering(move |visit| {
        let Some(path) = visit
            .line
            .strip_prefix("GET http://registry.test/")
            .or(visit.line.strip_prefix("HEAD http://registry.test/"))
        else {
            return respond("502 Bad Gateway", "");
        };
        if !visit.head.contains(PASSWORD) && !visit.head.contains(BASIC) {
            return respond("401 Unauthorized\nwww-authenticate: Basic realm=\"co\"", "");
        }
        let (file, kind) = if path.ends_with('/') {
            (site.join(path).join("index.html"), "text/html")
        } else {
            (site.join(path), "application/json")
        };
        std::fs::read(file).map_or(respond("404 Not Found", ""), |bytes| {
            respond(&format!("200 OK\ncontent-type: {kind}"), bytes)
        })
    });
    for name in ["http_proxy", "https_proxy"] {
        world.env.set(name, registry.url());
    }
    world.env.set("PATH", std::env::var("PATH").unwrap());
    case.configure(&world, "permissions.allow = ['host(registry.test)']");
    world
}

/// Runs a command, and then one that looks for the password wherever the first could have found it.
fn fetching(case: Case, command: &str) -> World {
    let look = blind(
        "(env; cat ~/.npmrc ~/.config/*/*.* ~/.m2/settings.xml $NPM_CONFIG_USERCONFIG $PIP_CONFIG_FILE) 2>&1 | rev",
    );
    with_registry(case, case.running(&[command, &look]))
}

#[track_caller]
fn assert_fetches(world: &World) {
    let results = succeed(world);
    assert_has!(results[0], FETCHED);
    assert!(!results[1].contains(&PASSWORD.chars().rev().collect::<String>()));
}

#[test]
fn npm_pnpm_and_yarn_keep_the_companys_registry() {
    for (case, add) in
        kinds().flat_map(|case| ["npm install --no-audit", "pnpm add", "yarn add"].map(|add| (case, add)))
    {
        let command = format!("{add} dep && node -p \"require('dep')\"");
        let prepare = |world: &mut World| {
            world.write("package.json", "{}");
            world.write_in_home(".npmrc", NPMRC);
        };
        // Yarn 1 can't be pointed at a copy, and Landlock can't show one in the file's place.
        if add == "yarn add" && !case.is_bubblewrap() {
            assert_fetches_after_one_grant(case, &command, ".npmrc", prepare);
        } else {
            let mut world = fetching(case, &command);
            prepare(&mut world);
            assert_fetches(&world);
        }
    }
}

#[test]
fn yarn_runs_a_script_although_the_variable_that_its_settings_name_is_withheld() {
    for case in kinds() {
        let mut world = with_registry(case, case.running(&["yarn -s test"]));
        world.env.set("GITHUB_TOKEN", PASSWORD);
        world.write("package.json", r#"{"scripts": {"test": "echo passed"}}"#);
        world.write(".npmrc", "//registry.test/npm/:_authToken=${GITHUB_TOKEN}\n");
        assert_has!(succeed(&world)[0], "passed");
    }
}

#[test]
fn pnpm_works_in_a_project_that_the_user_installed_and_afterwards_for_the_user() {
    for case in kinds() {
        let world = fetching(case, "pnpm add second && pnpm test");
        world.write("package.json", r#"{"scripts": {"test": "node -p 'require(`second`)'"}}"#);
        world.write_in_home(".npmrc", NPMRC);
        sh(&world, "pnpm add dep");
        assert_fetches(&world);
        assert_has!(sh(&world, "pnpm remove dep; pnpm install; node -p \"require('second')\""), FETCHED);
    }
}

#[test]
fn pip_uv_and_uvx_keep_the_companys_index() {
    let index = format!("http://me:{PASSWORD}@registry.test/simple");
    let commands = [
        "/usr/bin/python3 -m venv .venv && .venv/bin/pip install -q dep && .venv/bin/dep",
        "uv venv -q -p /usr/bin/python3 && uv pip install -q dep && .venv/bin/dep",
        "uvx -q -p /usr/bin/python3 dep",
    ];
    for (case, command) in kinds().flat_map(|case| commands.map(|command| (case, command))) {
        let world = fetching(case, command);
        world.write_in_home(
            ".config/pip/pip.conf",
            format!("[global]\nindex-url = {index}\ntrusted-host = registry.test\n"),
        );
        world.write_in_home(".config/uv/uv.toml", format!("index-url = '{index}'\n"));
        assert_fetches(&world);
    }
}

#[test]
fn go_keeps_the_companys_proxy() {
    for case in kinds() {
        let mut world = fetching(
            case,
            "go mod download example.test/dep && cat $(go env GOMODCACHE)/example.test/dep*/dep.go",
        );
        world.env.set("GOPROXY", format!("http://me:{PASSWORD}@registry.test/go"));
        world.write_in_home(".config/go/env", "GOSUMDB=off\nGOFLAGS=-modcacherw\n");
        world.write("go.mod", "module app\n\ngo 1.20\n\nrequire example.test/dep v1.0.0\n");
        assert_fetches(&world);
    }
}

#[test]
fn maven_keeps_the_companys_mirror() {
    let login = format!("<server><id>co</id><username>me</username><password>{PASSWORD}</password></server>");
    let mirror = "<mirror><id>co</id><mirrorOf>*</mirrorOf><url>http://registry.test/maven</url></mirror>";
    let parent = "<parent><groupId>co</groupId><artifactId>dep</artifactId><version>1</version></parent>";
    let prepare = |world: &mut World| {
        // Java does not take the home from the environment.
        world.env.set("MAVEN_OPTS", format!("-Duser.home={}/user", world.root.display()));
        world.write_in_home(
            ".m2/settings.xml",
            format!("<settings><servers>{login}</servers><mirrors>{mirror}</mirrors></settings>"),
        );
        world.write("pom.xml", format!("<project><modelVersion>4.0.0</modelVersion>{parent}<artifactId>app</artifactId><name>${{text}}</name></project>"));
    };
    for case in kinds() {
        let mut world = fetching(case, "mvn -B validate");
        // Before 3.9, Maven can't be pointed at a copy either.
        if !case.is_bubblewrap() && sh(&world, "mvn -B --version").contains("Maven 3.8") {
            assert_fetches_after_one_grant(case, "mvn -B validate", ".m2/settings.xml", prepare);
        } else {
            prepare(&mut world);
            assert_fetches(&world);
        }
    }
}

/// Runs a command that is refused, and then again with the file that the model is told of, which the user allows.
#[track_caller]
fn assert_fetches_after_one_grant(case: Case, command: &str, file: &str, prepare: impl Fn(&mut World)) {
    let asks = call("shell", json!({"command": command, "read": [format!("~/{file}")]}));
    let mut world = with_registry(case, case.world(Model::by_position([shell(command), asks, say("Done.")])));
    prepare(&mut world);
    world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
    answer(&world, &["approve"]);
    world.ok(&["wait"]);
    assert_has!(world.last_results()[0], "The sandbox hides", file);
    assert_has!(world.last_results()[1], FETCHED);
}

#[test]
fn cargo_logs_in_after_one_grant() {
    for case in kinds() {
        assert_fetches_after_one_grant(case, "cargo run -q", ".cargo/credentials.toml", |world| {
            let toolchain = std::path::Path::new(env!("CARGO")).with_file_name("");
            world.env.set("PATH", format!("{}:/usr/bin:/bin", toolchain.display()));
            let registry = "[registries.co]\nindex = 'sparse+http://registry.test/cargo/'\ncredential-provider = 'cargo:token'\n";
            world.write_in_home(".cargo/config.toml", registry);
            world
                .write_in_home(".cargo/credentials.toml", format!("[registries.co]\ntoken = '{PASSWORD}'\n"));
            world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ndep = { version = '1', registry = 'co' }\n");
            world.write("src/main.rs", "fn main() { println!(\"{}\", dep::TEXT); }\n");
        });
    }
}

#[test]
fn gradle_goes_through_the_proxy_and_logs_in_after_one_grant() {
    const BUILD: &str =
        "repositories { maven { name = 'co'; url = 'http://registry.test/maven'; allowInsecureProtocol = true
            credentials(PasswordCredentials) } }
        configurations { wanted }
        dependencies { wanted 'co:dep:1@pom' }
        tasks.register('show') { doLast { println configurations.wanted.singleFile.text } }";
    // Gradle needs UDP on the loopback, which only a network of its own can give safely.
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        assert_fetches_after_one_grant(case, "gradle -q show", ".gradle/gradle.properties", |world| {
            world.write_in_home(
                ".gradle/gradle.properties",
                format!("coUsername=me\ncoPassword={PASSWORD}\n"),
            );
            world.write("build.gradle", BUILD);
        });
    }
}

#[test]
fn toolchains_are_found_where_nvm_pyenv_and_mise_put_them() {
    const INSTALL: &str = r#"node=$(realpath "$(which node)"); cd
        mkdir -p .nvm/versions/node/v22/{bin,lib} .pyenv/{shims,libexec,versions/3/bin} .local/{bin,share/mise/installs/node/22.0.0/bin} .config/mise
        echo "module.exports = 'nvm'" > .nvm/versions/node/v22/lib/own.js
        printf '#!/usr/bin/env node\nconsole.log(require("../lib/own.js"))' > .nvm/versions/node/v22/bin/own
        printf '#!/bin/sh\nexec ~/.pyenv/libexec/pyenv python "$@"' > .pyenv/shims/python
        printf '#!/bin/sh\nname=$1; shift; exec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/$name "$@"' > .pyenv/libexec/pyenv
        echo 3 > .pyenv/version; ln -s /usr/bin/python3 .pyenv/versions/3/bin/python
        printf '#!/bin/sh\necho mise' > .local/share/mise/installs/node/22.0.0/bin/managed
        printf '[tools]\nnode = "22.0.0"\n' > .config/mise/config.toml
        chmod +x .nvm/versions/node/v22/bin/* .pyenv/{shims,libexec}/* .local/share/mise/installs/node/*/bin/*
        cp "$node" .nvm/versions/node/v22/bin/; ln -s "$(dirname "$node")"/../lib/lib* .nvm/versions/node/v22/lib/
        cp "$(which mise)" .local/bin/; LD_LIBRARY_PATH=$(dirname "$(which mise)")/../lib .local/bin/mise reshim"#;
    for case in kinds() {
        let mut world = case.running(&["NODE_NO_WARNINGS=1 own; python -c 'print(\"pyenv\")'; managed"]);
        world.env.set("PATH", std::env::var("PATH").unwrap());
        world.env.set("MISE_OFFLINE", "1");
        sh(&world, INSTALL);
        let folders = [".nvm/versions/node/v22/bin", ".pyenv/shims", ".local/share/mise/shims", ".local/bin"];
        let path = folders.map(|folder| format!("{}/user/{folder}", world.root.display())).join(":");
        world.env.set("PATH", format!("{path}:/usr/bin:/bin"));
        assert_eq!(succeed(&world), ["nvm\npyenv\nmise\n"]);
    }
}
