//! `lsp`: what a name means, from a language server.
//!
//! A rename's files are known only once the server has answered. So its call first only asks, and stays open; it is
//! then planned again, with those files as its accesses.

mod rename;

use std::path::PathBuf;
use std::sync::Arc;

use coderd_code::lsp::{Document, Key, Place, Query, Server, Spec};
use coderd_code::{Language, Syntax, is_identifier, whole_words};
use coderd_exec::{ShellState, programs};
use coderd_protocol::event::{Access, ToolErrorCode};
use coderd_protocol::text;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

pub(crate) use self::rename::Proposal;
use crate::call::{ClaudeNames, Concurrency, Needs, Tool, ToolKind, Traits, needed};
use crate::context::Target;
use crate::shell::declare;
use crate::sources::language_of;
use crate::{Action, Context, Failure, Outcome, Plan, shell, unblock};

/// How many of the files that have the name are shown to the server. It finds the rest on the disk.
const MAX_SHOWN: usize = 300;
const MAX_PLACES: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lsp {
    action: Verb,
    path: String,
    name: String,
    /// Which use of it, if they differ.
    line: Option<usize>,
    new_name: Option<String>,
    #[serde(default)]
    dry_run: bool,
    /// Rename without a server.
    #[serde(default)]
    syntax_only: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Definition,
    References,
    Rename,
}

/// A name in a file.
struct Subject {
    target: Target,
    language: &'static Language,
    name: String,
    line: Option<usize>,
    context: Context,
}

impl Tool for Lsp {
    const NAME: &str = "lsp";
    const DESCRIPTION: &str = "Ask a language server for the definition of a name in a file, or all its references (callers, usages), \
        or rename it everywhere, all or nothing. Once it runs, edits report the errors that they cause.";
    const TRAITS: Traits = Traits {
        concurrency: Concurrency::Alone,
        runs_commands: true,
        needs: Needs::LocalPrograms,
        kind: ToolKind::Other,
        aliases: &[],
        claude_names: ClaudeNames::NONE,
        does_work_of: &["edit"],
    };

    fn plan(call: Self, context: &Context) -> Result<Plan, Failure> {
        let name = call.name.rsplit(['.', ':']).next().unwrap_or_default().to_owned();
        let new_name =
            (call.action == Verb::Rename).then(|| needed("new_name", call.new_name)).transpose()?;
        if ![&name].into_iter().chain(&new_name).all(|it| is_identifier(it))
            || new_name.as_ref() == Some(&name)
        {
            return Err(Failure::invalid("`name` and `new_name` must be identifiers, and differ."));
        }
        let title = match &new_name {
            Some(new_name) => format!("rename {name} to {new_name}"),
            None => format!(
                "{} of {name}",
                if call.action == Verb::Definition { "definition" } else { "references" }
            ),
        };
        if let Some((_, proposal)) =
            context.backend.rename.lock().as_ref().filter(|(id, _)| *id == context.call)
        {
            return Ok(Plan::Act(proposal.action(title, context)));
        }
        let target = context.locate(&call.path)?;
        let language = language_of(&target)?;
        let mut accesses =
            [target.read_access(), context.target(context.root().to_owned()).read_access()].concat();
        let renames_by_syntax = call.syntax_only && new_name.is_some();
        let command = if renames_by_syntax { None } else { command(language, context) };
        if command.is_none() && new_name.is_none() {
            let usual: Vec<_> = language.servers().iter().map(|words| words[0]).collect();
            return Err(Failure::new(
                ToolErrorCode::NotFound,
                format!(
                    "No language server for {} is on the PATH ({}) or in lsp.servers. Use symbols or grep.",
                    target.shown,
                    usual.join(", ")
                ),
            ));
        }
        let is_running = context.toolbox.languages.running(&key(language, context)).is_some();
        let mut script = None;
        if !is_running && let Some(command) = &command {
            accesses.push(Access::Process { command: command.clone(), read_only: true });
            script = Some(declare::read(command, context.sandbox.is_some(), context).script);
        }
        let subject = Arc::new(Subject {
            target,
            language,
            name,
            line: call.line.filter(|it| *it > 0),
            context: context.clone(),
        });
        let mut action = Action::new(title, accesses, async move |handle| {
            let context = &subject.context;
            let limit = subject.context.settings.timeouts.lsp;
            let work = async {
                let server = command.map(|command| start(command, subject.language, context));
                match (new_name, server) {
                    (Some(new_name), server) => {
                        subject.rename(server, new_name, call.dry_run, &handle.cancel).await
                    }
                    (None, Some(server)) => subject.find(&server, call.action, &handle.cancel).await,
                    (None, None) => Err(Failure::cancelled()),
                }
            };
            let late = || {
                format!(
                    "The language server did not answer in {} s. It may still be loading: try again.",
                    limit.as_secs_f64()
                )
            };
            let done = handle.cancel.run_until_cancelled(tokio::time::timeout(limit, work)).await;
            done.ok_or_else(Failure::cancelled)?.map_err(|_| Failure::new(ToolErrorCode::Timeout, late()))?
        });
        action.script = script;
        Ok(Plan::Act(action))
    }
}

pub(crate) fn key(language: &Language, context: &Context) -> Key {
    let denials: Vec<_> = context.policy.layers.iter().flat_map(|layer| &layer.deny).collect();
    let limits = format!("{denials:?} {:?} {}", context.policy.allow_read, context.settings.sandbox.kind);
    Key { root: context.root().to_owned(), family: language.family, limits }
}

