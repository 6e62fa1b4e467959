//! What a running turn does next. A pure function of the log: no clock, model, file or process.

use coderd_protocol::SessionStatus;
use coderd_protocol::event::{Check, EndReason, Gate, StopReason, TurnQueued};

use crate::fold::SessionFold;
use crate::gates;

/// How many reads run at once.
const MAX_PARALLEL: usize = 16;
const MAX_CUT_REPLIES: u32 = 3;
const MAX_CRASHES_WITHOUT_PROGRESS: u32 = 3;
const MAX_CRASHES: u32 = 20;

const REPLY_WAS_EMPTY: &str = "Your reply was empty. Go on with the task, or give your final report.";
const REPLY_WAS_CUT: &str = "Your reply hit the output limit. Go on from exactly where it stopped.";

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    /// Send a request.
    AskModel,
    /// Summarise the conversation, as the user asked.
    Compact,
    /// Run this many of the open calls, from the first, at the same time.
    RunCalls(usize),
    /// Wait for a person.
    Wait,
    /// Show the model the messages that steer it.
    Deliver,
    /// Send the model a note.
    Remind(String),
    /// Send it a gate's note.
    Raise(Gate, String),
    /// Look at the workspace, for the gates.
    Observe,
    /// Take the next of git's steps in a landing.
    Land,
    /// Run a check.
    Check(Check),
    End(EndReason),
}

pub(crate) fn next(fold: &SessionFold, request: &TurnQueued) -> Next {
    let (state, turn) = (&fold.state, &fold.turn);
    if turn.interrupting {
        return Next::End(EndReason::Interrupted);
    } else if turn.crashes_without_progress > MAX_CRASHES_WITHOUT_PROGRESS || turn.crashes > MAX_CRASHES {
        return Next::End(EndReason::CrashLimit);
    } else if turn.hooks.halt.is_some() || turn.refusal.is_some() {
        return Next::End(EndReason::Blocked);
    } else if state.summary.status == SessionStatus::Waiting {
        return Next::Wait;
    } else if !turn.calls.is_empty() {
        let reads = turn.calls.iter().take_while(|open| coderd_tools::runs_alongside(&open.call));
        let tasks = turn.calls.iter().take_while(|open| coderd_tools::delegates(&open.call));
        return Next::RunCalls(reads.count().clamp(1, MAX_PARALLEL).max(tasks.count()));
    } else if request.landing.is_some() {
        return turn.landing.next(request);
    } else if !state.steering.is_empty() {
        return Next::Deliver;
    }
    let step = match turn.last_stop {
        _ if request.compact.is_some() => {
            return if turn.has_compacted { Next::End(EndReason::Done) } else { Next::Compact };
        }
        _ if !request.has_model() => return gates::at_stop(fold, request),
        None if !fold.pending_notes.is_empty() => Next::Remind(fold.pending_notes.join("\n")),
        None | Some(StopReason::Pause) => gates::between_steps(fold, request).unwrap_or(Next::AskModel),
        Some(StopReason::Refusal) => return Next::End(EndReason::Refusal),
        Some(StopReason::ContextFull) if turn.cut_replies > 1 => {
            return Next::End(EndReason::ContextOverflow);
        }
        Some(StopReason::Length) if turn.cut_replies > MAX_CUT_REPLIES => {
            return Next::End(EndReason::OutputLimit);
        }
        Some(StopReason::Length | StopReason::ContextFull) => Next::Remind(REPLY_WAS_CUT.into()),
        Some(_) if turn.empty_replies > 1 => return Next::End(EndReason::EmptyReply),
        Some(_) if turn.empty_replies == 1 => Next::Remind(REPLY_WAS_EMPTY.into()),
        Some(_) => return gates::at_stop(fold, request),
    };
    if turn.failing_steps >= request.max_consecutive_errors {
        Next::End(EndReason::ErrorLimit)
    } else if turn.steps >= request.max_steps {
        Next::End(EndReason::StepLimit)
    } else {
        turn.spent.exceeds(request).map_or(step, Next::End)
    }
}

#[cfg(test)]
mod tests {
    use coderd_protocol::event::*;
    use coderd_protocol::{Event, EventData};

    use super::*;

    /// The decision after each event of a turn with a limit of 5 steps and 2 failing ones.
    fn decisions(events: Vec<EventData>) -> Vec<Next> {
        let request = TurnQueued::new("i", Input::text("go"), OnAsk::Wait, ModelChoice::new(), 5u32, 2u32);
        let opening = [request.clone().into(), TurnStarted::new(Mode::Ask, ModelChoice::new()).into()];
        let mut fold = SessionFold::new("s".into());
        let decide = |(data, seq)| {
            fold.apply(&Event::new(seq, 0, Some("t".into()), data));
            next(&fold, &request)
        };
        opening.into_iter().chain(events).zip(1..).map(decide).skip(2).collect()
    }

    fn says(text: &str, stop: StopReason) -> EventData {
        Message::new(Role::Assistant, text).stop(stop).into()
    }

    fn calls(names: &[&str]) -> EventData {
        let calls = names.iter().zip(0..).map(|(name, nth)| ToolCall::new(format!("{nth}"), *name, "{}"));
        Message::new(Role::Assistant, "").calls(calls.collect::<Vec<_>>()).into()
    }

    fn result(id: &str, error: Option<ToolErrorCode>) -> EventData {
        ToolFinished::new(id, "").error(error).into()
    }

    fn note() -> EventData {
        Message::new(Role::Note, "note").into()
    }

    #[test]
    fn reads_run_together_and_changes_alone_in_order() {
        let results = ["1", "0", "2", "3", "4"].map(|id| result(id, None));
        let events = [calls(&["read", "grep", "edit", "shell", "read"])].into_iter().chain(results).collect();
        let runs = [2, 1, 1, 1, 1].map(Next::RunCalls);
        assert_eq!(decisions(events), runs.into_iter().chain([Next::AskModel]).collect::<Vec<_>>());
    }

    #[test]
    fn an_empty_reply_is_prompted_again_once() {
        let decided = decisions(vec![says(" ", StopReason::End), note(), says("", StopReason::End)]);
        assert_eq!(
            decided,
            [Next::Remind(REPLY_WAS_EMPTY.into()), Next::AskModel, Next::End(EndReason::EmptyReply)]
        );
    }

    #[test]
    fn failing_tests_are_not_errors_but_bad_calls_are() {
        let twice = |code| {
            decisions([calls(&["shell"]), result("0", Some(code))].iter().cycle().take(4).cloned().collect())
        };
        assert_eq!(twice(ToolErrorCode::CommandFailed).pop(), Some(Next::AskModel));
        assert_eq!(twice(ToolErrorCode::InvalidArguments).pop(), Some(Next::End(EndReason::ErrorLimit)));
    }

    #[test]
    fn a_steering_message_keeps_a_finished_turn_open() {
        let steer = TurnSteered::new("m", Input::text("also")).into();
        let delivered = Message::new(Role::User, "also").input_id(coderd_protocol::InputId::from("m")).into();
        let decided = decisions(vec![steer, says("done", StopReason::End), delivered]);
        assert_eq!(decided, [Next::Deliver, Next::Deliver, Next::AskModel]);
    }

    #[test]
    fn crashes_end_a_turn_but_orderly_stops_never_do() {
        let resumed = |crashed| decisions(vec![TurnResumed::new(crashed).into(); 4]);
        assert_eq!(resumed(true)[2..], [Next::AskModel, Next::End(EndReason::CrashLimit)]);
        assert_eq!(resumed(false).pop(), Some(Next::AskModel));
    }
}
