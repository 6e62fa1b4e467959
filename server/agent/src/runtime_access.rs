//! Accesses that a command makes while it runs. They take the same road as any other: policy, perhaps a
//! person, and the log, before the connection is made. Also questions that a call asks while it runs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use coderd_config::{Rule, RuleKind};
use coderd_policy::Judgement;
use coderd_protocol::event::{
    Access, AccessDecided, Answerer, Decider, Decision, OnAsk, Question, QuestionAnswered, QuestionAsked,
    Ruling, Verdict,
};
use coderd_protocol::{ApprovalId, CallId, Problem};
use coderd_tools::RequestAccess;
use tokio::sync::Mutex;

use crate::approval::{self, Request};
use crate::now;
use crate::session::Session;
use crate::writer::Batch;

/// Past these, one command's accesses are refused rather than logged or asked about.
const MAX_LOGGED: usize = 500;
const MAX_ASKED: usize = 20;

struct Asker {
    session: Weak<Session>,
    call_id: CallId,
    tool: String,
    title: String,
    /// Held throughout, so that parallel connections to one host raise one approval.
    history: Mutex<EarlierAnswers>,
}

#[derive(Default)]
struct EarlierAnswers {
    /// A person's answers, which last for the command.
    answers: Vec<(Rule, Result<(), String>)>,
    logged: Vec<(Access, Verdict)>,
}

/// `declared` is what the call was allowed to start with.
pub(crate) fn for_call(
    session: &Arc<Session>,
    call_id: &CallId,
    tool: &str,
    title: &str,
    declared: &[Access],
) -> RequestAccess {
    let answers = declared.iter().filter_map(rule_for).map(|rule| (rule, Ok(()))).collect();
    let history = Mutex::new(EarlierAnswers {
        answers,
        logged: declared.iter().map(|access| (access.clone(), Verdict::Allow)).collect(),
    });
    let asker = Arc::new(Asker {
        session: Arc::downgrade(session),
        call_id: call_id.clone(),
        tool: tool.to_owned(),
        title: title.to_owned(),
        history,
    });
    Arc::new(move |access| {
        let asker = asker.clone();
        // In a task of its own, since a connection that is dropped must not cut a commit short.
        Box::pin(async move {
            let answer = tokio::spawn(async move { asker.decide(access).await }).await;
            answer.map_err(|error| error.to_string())?.unwrap_or_else(|problem| Err(problem.message))
        })
    })
}

/// How a running call asks the user. The questions lapse when it finishes.
pub(crate) fn questions(session: &Arc<Session>, call_id: &CallId) -> coderd_mcp::Ask {
    let (session, call_id) = (Arc::downgrade(session), call_id.clone());
    Arc::new(move |questions| {
        let asking = tokio::spawn(ask(session.clone(), call_id.clone(), questions));
        Box::pin(async { asking.await.ok()? })
    })
}

async fn ask(session: Weak<Session>, call_id: CallId, questions: Vec<Question>) -> Option<Vec<Vec<String>>> {
    let session = session.upgrade()?;
    let mut writer = session.writer().await.ok()?;
    let is_open = writer.fold.turn.calls.iter().any(|open| open.call.call_id == call_id);
    let turn = writer.fold.state.running.as_ref().filter(|_| is_open)?;
    let mut batch = Batch::new(Some(&turn.turn_id));
    let id = writer.next_id(&batch);
    batch.push(QuestionAsked::new(id.as_str(), &call_id, questions));
    if turn.request.on_ask == OnAsk::Deny {
        batch.push(QuestionAnswered::new(id.as_str(), Answerer::Nobody));
    }
    writer.commit(batch).await.ok()?;
    loop {
        let mut asked = writer.fold.turn.calls.iter().filter_map(|open| open.question.as_ref());
        if let (_, Some(reply)) = asked.find(|(it, _)| it.question_id.as_str() == id)? {
            return (reply.by == Answerer::User).then(|| reply.answers.clone());
        }
        let head = writer.fold.state.summary.head;
        drop(writer);
        session.live.passed(head).await.then_some(())?;
        writer = session.writer().await.ok()?;
    }
}

/// What an answer to an access is remembered under.
fn rule_for(access: &Access) -> Option<Rule> {
    match access {
        Access::Network { host, port } => {
            Rule::new(RuleKind::Host, &coderd_policy::host_subject(host, *port)).ok()
        }
        Access::Irreversible { path, .. } => {
            Rule::new(RuleKind::Irreversible, &glob::Pattern::escape(path)).ok()
        }
        _ => None,
    }
}

