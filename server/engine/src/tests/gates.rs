//! What holds a turn that would end.

use super::*;

impl Run {
    /// Has the model edit a file, and then say that it is done.
    pub(super) fn edit_and_stop(&mut self, path: &str, contents: &str) -> &mut Self {
        self.push(calls(&["edit"])).push(ToolStarted::new(
            "0",
            "edit",
            "",
            [Access::FileWrite { path: path.into() }],
        ));
        self.push(changed("0", path, contents)).push(result("0", None)).push(says("Done"))
    }

    fn observe(&mut self, tree: &str) -> &mut Self {
        assert_eq!(self.step(), Step::Observe);
        self.push(WorkspaceObserved::new().tree(tree.to_owned()))
    }

    /// Has the check that is due run on a tree.
    fn check(&mut self, tree: &str, outcome: CheckOutcome) -> &mut Self {
        assert_eq!(self.record(), Record::Check(check()));
        let id = self.fold.turn.calls[0].call.call_id.clone();
        self.push(Receipt::new(&id, "make test", "/w", Chooser::User, outcome).tree(tree.to_owned()));
        self.push(ToolFinished::new(id, "")).observe(tree)
    }

    fn verification(&self) -> Verification {
        crate::gates::verdict(&self.fold, &self.request).0
    }
}

pub(super) fn changed(call: &str, path: &str, contents: &str) -> EventData {
    let change = serde_json::json!({"path": path, "after": {"kind": "file", "hash": contents, "mode": 420, "kept": true}});
    WorkspaceChanged::new(call, Attribution::Exact, [serde_json::from_value::<Change>(change).unwrap()])
        .into()
}

pub(super) fn check() -> Check {
    Check::new("make test").cwd("/w".to_owned())
}

fn gate_of(record: Record) -> Gate {
    let Record::Gate(gate, _) = record else { panic!("{record:?} is no gate") };
    gate
}

#[test]
fn a_change_with_no_check_is_sent_back_a_few_times_and_then_ends_unverified() {
    let mut run = Run::new(request());
    run.edit_and_stop("/w/a.rs", "1");
    for _ in 0..2 {
        assert_eq!(gate_of(run.observe("one").record()), Gate::Verify);
        run.push(says("Done"));
    }
    assert_eq!(run.observe("one").step(), Step::End(EndReason::Done));
    assert_eq!(run.verification(), Verification::Unverified);
}

#[test]
fn a_change_to_a_document_needs_no_check() {
    let mut run = Run::new(request().checks([check()]));
    assert_eq!(run.edit_and_stop("/w/README.md", "1").observe("one").step(), Step::End(EndReason::Done));
    assert_eq!(run.verification(), Verification::NotNeeded);
}

#[test]
fn a_failing_check_sends_the_model_back_and_is_run_again_on_the_new_tree() {
    let mut run = Run::new(request().checks([check()]));
    run.edit_and_stop("/w/a.rs", "1").observe("one").check("one", CheckOutcome::Failed);
    assert_eq!(run.verification(), Verification::Failed);
    assert_eq!(gate_of(run.record()), Gate::Verify);
    run.edit_and_stop("/w/a.rs", "2").observe("two").check("two", CheckOutcome::Passed);
    assert_eq!(run.step(), Step::End(EndReason::Done));
    assert_eq!(run.verification(), Verification::Verified);
}

#[test]
fn an_open_checklist_holds_the_turn_and_then_marks_it() {
    let mut run = Run::new(request());
    run.push(TodosUpdated::new([Todo::new("Port it", TodoStatus::Pending)]));
    for _ in 0..2 {
        assert_eq!(gate_of(run.push(says("Done")).record()), Gate::Completion);
    }
    assert_eq!(run.push(says("Done")).step(), Step::End(EndReason::OpenTodos));
}

#[test]
fn the_same_call_is_nudged_at_the_third_time_and_stopped_at_the_sixth() {
    let mut request = request();
    request.max_steps = 50;
    let mut run = Run::new(request);
    let three_times = |run: &mut Run| {
        for _ in 0..3 {
            assert_eq!(run.step(), Step::AskModel);
            run.push(calls(&["grep"])).push(result("0", None));
        }
    };
    three_times(&mut run);
    assert_eq!(gate_of(run.record()), Gate::Loop);
    three_times(&mut run);
    assert_eq!(run.step(), Step::End(EndReason::Looping));
}

#[test]
fn a_limit_on_cost_ends_a_turn_once_it_is_reached_or_can_t_be_known() {
    for (cost, expected) in [
        (Some(0.4), Step::AskModel),
        (Some(1.0), Step::End(EndReason::CostLimit)),
        (None, Step::End(EndReason::CostLimit)),
    ] {
        let mut run = Run::new(request().max_cost_usd(1.0));
        let reply = Message::new(Role::Assistant, "")
            .calls([ToolCall::new("0", "grep", "{}")])
            .usage(Usage::new())
            .cost_usd(cost);
        assert_eq!(run.push(reply).push(result("0", None)).step(), expected, "{cost:?}");
    }
}
