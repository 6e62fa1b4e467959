use super::*;

#[test]
fn servers_are_added_listed_called_and_removed_from_the_command_line() {
    let (world, server) = (World::new([say("Hello, Ada.")]), Mcp::start([]));
    let relay = server.program("")["args"][1].as_str().unwrap().to_owned();
    let file = world.write(".mcp.json", "\u{feff}{\r\n  // Ours\r\n  \"mcpServers\": {},\r\n}\r\n");
    world.ok(&["mcp", "add", "--project", "-e", "A=b=c", "s", "--", "bash", "-c", &relay]);
    assert_has!(world.read(&file), "\u{feff}{\r\n  // Ours\r\n", r#""A": "b=c""#);
    assert_has!(
        world.coder(&["mcp", "add", "--project", "s", "x"]).exits(2).stderr,
        "has a server `s` already"
    );
    assert_has!(world.ok(&["mcp", "list", "s"]), "s       ready  9      project", "echo", "tokens");
    assert_eq!(world.ok(&["mcp", "call", "s", "echo", r#"{"a": 1}"#]), r#"echo got {"a":1}"#);
    assert_eq!(world.coder(&["mcp", "call", "s", "fail"]).exits(1).stdout, "It broke\n");
    assert_has!(world.coder(&["mcp", "call", "s", "echo", "[1]"]).exits(2).stderr, "not a JSON object");
    assert_eq!(world.ok(&["mcp", "resources", "s"]), "note://one\tOne");
    assert_eq!(world.ok(&["mcp", "resources", "s", "note://one"]), "The first note");
    assert_has!(world.ok(&["mcp", "prompts", "s"]), "greet who");
    assert_has!(world.coder(&["run", "/mcp__s__greet"]).exits(2).stderr, "needs `who`");
    world.ok(&["run", "/mcp__s__greet Ada Lovelace"]);
    assert_has!(world.model.last().prompts()[0], "Greet \"Ada Lovelace\"");
    world.ok(&["mcp", "remove", "--project", "s"]);
    assert_has!(world.coder(&["mcp", "call", "s", "echo"]).exits(2).stderr, "there is no MCP server `s`");
}

#[test]
fn a_broken_entry_is_named_with_its_line_and_the_rest_loads() {
    let (world, server) = served([tool("echo"), say("Done.")], []);
    let file = world.servers(json!({}));
    let text = format!(
        "{{\"mcpServers\": {{\n\"bad\": {{\"command\": \"x\", \"args\": \"hunter2\"}},\n/* fine */ \"s\": {},\n}}}}",
        server.program("")
    );
    world.write(&file, text);
    world.write_in_home(".mcp.json", "{\n\n  \"mcpServers\": [\n");
    let stderr = world.coder(&["run", "--mode", "full", "Go"]).exits(0).stderr;
    assert_has!(
        stderr,
        "home/.mcp.json:2: skipping the server bad: `args`: expected a sequence",
        "user/.mcp.json:3: skipping the file"
    );
    assert_eq!(world.model.last().results(), ["echo got {}"]);
    assert!(!stderr.contains("hunter2") && !world.coder(&["run", "-c", "Again"]).stderr.contains("skipping"));
}

#[test]
fn a_device_code_logs_in_and_the_token_is_refreshed_across_restarts_until_logout() {
    let (world, server) = served([tool("echo")], []);
    world.servers(json!({"s": {"type": "remote", "url": server.url()}}));
    assert_has!(world.coder(&["mcp", "call", "s", "echo"]).exits(3).stderr, "coder mcp login s");
    let login = world.spawn(&["mcp", "login", "s", "--device"]);
    login.await_stderr("WXYZ-1234");
    server.approve_device();
    login.wait().exits(0);
    server.expire_token();
    assert_eq!(world.results(), ["echo got {}"]);
    world.ok(&["daemon", "stop"]);
    server.expire_token();
    assert_eq!(world.ok(&["mcp", "call", "s", "echo"]), "echo got {}");
    assert_eq!(world.state_files_with("access-token-").len(), 1);
    world.ok(&["mcp", "logout", "s"]);
    assert!(world.state_files_with("access-token-").is_empty());
    assert_has!(world.ok(&["mcp", "list"]), "needs a login");
    world.servers(
        json!({"s": {"url": server.url(), "http_headers": {"Authorization": "Bearer access-token-3"}}}),
    );
    assert_eq!(world.ok(&["mcp", "call", "s", "echo"]), "echo got {}");
}

#[test]
fn the_panel_shows_state_and_tools_and_prompts_are_slash_commands() {
    let (world, server) = served([], []);
    let ui = world.ui(&[]);
    server.hears(1, "prompts/list");
    ui.enter("/mcp")
        .sees("MCP servers")
        .sees("ready, trusted · 9 tools")
        .press(key::ENTER)
        .sees("Show its tools");
    ui.press("3")
        .press(key::ENTER)
        .sees("disconnected")
        .press("1")
        .press(key::ENTER)
        .sees("ready, trusted")
        .press("2")
        .press(key::ENTER);
    server.hears(3, "prompts/list");
    ui.sees("Show its tools")
        .press("1")
        .press(key::ENTER)
        .sees("The echo tool.")
        .press(key::ESC)
        .loses("The echo tool.");
    ui.press("/greet")
        .sees("<who>")
        .press(key::ENTER)
        .enter("Ada")
        .sees("Done.")
        .sees("› /mcp__s__greet Ada");
    assert_has!(world.model.last().prompts()[0], "Greet \"Ada\"");
}
