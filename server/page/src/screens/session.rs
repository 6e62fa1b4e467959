//! The session that is open, with its transcript, its changes and its proof.

use std::collections::HashSet;

use coderd_agent::following::{self, Following, Update};
use coderd_history::Scrutiny;
use coderd_protocol::api::{Attach, GetDiff, GetReceipts, Selection};
use coderd_protocol::event::{LandingFinished, Verification};
use coderd_protocol::{
    Entry, EventData, Frame, Problem, ProblemKind, SessionId, SessionStatus, SessionSummary, View, words,
};
use maud::{Markup, html};

use super::changes::Changes;
use super::new_work::mode_name;
use super::parts::heading;
use super::transcript::Transcript;
use super::{Screen, composer, inbox, marks, review};
use crate::daemon::Daemon;
use crate::fragments::Fragment;
use crate::route::{Route, Tab};

/// How much of the end of a log is folded at first.
const TAIL_EVENTS: u64 = 300;

pub(crate) struct OpenSession {
    pub(crate) id: SessionId,
    /// `None` once the daemon has ended it.
    following: Option<Following>,
    /// The fold of the log after the event `skipped`.
    tail: View,
    skipped: u64,
    /// Counts the events after which the diff or the proof may be another.
    version: u64,
    /// The state of its files, as of the latest look, and whether its proof is of another.
    tree: String,
    is_stale: bool,
    /// The `seq` of its last event at that look.
    judged_head: u64,
    transcript: Transcript,
    changes: Option<(u64, Route, Changes)>,
    proof: Option<(u64, Fragment)>,
}

fn missing() -> Problem {
    ProblemKind::NotFound.because("there is no such session. It may have been deleted")
}

impl OpenSession {
    pub(crate) async fn open(daemon: &Daemon, id: &SessionId) -> Result<Self, Problem> {
        let head = daemon.summary(id).await?.ok_or_else(missing)?.head;
        let skipped = head.saturating_sub(TAIL_EVENTS);
        let following = following::attach(&daemon.sessions, Attach::new(id).after(skipped)).await?;
        let mut open = Self {
            id: id.clone(),
            following: Some(following),
            tail: View::new(id.clone()),
            skipped,
            version: 0,
            tree: String::new(),
            is_stale: false,
            judged_head: 0,
            transcript: Transcript::default(),
            changes: None,
            proof: None,
        };
        while open.tail.state.summary.head < head && open.following.is_some() {
            Self::changed(Some(&mut open)).await;
        }
        Ok(open)
    }

    /// Waits for the next frames, and folds them in. It loses nothing if it is dropped.
    pub(crate) async fn changed(open: Option<&mut Self>) {
        let Some(open) = open else { return std::future::pending().await };
        let Some(following) = &mut open.following else { return std::future::pending().await };
        let frames = match following.next().await {
            Ok(Update::Events(events)) => {
                events.iter().filter_map(|json| serde_json::from_str(json).ok()).map(Frame::Event).collect()
            }
            Ok(Update::Frames(frames)) => frames,
            Ok(Update::Closed(_)) | Err(_) => {
                open.following = None;
                Vec::new()
            }
        };
        for frame in frames {
            if let Frame::Event(event) = &frame
                && matches!(
                    event.data,
                    EventData::WorkspaceChanged(_)
                        | EventData::UndoFinished(_)
                        | EventData::TurnEnded(_)
                        | EventData::SessionMoved(_)
                )
            {
                open.version += 1;
            }
            open.tail.apply(frame);
        }
    }

