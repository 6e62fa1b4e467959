//! A project's backlog, and one of its items.

use coderd_history::Scrutiny;
use coderd_protocol::api::{BacklogItem, BacklogReport, Delivery, GetBacklog, GetItem, ItemState, RunState};
use coderd_protocol::event::Mode;
use coderd_protocol::{ItemId, Problem, words};
use maud::{Markup, html};

use super::new_work::mode_name;
use super::parts::{button, form, heading, lost_keys, pager, said, secret_fields, time};
use super::{Screen, marks, review};
use crate::daemon::Daemon;
use crate::fragments::Fragment;
use crate::route::{Detail, Route, Tab};
use crate::text::markdown;

const PAGE: usize = 50;
const ORDER: [ItemState; 8] = {
    use ItemState::{Delivered, Dropped, Failed, NeedsYou, Queued, Ready, Running, Waiting};
    [NeedsYou, Failed, Ready, Running, Waiting, Queued, Delivered, Dropped]
};

fn standing(report: &BacklogReport) -> &str {
    match report.run.state {
        _ if !report.run.reason.is_empty() => &report.run.reason,
        _ if report.can_advance => "At work",
        RunState::On => "On, with nothing to do now",
        _ => "The run has ended",
    }
}

/// Its line in the list.
pub(super) fn row(route: &Route, report: &BacklogReport) -> Markup {
    let is_open = matches!(&route.detail, Detail::Backlog { project, .. } if *project == report.project);
    html! {
        a.entry.backlog href=(route.to(&Detail::Backlog { project: report.project.clone(), part: 0 })) aria-current=[is_open.then_some("page")] {
            b { "Backlog · " (words::count(report.total, "item")) }
            span.facts { (standing(report)) }
        }
    }
}

/// Why it stands where it does, and until when.
pub(super) fn why(item: &BacklogItem) -> Markup {
    html! {
        @if !item.reason.is_empty() { (said(&words::sentence(&item.reason))) " " }
        @if let Some(until) = item.until { "Next: " (time(until)) }
    }
}

pub(super) fn item_row(route: &Route, project: &str, item: &BacklogItem) -> Markup {
    html! {
        a.entry href=(route.to(&Detail::Item { project: project.to_owned(), id: item.item_id.clone() })) {
            b { (item.title) }
            span.facts {
                (marks::item(item)) span { (words::file_name(project)) }
                @if item.files > 0 { span { (words::count(item.files, "file")) ", " (words::count(item.lines, "line")) } }
                @if let Some(cost) = item.cost_usd.filter(|cost| *cost > 0.0) { span { (words::money(cost)) } }
            }
            span.why { (why(item)) }
        }
    }
}

/// The card for a run that waits for what a restart has lost.
pub(super) fn lacks(report: &BacklogReport) -> Option<Markup> {
    let names = &report.run.lacks;
    if names.is_empty() || !report.run.can_resume {
        return None;
    }
    let fields = html! {
        p { b { (words::file_name(&report.project)) } " · The backlog waits for what a restart has lost. That is kept in memory alone." }
        (secret_fields(names))
        button.primary { "Go on" }
    };
    Some(html! { section.card { (form("supply", &[("project", &report.project)], fields)) } })
}

pub(crate) async fn render(
    daemon: &Daemon,
    route: &Route,
    project: &str,
    part: usize,
) -> Result<Screen, Problem> {
    daemon.check_known(project).await?;
    let report = daemon.call(GetBacklog::new(project)).await?;
    let run = &report.run;
    let facts = html! {
        span { (standing(&report)) }
        @if let Some(spent) = run.spent_usd.filter(|_| run.started_at > 0) { span { (words::money(spent)) " spent, of " (run.budget) } }
    };
    let mut body = vec![Fragment::new(
        "controls",
        controls(route, &report, &daemon.precedent(project).await?.lost_keys),
    )];
    let mut items: Vec<&BacklogItem> = report.items.iter().collect();
    items.sort_by_key(|item| ORDER.iter().position(|state| *state == item.state));
    for item in items.iter().skip(part * PAGE).take(PAGE) {
        body.push(Fragment::new(item.item_id.as_str(), item_row(route, project, item)));
    }
    if items.len() > PAGE {
        let link = |part| route.to(&Detail::Backlog { project: project.to_owned(), part });
        let words = format!("Page {} of {}", part + 1, items.len().div_ceil(PAGE));
        body.push(Fragment::new("pager", pager(part, (part + 1) * PAGE < items.len(), &words, link)));
    }
    Ok(Screen::new(
        heading(route, &format!("The backlog of {}", daemon.name_of(project).await?), facts),
        body,
    ))
}

