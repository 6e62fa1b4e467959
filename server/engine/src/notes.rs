//! The messages that the daemon writes into a conversation.

use coderd_protocol::event::{Input, Message, Mode, Role};
use coderd_protocol::{EventData, InputId};

use crate::SessionFold;

/// A message from the daemon to the model.
pub fn note(text: &str) -> Message {
    Message::new(Role::Note, format!("<note>{text}</note>"))
}

/// Escapes text from a file or a command, so that it can't end the note that it is put in.
pub fn quoted(text: &str) -> String {
    text.replace("</note>", "<\\/note>")
}

pub(crate) fn goal(goal: &str) -> String {
    if goal.is_empty() {
        "The user cleared the session's goal.".to_owned()
    } else {
        format!("The user's goal for this session: {goal}")
    }
}

/// The message that delivers what the user submitted.
pub fn from_user(input: &[Input], id: &InputId) -> Message {
    let message = Message::new(Role::User, Input::join(input)).input_id(id.clone());
    let images: Vec<_> = Input::images(input).cloned().collect();
    if images.is_empty() { message } else { message.images(images) }
}

/// The messages that deliver what the user has said to the running turn.
pub(crate) fn steering(fold: &SessionFold) -> Vec<EventData> {
    fold.state.steering.iter().map(|steer| from_user(&steer.input, &steer.input_id).into()).collect()
}

/// What the model is told of the mode, given the one that it last knew of.
pub fn mode_change(known: Option<Mode>, mode: Mode) -> Option<String> {
    if known == Some(mode) {
        None
    } else if mode == Mode::Plan {
        Some("Plan mode: changes and commands are denied. Investigate, then reply with a plan.".to_owned())
    } else if known.is_some() {
        Some(format!("The mode is now `{mode}`. Calls that were denied before may be tried again."))
    } else {
        None
    }
}
