//! What hooks have done to a turn, folded from the log.

use coderd_policy::Judgement;
use coderd_protocol::event::{Decider, HookEvent, HooksFinished, Role, Ruling, Verdict};
use coderd_protocol::{Event, EventData};

use crate::fold::SessionFold;
use crate::prompt;

/// How often hooks may send the model back to work in one turn.
const MAX_REFUSED_STOPS: u32 = 8;

#[derive(Default)]
pub(crate) struct HookProgress {
    /// Why a hook has ended the turn.
    pub(crate) halt: Option<String>,
    pub(crate) has_started: bool,
    /// The `seq` of the latest reply, until its hooks have run.
    pub(crate) unseen_reply: Option<u64>,
    /// Whether, since that reply, the hooks before a request have run, and those for a stop.
    pub(crate) is_announced: bool,
    pub(crate) has_stopped: bool,
    pub(crate) refused_stops: u32,
}

impl HookProgress {
    pub(super) fn may_go_on(&self) -> bool {
        self.refused_stops < MAX_REFUSED_STOPS
    }
}

/// The `seq` of the message that hooks keep from the model, if they do.
pub(crate) fn refused_message(hooks: &HooksFinished) -> Option<u64> {
    hooks.message_seq.filter(|_| hooks.blocked.is_some() || hooks.stopped.is_some())
}

/// A hook may always be stricter than policy. It answers only what a mode could, and never lifts a denial.
pub(crate) fn overrule(judgement: &mut Judgement, hook_output: &HooksFinished) {
    let (verdict, reason) = match (judgement.ruling.verdict, &hook_output.blocked, hook_output.verdict) {
        (Verdict::Allow | Verdict::Ask, Some(why), _) => (Verdict::Deny, format!("a hook blocks it: {why}")),
        (Verdict::Allow | Verdict::Ask, _, Some(Verdict::Ask))
            if judgement.needs.is_some() || judgement.ruling.verdict == Verdict::Allow =>
        {
            (
                Verdict::Ask,
                hook_output
                    .reason
                    .as_ref()
                    .map_or("a hook asks".to_owned(), |why| format!("a hook asks: {why}")),
            )
        }
        (Verdict::Ask, _, Some(Verdict::Allow)) if judgement.needs.is_some() => {
            (Verdict::Allow, "a hook allows it".to_owned())
        }
        _ => return,
    };
    let ruling = Ruling::new(verdict, Decider::Hook, reason);
    let changed =
        judgement.rulings.iter_mut().filter(|it| verdict != Verdict::Allow || it.verdict == Verdict::Ask);
    changed.for_each(|it| it.clone_from(&ruling));
    (judgement.ruling, judgement.needs, judgement.subjects) = (ruling, None, Vec::new());
}

impl SessionFold {
    pub(crate) fn follow_hooks(&mut self, event: &Event) {
        let progress = &mut self.turn.hooks;
        match &event.data {
            EventData::Message(message) if message.role == Role::User => {
                self.unhooked_prompts.push(event.seq)
            }
            EventData::Message(message) if message.role == Role::Assistant => {
                (progress.unseen_reply, progress.is_announced, progress.has_stopped) =
                    (Some(event.seq), false, false);
                self.unhooked_prompts.clear();
            }
            EventData::SessionRewound(rewound) => self.unhooked_prompts.retain(|seq| *seq < rewound.from),
            EventData::HooksFinished(hooks) => self.apply_hook_output(hooks),
            _ => {}
        }
    }

    fn apply_hook_output(&mut self, hooks: &HooksFinished) {
        let (turn, mut halt) = (&mut self.turn, hooks.stopped.as_ref());
        let mut tell = |words: &Option<String>| {
            self.pending_notes
                .extend(words.as_ref().map(|words| format!("A hook says: {}", prompt::quoted(words))))
        };
        match hooks.event {
            HookEvent::SessionStart => turn.hooks.has_started = true,
            HookEvent::UserPromptSubmit => {
                self.unhooked_prompts.retain(|seq| Some(*seq) != hooks.message_seq);
                if let Some(seq) = refused_message(hooks) {
                    // A turn whose own message is refused has nothing to do. One that steers is just left out.
                    self.requests.retain(|(it, _)| *it != seq);
                    let own = self.state.running.as_ref().map(|it| &it.turn_id);
                    if self.requests.last().is_none_or(|(_, turn)| turn.as_ref() != own) {
                        halt = halt.or(hooks.blocked.as_ref());
                    } else if turn.steps > 0 {
                        tell(&Some("A message of the user's was refused. Carry on without it.".to_owned()));
                    }
                }
            }
            HookEvent::PreModelCall => {
                (turn.hooks.is_announced, halt) = (true, halt.or(hooks.blocked.as_ref()))
            }
            HookEvent::PostModelCall => {
                (turn.hooks.unseen_reply, halt) = (None, halt.or(hooks.blocked.as_ref()));
                tell(&hooks.context);
            }
            HookEvent::PreToolUse => {
                if let Some(open) = hooks.call_id.as_ref().and_then(|id| turn.call(id)) {
                    open.call = hooks.changed_call.as_ref().unwrap_or(&open.call).clone();
                    open.hooked = Some(hooks.clone());
                }
                tell(&hooks.context);
            }
            HookEvent::Stop | HookEvent::SubagentStop => {
                turn.hooks.refused_stops += u32::from(hooks.blocked.is_some());
                (turn.hooks.has_stopped, halt) = (true, None);
            }
            _ => {}
        }
        turn.hooks.halt = turn.hooks.halt.take().or(halt.cloned());
    }
}
