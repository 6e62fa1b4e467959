//! Writing a message.

use super::*;

#[test]
fn a_paste_is_never_sent_by_its_own_line_breaks_and_a_large_one_is_folded() {
    let world = World::doing([]);
    let (ui, large) = (world.ui(&[]), "line\r".repeat(50));
    ui.sees("Ctrl+J").press(paste("a\r\nb")).press(ctrl('j')).press("c\x1b[13;2u").press(paste(&large));
    ui.sees("[Paste 1: 50 lines]").press(ENTER).sees(ENDED);
    assert_eq!(last_prompt(&world), format!("a\nb\nc\n{}", large.replace('\r', "\n").trim_end()));
}

#[test]
fn the_real_cursor_moves_by_display_width() {
    let world = World::new([]);
    let ui = world.ui(&[]);
    ui.press("你好").until("the cursor is after both", |screen| {
        screen.cursor_position() == (21, 9) && !screen.hide_cursor()
    });
    ui.press("\x1b[D").until("it is between them", |screen| screen.cursor_position() == (21, 7));
}

#[test]
fn earlier_messages_come_back_in_another_terminal_and_can_be_searched() {
    let world = World::new([say("One"), say("Two")]);
    let first = world.ui(&[]);
    first.enter("about apples").sees(ENDED).enter("about pears").sees("Two");
    let second = world.ui(&[]);
    second.press(UP).sees("› about pears").press(DOWN).loses("pears");
    second.press(ctrl('r')).sees("History").enter("appl").loses("History").sees("› about apples");
}

#[test]
fn the_editor_gets_the_draft_and_its_failure_loses_nothing() {
    for (editor, expected) in
        [("sh -c 'echo \" and more\" >> \"$0\"'", "› draft and more"), ("false", "The editor `false` failed")]
    {
        let mut world = World::new([]);
        world.env.set("VISUAL", editor);
        world.ui(&[]).press("draft").press(ctrl('g')).sees(expected).sees("› draft");
    }
}

#[test]
fn a_path_is_completed_and_a_picture_goes_to_the_model() {
    for api in Api::ALL {
        let world = World::on(api, Model::in_order([say("Seen"), say("Still")]));
        world.write("src/deep/parser.rs", "");
        world.write("my shot.png", b"\x89PNG\r\n\x1a\nbytes");
        let ui = world.ui(&[]);
        ui.press("See @sdpar")
            .sees("› src/deep/parser.rs")
            .press("\t@shot")
            .sees("› my shot.png")
            .press("\t");
        ui.press(ENTER).sees("▣ my shot.png").sees(ENDED);
        assert_has!(last_prompt(&world), "See @src/deep/parser.rs @\"my shot.png\"\n\n<file path=");
        world.ok(&["run", "--session", &world.ok(&["sessions", "fork"]), "And now?"]);
        assert_has!(world.model.last().raw, "image/png", "iVBORw0KGgpieXRlcw==");
        assert!(!json!(world.log()).to_string().contains("iVBOR"));
        world.write("fake.png", "text");
        ui.enter("@fake.png ").sees("Can't attach").sees("│ › @fake.png");
    }
}

#[test]
fn the_users_own_command_runs_without_asking_and_the_model_is_told() {
    let world = World::doing([]);
    let ui = world.ui(&[]);
    ui.enter("!echo made | tee file").sees("you ran").sees("│ made").sees("changed file");
    // Until the command has ended, a line is its input.
    ui.sees("1 command").enter("Go").sees(ENDED);
    assert_has!(world.model.last().prompts()[0], "The user ran `echo made | tee file`", "made");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn typing_while_it_works_steers_or_queues_and_esc_interrupts() {
    let gate = Gate::default();
    let steps = [
        say("Just a moment").and("glob", json!({"pattern": "*"})).held(&gate),
        shell("echo live; $NAP"),
        say("The queued one"),
    ];
    let world = World::new(steps).with_nap();
    let ui = world.ui(&["--mode", "full", "Go"]);
    ui.sees("Just a m")
        .enter("Also this")
        .sees("next step: Also this")
        .press("Regret\t")
        .sees("queued: Regret");
    ui.press(UP).sees("│ › Regret").loses("queued").press(ctrl('u')).press("Later\t").sees("queued: Later");
    gate.open();
    ui.sees("│ live").sees("step 3");
    assert_eq!(last_prompt(&world), "Also this");
    world.await_sleepers(1);
    ui.press(ESC).sees("■ STOPPED").sees("The queued one");
    assert_eq!((world.sleepers(), last_prompt(&world).as_str()), (0, "Later"));
}