    pub(crate) async fn render(
        &mut self,
        daemon: &Daemon,
        route: &Route,
        tab: &Tab,
        comments: &HashSet<String>,
    ) -> Result<Screen, Problem> {
        let mut session = daemon.summary(&self.id).await?.ok_or_else(missing)?;
        if self.following.is_none() {
            *self = Self::open(daemon, &session.session_id).await?;
        }
        // The files may be changed by anyone, and no event says so.
        if !matches!(tab, Tab::Transcript { .. }) && session.status == SessionStatus::Idle {
            let tree = daemon.tree(&self.id, Scrutiny::Reports).await?;
            if tree != self.tree || session.head != self.judged_head {
                self.version += u64::from(tree != self.tree);
                self.is_stale = daemon.call(GetReceipts::new(&self.id)).await?.stale;
                self.tree = tree;
                self.judged_head = session.head;
            }
            if self.is_stale
                && session.last_verification == Some(Verification::Verified)
                && session.landed.is_none()
            {
                (session.last_verification, session.last_proof) = (Some(Verification::Unverified), None);
            }
        }
        let body = match tab {
            Tab::Transcript { until: None } => {
                self.transcript.latest(daemon, route, &self.tail, self.skipped).await
            }
            Tab::Transcript { until: Some(until) } => {
                self.transcript.before(daemon, route, &self.id, *until).await?
            }
            Tab::Changes { file, part } => {
                let changes = self.changes(daemon, route, &session, file.as_deref(), *part).await?;
                changes.render(route, &session, file.as_deref(), *part, comments)
            }
            Tab::Proof => vec![self.proof(daemon, &session).await?],
        };
        let cards = inbox::cards(daemon, route, |top| *top == session.session_id).await?;
        let mut foot: Vec<Fragment> = cards.into_iter().map(|card| card.fragment).collect();
        if let Tab::Transcript { .. } = tab {
            foot.extend(composer::render(daemon, &session).await?);
        } else {
            let bar = match daemon.backlogs.item_of(&session) {
                Some(item) => review::item_bar(session.project(), &item, &self.tree, comments.len()),
                None => review::session_bar(&session, self.latest_landing(), &self.tree, comments.len()),
            };
            foot.push(Fragment::new("bar", bar));
        }
        let shown = self.changes.as_ref().filter(|it| it.0 == self.version);
        let files = shown.map_or(session.files_changed as usize, |it| it.2.count);
        Ok(Screen {
            head: vec![
                Fragment::new("heading", title(route, &session, daemon.name_of(session.project()).await?)),
                Fragment::new("tabs", tabs(route, &session, tab, files)),
            ],
            body,
            foot,
        })
    }

    /// How its landing went, if nothing has happened since.
    fn latest_landing(&self) -> Option<&LandingFinished> {
        let mut entries = self.tail.entries.iter().rev().skip_while(|it| matches!(it, Entry::TurnEnded(..)));
        let Entry::Notice(data) = entries.next()? else { return None };
        if let EventData::LandingFinished(finished) = &**data { Some(finished) } else { None }
    }

    async fn changes(
        &mut self,
        daemon: &Daemon,
        route: &Route,
        session: &SessionSummary,
        file: Option<&str>,
        part: usize,
    ) -> Result<&Changes, Problem> {
        let current = match self.changes.take() {
            Some(known) if known.0 == self.version && known.1 == *route => known,
            _ => {
                // What is under review is all that would land. Once it has, the session's own changes are shown again.
                let diff = |selection| GetDiff::new(&self.id, selection).unlanded(session.landed.is_none());
                let all = match daemon.call(diff(Selection::new())).await {
                    Err(_) if !marks::awaits_review(session) => {
                        daemon.call(GetDiff::new(&self.id, Selection::new())).await?
                    }
                    all => all?,
                };
                // The patch of all files has a limit, past which each can still be had alone.
                let own = match file.filter(|path| all.files.iter().any(|it| it.path == *path)) {
                    Some(path) => Some(daemon.call(diff(Selection::new().path(path.to_owned()))).await?),
                    None => None,
                };
                let masker = daemon.sessions.load(&self.id).await?.masker();
                let patch = &masker.mask(&own.as_ref().unwrap_or(&all).patch);
                (
                    self.version,
                    route.clone(),
                    tokio::task::block_in_place(|| Changes::new(route, session, &all, patch, file, part)),
                )
            }
        };
        Ok(&self.changes.insert(current).2)
    }

    async fn proof(&mut self, daemon: &Daemon, session: &SessionSummary) -> Result<Fragment, Problem> {
        if let Some((_, known)) = self.proof.as_ref().filter(|(version, _)| *version == self.version) {
            return Ok(known.clone());
        }
        let fragment = Fragment::new(
            "proof",
            review::proof_tab(&daemon.call(GetReceipts::new(&self.id)).await?, session),
        );
        Ok(self.proof.insert((self.version, fragment)).1.clone())
    }
}

fn title(route: &Route, session: &SessionSummary, project: &str) -> Markup {
    let facts = html! {
        (marks::session(session))
        span { (project) }
        span { (mode_name(session.mode)) }
        @if let Some(name) = session.model.as_ref().and_then(|it| it.name.as_ref()) { span { (name) } }
        @if let Some(cost) = session.cost_usd.filter(|cost| *cost > 0.0) { span { (words::money(cost)) } }
    };
    heading(route, if session.title.is_empty() { "New session" } else { &session.title }, facts)
}

fn tabs(route: &Route, session: &SessionSummary, open: &Tab, files: usize) -> Markup {
    let changes = match files {
        0 => "Changes".to_owned(),
        count => format!("Changes ({count})"),
    };
    html! {
        nav.tabs aria-label="This session" {
            @for (label, tab) in [("Transcript", Tab::LATEST), (&changes, Tab::CHANGES), ("Proof", Tab::Proof)] {
                @let is_open = std::mem::discriminant(&tab) == std::mem::discriminant(open);
                a href=(route.to_session(&session.session_id, tab)) aria-current=[is_open.then_some("page")] { (label) }
            }
        }
    }
}