impl Asker {
    async fn decide(&self, access: Access) -> Result<Result<(), String>, Problem> {
        let Some(session) = self.session.upgrade() else {
            return Ok(Err("the session has ended".to_owned()));
        };
        let mut history = self.history.lock().await;
        let mut writer = session.writer().await?;
        let config = session.config(&mut writer).await?;
        let (fold, rule) = (&writer.fold, rule_for(&access));
        let judgement = config.policy.judge(
            &fold.situation(config.assumed_status().containment),
            &self.tool,
            std::slice::from_ref(&access),
            None,
        );
        let earlier = history
            .answers
            .iter()
            .find(|(answered, _)| Some(answered) == rule.as_ref())
            .map(|(_, answer)| answer.clone());
        let turn = fold
            .state
            .running
            .as_ref()
            .filter(|_| !fold.turn.interrupting && history.answers.len() < MAX_ASKED);
        let mut batch = Batch::new(fold.state.running.as_ref().map(|turn| &turn.turn_id));
        let Judgement { ruling, .. } = &judgement;
        let ruling = match (ruling.verdict, earlier, turn) {
            (Verdict::Ask, Some(Ok(())), _) => {
                Ruling::new(Verdict::Allow, Decider::Grant, "it was approved for this command")
            }
            (Verdict::Ask, Some(refusal), _) => return Ok(refusal),
            (Verdict::Ask, None, Some(turn)) => {
                let request = Request {
                    call_id: &self.call_id,
                    tool: &self.tool,
                    title: self.title.clone(),
                    accesses: vec![access.clone()],
                    diff: None,
                };
                let id =
                    approval::request(&writer, &mut batch, &config, turn.request.on_ask, request, judgement);
                writer.commit(batch).await?;
                drop(writer);
                let answer = answer(&session, &id).await?;
                history.logged.extend(answer.is_ok().then_some((access, Verdict::Allow)));
                history.answers.extend(rule.map(|rule| (rule, answer.clone())));
                return Ok(answer);
            }
            (Verdict::Ask, ..) => Ruling::new(
                Verdict::Deny,
                ruling.by,
                format!("{}, and nobody can be asked now", ruling.reason),
            ),
            _ => ruling.clone(),
        };
        let answer = if ruling.verdict == Verdict::Allow { Ok(()) } else { Err(ruling.reason.clone()) };
        if history.logged.contains(&(access.clone(), ruling.verdict)) {
            return Ok(answer);
        } else if history.logged.len() >= MAX_LOGGED {
            return Ok(Err(format!("one command may ask for only {MAX_LOGGED} hosts and files")));
        }
        history.logged.push((access.clone(), ruling.verdict));
        writer.commit(batch.with(AccessDecided::new(&self.call_id, access, ruling))).await.map(|_| answer)
    }
}

async fn answer(session: &Arc<Session>, id: &ApprovalId) -> Result<Result<(), String>, Problem> {
    loop {
        let mut writer = session.writer().await?;
        let deadline = approval::expire(&mut writer).await?;
        let (fold, head) = (&writer.fold, writer.fold.state.summary.head);
        if let Some(answer) = fold.turn.runtime_answers.iter().find(|answer| answer.approval_id == *id) {
            return Ok(match (answer.decision, answer.by, &answer.message) {
                (Decision::Allow, ..) => Ok(()),
                (_, Answerer::User, Some(words)) => Err(format!(
                    "the user denied it, and said: {}",
                    coderd_protocol::text::one_line(words, 500)
                )),
                (_, Answerer::User, None) => Err("the user denied it".to_owned()),
                _ => Err("it needs approval, and nobody gave it".to_owned()),
            });
        } else if fold.state.approvals.iter().all(|pending| pending.request.approval_id != *id) {
            return Ok(Err("its approval lapsed".to_owned()));
        }
        drop(writer);
        let wait =
            deadline.map_or(Duration::MAX, |deadline| Duration::from_millis(deadline.saturating_sub(now())));
        if tokio::time::timeout(wait, session.live.passed(head)).await == Ok(false) {
            return Ok(Err("the daemon is stopping".to_owned()));
        }
    }
}
