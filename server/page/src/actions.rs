//! What the page's forms do. Each becomes requests of the daemon's own API.

mod backlog;
mod consent;
mod review;
mod session;

use coderd_agent::validation::invalid;
use coderd_history::Scrutiny;
use coderd_protocol::event::ModelChoice;
use coderd_protocol::{Env, Problem, SessionId, words};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::route::Route;
use crate::screens::parts::{SECRET, form};

/// Starts the name of a field that holds a comment. The rest says on which line.
const COMMENT: &str = "comment:";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Form {
    action: String,
    fields: Vec<(String, String)>,
    /// The same for each attempt to send the same form, so that it acts once.
    command_id: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reply {
    /// What has happened, or why nothing has.
    words: String,
    has_failed: bool,
    /// Where the page goes next.
    link: Option<String>,
    /// The markup of a question that must be answered first.
    question: Option<String>,
}

impl Reply {
    fn says(words: impl Into<String>) -> Self {
        Self { words: words.into(), ..Self::default() }
    }

    fn and_goes_to(self, link: String) -> Self {
        Self { link: Some(link), ..self }
    }
}

impl Form {
    fn all<'f>(&'f self, name: &'f str) -> impl Iterator<Item = &'f str> {
        self.fields
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.trim())
            .filter(|it| !it.is_empty())
    }

    /// A field that is blank counts as missing.
    fn find<'f>(&'f self, name: &'f str) -> Option<&'f str> {
        self.all(name).next()
    }

    fn get<'f>(&'f self, name: &'f str) -> Result<&'f str, Problem> {
        self.find(name).ok_or_else(|| invalid(format!("the {name} is missing")))
    }

    fn choice<T: std::str::FromStr<Err = String>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.find(name).map(str::parse).transpose().map_err(invalid)
    }

    /// The `commandId` for one of its requests.
    fn command_id(&self, step: &str) -> String {
        format!("page/{}/{step}", self.command_id)
    }

    fn starting_with<'f>(&'f self, prefix: &'f str) -> impl Iterator<Item = (&'f str, &'f str)> {
        self.fields
            .iter()
            .filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.trim())))
            .filter(|(_, value)| !value.is_empty())
    }

    fn model(&self) -> Option<ModelChoice> {
        self.find("model").map(|name| ModelChoice::new().name(name.to_owned()))
    }

    fn secrets(&self) -> Env {
        self.starting_with(SECRET).collect()
    }

    /// What was typed, with any comments on lines after it.
    fn message(&self) -> Option<String> {
        let typed = self.fields.iter().find(|(key, value)| key == "message" && !value.trim().is_empty());
        let comments = self.starting_with(COMMENT).map(|(line, comment)| format!("About {line}\n{comment}"));
        let parts: Vec<String> =
            typed.map(|(_, it)| it.trim_end().to_owned()).into_iter().chain(comments).collect();
        if parts.is_empty() { None } else { Some(parts.join("\n\n")) }
    }

    fn is_confirmed(&self) -> bool {
        self.find("confirmed").is_some()
    }

    /// Asks before acting. `buttons` send the same form again, as `action`, with the answer.
    fn ask(&self, action: &str, title: &str, body: Markup, buttons: Markup) -> Reply {
        let mut fixed: Vec<(&str, &str)> =
            self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        fixed.push(("confirmed", "yes"));
        let fields = html! { h2 #question { (title) } (body) div.row { (buttons) button type="button" data-close autofocus { "Cancel" } } };
        Reply { question: Some(crate::fragments::inert(form(action, &fixed, fields))), ..Reply::default() }
    }

    /// Work is accepted only as it was when the form was shown.
    async fn check_unchanged(&self, daemon: &Daemon, session: &SessionId) -> Result<(), Problem> {
        if daemon.tree(session, Scrutiny::Contents).await? == self.find("tree").unwrap_or_default() {
            return Ok(());
        }
        Err(invalid("its files have changed since you looked, so nothing was accepted")
            .advise("Read the changes again."))
    }

    /// A project that the daemon knows already. The page starts nothing in any other folder.
    async fn project(&self, daemon: &Daemon) -> Result<&str, Problem> {
        let project = self.get("project")?;
        daemon.check_known(project).await.map(|()| project)
    }
}

pub(crate) async fn act(daemon: &Daemon, route: &Route, form: &Form) -> Reply {
    let done = match form.action.as_str() {
        "allow" | "deny" => consent::resolve(daemon, form).await,
        "answer" => consent::answer(daemon, form).await,
        "supply" => consent::supply(daemon, form).await,
        "begin" => session::begin(daemon, route, form).await,
        "send" => session::send(daemon, route, form).await,
        "stop" => session::stop(daemon, form).await,
        "wake" => session::wake(daemon, form).await,
        "withdraw" => session::withdraw(daemon, form).await,
        "land" => review::land(daemon, form).await,
        "prove" => review::prove(daemon, form).await,
        "undo" => review::undo(daemon, form).await,
        "redo" => review::redo(daemon, form).await,
        "lookAhead" => backlog::look_ahead(daemon, form).await,
        "start" => backlog::start(daemon, form).await,
        "pause" => backlog::pause(daemon, form).await,
        "accept" => backlog::accept(daemon, form).await,
        "retry" => backlog::retry(daemon, form).await,
        "reject" => backlog::reject(daemon, form).await,
        _ => Err(invalid("this page is older than the daemon").advise("Reload it.")),
    };
    done.unwrap_or_else(|problem| {
        let words = format!("{} {}", words::sentence(&problem.message), problem.hint.unwrap_or_default());
        Reply { has_failed: true, ..Reply::says(coderd_protocol::text::inert(words.trim_end())) }
    })
}
