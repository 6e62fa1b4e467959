//! Having a model write the message for a landing's commit, in the repository's own style.

use coderd_protocol::event::{Landing, LandingDescribed};
use coderd_protocol::{Problem, ProblemKind, text};
use coderd_tools::unblock;
use coderd_workspace::worktree::Pending;

use super::compact::section;
use super::resources::TurnResources;
use super::screening::screen_aside;
use super::sending::{Purpose, ask_aside};
use super::state::Turn;
use crate::{recall, worktrees};

const COMMIT: &str = include_str!("../../prompts/commit.md");
const MAX_PART_BYTES: usize = 4 << 10;
const MAX_SUBJECT_CHARS: usize = 120;

/// Whatever goes wrong, the landing goes on with the message that it has.
pub(super) async fn describe(turn: &mut Turn, resources: &TurnResources) -> Result<(), Problem> {
    let Some(landing) = turn.open.request.landing.clone() else { return Ok(()) };
    let mut described = LandingDescribed::new(&landing.message);
    if let Err(problem) = ask(turn, resources, landing, &mut described).await {
        let warning = format!("the commit's message is the session's title, since {}", problem.message);
        turn.warn_once(vec![problem.kind.because(warning)]).await?;
    }
    if turn.is_cancelled() {
        return Ok(());
    }
    // A provider's stop is of this request, and says nothing against work that is done.
    turn.ending = None;
    turn.append_one(described).await
}

async fn ask(
    turn: &mut Turn,
    resources: &TurnResources,
    landing: Landing,
    described: &mut LandingDescribed,
) -> Result<(), Problem> {
    let session = turn.session.clone();
    let (summary, report) =
        session.read(|fold| (fold.state.summary.clone(), fold.last_report.clone())).await?;
    let Some(checkout) = worktrees::checkout(&summary, &resources.environment.client) else { return Ok(()) };
    if resources.config.withheld_files().next().is_some() {
        // The landing is about to be refused.
        return Ok(());
    }
    let policy = resources.config.policy.clone();
    let look = move || {
        let base = landing.onto.map_or_else(|| checkout.tip_of(&landing.target), Ok)?;
        checkout.pending(&base, landing.squashes == Some(true), |path| policy.hides(path, false))
    };
    let pending =
        unblock(look).await.map_err(|error| ProblemKind::InvalidParams.because(error.to_string()))?;
    let (diff, examples) = match pending {
        Pending::Nothing { subject } => {
            described.message = subject;
            return Ok(());
        }
        Pending::Change { diff, examples } => (diff, examples),
    };
    let models = &session.services.models;
    let choose = async {
        let chooser = models.chooser(&resources.config.settings, &resources.environment.client).await?;
        chooser.endpoint(&chooser.sources().choose(&[&turn.open.request.model])?).await
    };
    let Some(endpoint) = turn.unless_stopped(choose).await.transpose()? else { return Ok(()) };
    let room = endpoint.facts.window.map_or(diff.len(), |window| window as usize);
    let question = [
        section("latest_messages", text::head(&examples, MAX_PART_BYTES)),
        section("request", &recall::requests(&session, MAX_PART_BYTES).await?.join("\n\n")),
        section("report", text::head(&report, MAX_PART_BYTES)),
        section("diff", text::head(&diff, room)),
    ];
    let masker = resources.masker(&resources.config);
    let question = masker.mask(&question.concat()).into_owned();
    let asked = ask_aside(turn, resources, &endpoint, Purpose::Optional, [COMMIT, &question]).await?;
    let Some(mut reply) = asked.transpose()? else { return Ok(()) };
    described.model = Some(endpoint.choice.clone());
    described.usage = reply.usage;
    described.cost_usd = reply.cost;
    turn.unless_stopped(screen_aside(turn, resources, &mut reply.text)).await.transpose()?;
    described.message = message_in(&reply.text)
        .ok_or_else(|| ProblemKind::Provider.because("the model wrote no commit message"))?;
    Ok(())
}

/// Models put a fence around it, however they are asked.
fn message_in(reply: &str) -> Option<String> {
    let mut lines = text::head(reply, MAX_PART_BYTES).lines().filter(|line| !line.starts_with("```"));
    let subject = lines.find(|line| !line.trim().is_empty())?;
    if subject.chars().count() > MAX_SUBJECT_CHARS || subject.trim_start().starts_with('{') {
        return None;
    }
    let body = lines.collect::<Vec<_>>().join("\n");
    let message = format!("{}\n\n{}", subject.trim(), body.trim());
    Some(message.trim_end().replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_taken_out_of_its_fence_and_what_is_none_is_refused() {
        assert_eq!(message_in("```text\nFix it\u{1b}\nBecause.\n```\n").unwrap(), "Fix it\n\nBecause.");
        assert_eq!(message_in("\n Fix it \n").unwrap(), "Fix it");
        for reply in ["", "```\n```", r#"{"findings": []}"#, &"word ".repeat(30)] {
            assert_eq!(message_in(reply), None, "{reply}");
        }
    }
}
