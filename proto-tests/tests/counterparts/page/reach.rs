//! All of it can be reached: however much there is, while it changes, and by keyboard alone.

use coderd_proto_tests::browser::{Browser, Device, devices};
use coderd_proto_tests::*;
use serde_json::json;

use super::{CHECK, row, worked};

#[test]
fn every_session_message_and_line_of_a_diff_can_be_reached() {
    for device in devices() {
        let world = night::world();
        let large = worked(&world, "Large\n$ seq 5400 > numbers", &["--no-verify"]);
        worked(&world, "Hello", &[]);
        world.ok(&["run", "--continue", "Message NTH"]);
        let long = world.lengthen(520);
        let mut rpc = world.rpc();
        for _ in 0..102 {
            rpc.call("session/create", json!({"cwd": world.work}));
        }
        let mut page = Browser::open(&world, device);
        let mut rows = 0;
        for number in 1..=5 {
            rows += page.sees(&format!("Page {number}")).texts("#list .entry").len();
            if number < 5 {
                page.presses("Next");
            }
        }
        assert_eq!(rows, 105);

        let mut messages = page.goes(&format!("session={long}")).sees("Message 520").texts(".user");
        while messages[0] != "Hello" {
            let last_shown = page.texts(".user").pop().unwrap();
            page.presses("Earlier messages").lacks(&format!("text={last_shown:?}")).has(".user");
            let mut earlier = page.texts(".user");
            earlier.retain(|it| !messages.contains(it));
            messages.splice(0..0, earlier);
        }
        assert_eq!(messages[1..], (1..=520).map(|nth| format!("Message {nth}")).collect::<Vec<_>>());

        let mut lines = Vec::new();
        page.goes(&format!("session={large}&tab=changes"));
        for part in 0..10 {
            lines.extend(page.sees(&format!("Lines {} to", part * 600 + 1)).texts(".added code"));
            if part < 9 {
                page.hits("main >> text=Next");
            }
        }
        assert_eq!(lines, (1..=5400).map(|nth| nth.to_string()).collect::<Vec<_>>());
    }
}

#[test]
fn no_click_and_no_focus_is_lost_while_sessions_run() {
    for device in devices() {
        let steps = |request: &Request| {
            let step = shell(&format!("sleep 0.1; echo {}", request.replies()));
            Some(if request.is_about("Busy") { step } else { say("Done.") })
        };
        let world = World::on(Api::Chat, Model::answering(steps).forgetful());
        for nth in 0..43 {
            worked(&world, &format!("Quiet {nth}."), &[]);
        }
        for _ in 0..3 {
            world.ok(&["run", "--detach", "--mode", "full", "Busy"]);
        }
        let mut page = Browser::open(&world, device);
        for nth in 23..43 {
            let title = format!("Quiet {nth}.");
            page.does(json!(["click", row(&title), {"delay": 120}]));
            page.has(&format!("h1:text('{title}')")).list();
        }
        page.does(json!(["focus", row("Busy")]));
        page.eval("globalThis.focused = document.activeElement, 0");
        worked(&world, "Fast", &[]);
        page.has(&format!("{}:has-text('no changes')", row("Fast")));
        assert_eq!(page.eval("document.activeElement === globalThis.focused"), true);
        assert_eq!(page.texts("#list .busy").len(), 3);
    }
}

/// Presses Tab until the focus is on something with these words.
#[track_caller]
fn tab_to<'b>(page: &'b mut Browser, words: &str) -> &'b mut Browser {
    for _ in 0..60 {
        let focused = page.key("Tab").eval("((it) => it.matches('a, button, textarea') ? it.ariaLabel ?? (it.innerText || it.name) : '')(document.activeElement)");
        if focused.as_str().unwrap_or_default().contains(words) {
            return page.has(":focus:not([aria-disabled])");
        }
    }
    panic!("Tab does not lead to {words}");
}

#[test]
fn work_is_allowed_reviewed_and_landed_by_keyboard_alone() {
    let world = night::world();
    world.ok(&[
        "run",
        "--detach",
        "--worktree",
        "--mode",
        "ask",
        "--check",
        CHECK,
        &night::request("sum", &[]),
    ]);
    let mut page = Browser::open(&world, Device::Desk);
    for (command, button) in [("src/sum.sh", "Allow"), (CHECK, "Allow for this session")] {
        tab_to(page.has(&format!(".command:has-text('{command}')")), button)
            .key("Enter")
            .has("[data-answered]")
            .lacks("[data-answered]");
    }
    page.has("#list .mark:text('proven')");
    tab_to(&mut page, "Add sum").key("Enter").has("h1:focus");
    tab_to(&mut page, "Changes").key("Enter").has(".number");
    tab_to(&mut page, "Comment on line 1")
        .key("ArrowDown")
        .key("Enter")
        .has("textarea:focus")
        .does(json!(["keyboard.type", "Good"]));
    tab_to(&mut page, "Send back 1 comment").key("Enter").has(".ending >> nth=1");
    assert_has!(world.model.last().prompts().concat(), "tests/test_sum.sh, line 1");
    tab_to(&mut page, "Message").does(json!(["keyboard.type", "Thanks"]));
    page.key("Enter").has(".ending >> nth=2");
    tab_to(&mut page, "Proof").key("Enter").sees("Land on main");
    tab_to(&mut page, "Land on main").key("Enter").sees("Landed on main as");
    page.key("/").has("[type=search]:focus");
}