/// Blocks.
fn command(language: &Language, context: &Context) -> Option<String> {
    if let Some(command) = context.settings.lsp.servers.get(&language.family) {
        return if command.trim().is_empty() { None } else { Some(command.clone()) };
    }
    let path = context.client_env.get("PATH").map(String::as_str);
    let words = language.servers().iter().find(|words| programs::find_anywhere(words[0], path).is_some())?;
    shell::quoted(words.iter().copied()).ok()
}

fn start(command: String, language: &Language, context: &Context) -> Arc<Server> {
    let mut env = (*context.client_env).clone();
    let is_withheld =
        |name: &String| context.sandbox.as_ref().is_some_and(|it| it.env.get(name) == Some(&None));
    // Other sessions will use it too.
    env.retain(|name, value| !coderd_config::is_secret(name, value) && !is_withheld(name));
    env.retain(|name, _| !context.policy.layout.provider_variables.contains(name));
    let state = ShellState { cwd: context.root().to_owned(), env };
    let profile = context.sandbox.as_ref().map(|it| it.profile.clone());
    context.toolbox.languages.get(Spec {
        key: key(language, context),
        command,
        state,
        profile,
        lookout: context.sandbox.as_ref().and_then(|it| it.lookout.clone()),
        idle: context.settings.lsp.idle_timeout,
    })
}

/// Some files as they are now.
pub(crate) async fn load(paths: Vec<PathBuf>, context: &Context) -> Vec<Document> {
    let context = context.clone();
    let load = move |path: PathBuf| Document {
        text: if context.policy.hides(&path, false) { None } else { context.source(&path) },
        path,
    };
    unblock(move || paths.into_iter().map(load).collect()).await
}

fn failed(server: &Server, why: &str) -> Failure {
    let advice = "Try again, or go on without it: symbols, grep, or a rename with syntax_only.";
    Failure::server(format!(
        "The language server `{}` failed: {}. {advice}",
        server.name(),
        why.trim_end_matches('.')
    ))
}

impl Subject {
    /// The files of its language that have the name, its own last, and where the name is in that. Blocks.
    fn gather(&self, cancel: &CancellationToken) -> Result<(Vec<Document>, usize), Failure> {
        let Self { target, language, name, line, context } = self;
        context.backend.stat(&target.path).map_err(|error| target.failure(&error))?;
        let text = context.text(&target.path).unwrap_or_default();
        let syntax = Syntax::parse(language, &text);
        let defined = syntax.iter().flat_map(Syntax::symbols).filter(|it| it.name == *name).map(|it| it.at);
        let used = syntax.iter().flat_map(Syntax::identifiers).filter(|it| it.0 == name).map(|it| it.1);
        let is_there =
            |at: &usize| line.is_none_or(|line| text.split_at(*at).0.matches('\n').count() + 1 == line);
        let at = defined.chain(used).chain(whole_words(&text, name)).find(is_there).ok_or_else(|| {
            let place = line.map(|line| format!(" on line {line}")).unwrap_or_default();
            Failure::new(ToolErrorCode::NoMatch, format!("`{name}` is not in {}{place}.", target.shown))
        })?;
        let mut documents = context.each_source(
            &context.target(context.root().to_owned()),
            Some(name),
            cancel,
            |path, other, text| {
                (other.family == language.family && path != target.path)
                    .then(|| Document { path: path.to_owned(), text: Some(text) })
            },
        )?;
        documents.push(Document { path: target.path.clone(), text: Some(text.clone()) });
        Ok((documents, at))
    }

    /// Waits for exclusive use of the server, and sends it the relevant files. Also returns where the name is.
    async fn brief<'s>(
        self: &Arc<Self>,
        server: &'s Server,
        cancel: &CancellationToken,
    ) -> Result<(coderd_code::lsp::Session<'s>, usize), Failure> {
        let this = self.clone();
        let cancel = cancel.clone();
        let (documents, at) = unblock(move || this.gather(&cancel)).await?;
        let mut session = server.session().await.map_err(|why| failed(server, &why))?;
        let earlier = load(session.shown(), &self.context).await;
        if session.show(&earlier) | session.show(&documents[documents.len().saturating_sub(MAX_SHOWN)..]) {
            session.settle().await.map_err(|why| failed(server, &why))?;
        }
        Ok((session, at))
    }

    async fn find(
        self: &Arc<Self>,
        server: &Server,
        verb: Verb,
        cancel: &CancellationToken,
    ) -> Result<Outcome, Failure> {
        let (session, at) = self.brief(server, cancel).await?;
        let query = if verb == Verb::Definition { Query::Definition } else { Query::References };
        let places = session.find(query, &self.target.path, at).await.map_err(|why| failed(server, &why))?;
        let context = self.context.clone();
        let line = move |Place { path, line }: &Place| {
            let is_open = path.starts_with(context.root())
                && !context.policy.hides(path, false)
                && !context.policy.asks_to_read(path);
            let text = is_open.then(|| context.source(path)).flatten().unwrap_or_default();
            format!(
                "{}:{}: {}\n",
                context.show(path),
                line + 1,
                text::one_line(&context.masker.mask(text.lines().nth(*line).unwrap_or_default()), 200)
            )
        };
        let count = places.len();
        let output: String = unblock(move || places.iter().take(MAX_PLACES).map(line).collect()).await;
        Ok(Outcome::text(match count {
            0 => format!("{} found none.", server.name()),
            count if count > MAX_PLACES => format!("{output}[Cut: {count} in all.]"),
            _ => output,
        }))
    }
}