fn controls(route: &Route, report: &BacklogReport, lost: &[String]) -> Markup {
    let (run, project) = (&report.run, [("project", report.project.as_str())]);
    let ways = [
        (Delivery::Branch, "Waits for my review"),
        (Delivery::Land, "Lands by itself"),
        (Delivery::PullRequest, "Becomes a pull request"),
    ];
    let mode = run.plan.rights.mode.unwrap_or(Mode::Auto);
    let fields = html! {
        label { "Proven work" select name="deliver" { @for (way, label) in ways { option value=(way) selected[way == run.plan.deliver] { (label) } } } }
        label { "Budget, in dollars" input name="budget" inputmode="decimal" placeholder="20 a day" value=[run.plan.max_cost_usd]; }
        label {
            "What its items may do"
            select name="mode" { @for it in Mode::ALL { option value=(it) selected[*it == mode] { (mode_name(*it)) } } }
        }
        (lost_keys(lost))
        button.primary { @if run.can_resume { "Go on" } @else { "Start" } }
    };
    html! {
        div.sheet {
            div.row {
                a.button href=(route.to(&Detail::New(report.project.clone()))) { "Add an item" }
                @if run.state == RunState::On || report.can_advance { (button("pause", &project, "", "Pause")) }
            }
            @if run.state != RunState::On { div.start { (form("lookAhead", &project, fields)) } }
        }
    }
}

pub(crate) async fn render_item(
    daemon: &Daemon,
    route: &Route,
    project: &str,
    id: &ItemId,
) -> Result<Screen, Problem> {
    daemon.check_known(project).await?;
    let details = daemon.call(GetItem::new(project, id)).await?;
    let item = &details.item;
    let to_backlog = route.to(&Detail::Backlog { project: project.to_owned(), part: 0 });
    let name = daemon.name_of(project).await?;
    let facts = html! { (marks::item(item)) a href=(to_backlog) { "The backlog of " (name) } };
    let session = match &item.session_id {
        Some(id) => daemon.summary(id).await?,
        None => None,
    };
    let body = html! {
        div.sheet {
            @if let Some(session) = &session {
                div.row {
                    a.button href=(route.to_session(&session.session_id, Tab::CHANGES)) { "Read the changes" }
                    a.button href=(route.to_session(&session.session_id, Tab::LATEST)) { "Read the transcript" }
                }
            }
            h2 { "The request" } p.typed { (details.prompt) }
            @if !details.report.is_empty() { h2 { "The report" } (markdown(&details.report, true)) }
            @if item.proof.is_some() { h2 { "The proof" } (review::card(item.proof.as_ref(), &details.receipts, details.review.as_ref())) }
        }
    };
    let mut screen = Screen::new(heading(route, &item.title, facts), vec![Fragment::new("item", body)]);
    let waiting = super::inbox::cards(daemon, route, |top| Some(top) == item.session_id.as_ref()).await?;
    screen.foot.extend(waiting.into_iter().map(|card| card.fragment));
    let tree = match &session {
        Some(session) if item.can_accept => daemon.tree(&session.session_id, Scrutiny::Reports).await?,
        _ => String::new(),
    };
    screen.foot.push(Fragment::new("bar", review::item_bar(project, item, &tree, 0)));
    Ok(screen)
}
