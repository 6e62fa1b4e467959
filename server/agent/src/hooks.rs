//! The user's hooks: commands that run on events, and speak Claude Code's dialect.

mod dialect;
mod input;
mod output;
mod placement;
mod process;
mod transcript;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use coderd_config::{Hook, Masker};
use coderd_exec::{Shell, ShellState};
use coderd_protocol::api::Origin;
use coderd_protocol::event::{HookEvent, Mode, ToolErrorCode, TurnWarned};
use coderd_protocol::{SessionId, SessionState, SessionSummary};
use coderd_store::Store;
use coderd_tools::{Failure, Outcome, Prepared, Servers};
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

pub(crate) use self::input::HookInput;
pub(crate) use self::output::HookOutput;
use crate::access::SessionConfig;
use crate::environment::Environment;
use crate::session::Session;
use crate::writer::Batch;
use crate::{Notice, random_id, unblock};
use coderd_engine::OpenCall;

/// A session's hooks, as its latest turn found them.
pub(crate) struct Hooks {
    all: Vec<(Origin, Hook)>,
    /// The limit of a hook that has none, and that of an event.
    limits: (Duration, Duration),
    /// For a subagent, its parent and its agent.
    delegated: Option<(SessionId, String)>,
    cwd: String,
    env: Arc<BTreeMap<String, String>>,
    config: Arc<SessionConfig>,
    masker: Masker,
    mode: Mutex<Mode>,
    runtime: Arc<HookRuntime>,
}

/// What hooks keep from a session's first turn until it has no turn, job or client left.
struct HookRuntime {
    id: SessionId,
    store: Store,
    /// Holds what hooks have left running.
    shell: Arc<Shell>,
    folder: PathBuf,
    runs: AtomicU64,
    has_begun: AtomicBool,
    /// How far the log has been written to the transcript.
    transcribed: tokio::sync::Mutex<u64>,
}

impl Session {
    /// `None` if there are none.
    pub(crate) fn hooks(
        &self,
        summary: &SessionSummary,
        config: &Arc<SessionConfig>,
        environment: &Environment,
        secrets: &[String],
    ) -> Option<Arc<Hooks>> {
        let (mut latest, timeouts) = (self.hooks.lock(), &config.settings.timeouts);
        if config.extensions.hooks.is_empty() && latest.is_none() {
            return None;
        }
        let runtime = latest.as_ref().map(|it| it.runtime.clone()).unwrap_or_else(|| {
            let (folder, (runs, has_begun, transcribed)) =
                (self.agent.setup.passing_sandbox_dir().join(random_id()), Default::default());
            let (id, store, shell) = (self.id.clone(), self.store.clone(), self.agent.own_shell().0);
            Arc::new(HookRuntime { id, store, shell, folder, runs, has_begun, transcribed })
        });
        let mut env = environment.for_commands();
        env.extend(
            ["CLAUDE_PROJECT_DIR", "CODERD_PROJECT_DIR"]
                .map(|name| (name.to_owned(), summary.workspace.clone())),
        );
        let hooks = Hooks {
            all: config.extensions.hooks.clone(),
            limits: (timeouts.hook, timeouts.hook_event),
            delegated: summary.parent_id().cloned().zip(summary.agent.clone()),
            cwd: summary.cwd.clone(),
            env: Arc::new(env),
            config: config.clone(),
            masker: Masker::new(secrets.iter().chain(&config.secrets).cloned()),
            mode: Mutex::new(summary.mode),
            runtime,
        };
        Some(latest.insert(Arc::new(hooks)).clone())
    }

    /// Runs the hooks for a turn that has begun to wait, and does not wait for them.
    pub(crate) fn announce_wait(self: &Arc<Self>, state: &SessionState) {
        let (Some(hooks), Some(notice)) = (self.hooks.lock().clone(), Notice::waiting(state)) else { return };
        let (session, hook_input) =
            (self.clone(), HookInput::notification(&notice, !state.approvals.is_empty()));
        self.agent.background_tasks.spawn(async move {
            let warnings =
                hooks.run(hook_input, &session.agent.abort).await.map(|hook_output| hook_output.warnings);
            for warning in warnings.into_iter().flatten() {
                let batch = Batch::new(Some(&notice.turn_id)).with(TurnWarned::new(warning));
                let _ = async { session.writer().await?.commit(batch).await }.await;
            }
        });
    }

    /// Runs the hooks for the session's end, and then ends whatever hooks have left running.
    pub(crate) fn leave(&self) {
        let (Some(hooks), Ok(_)) = (self.hooks.lock().take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        self.agent.background_tasks.spawn(async move {
            if hooks.runtime.has_begun.load(Ordering::Relaxed) {
                let warnings = hooks
                    .run(HookInput::end(), &CancellationToken::new())
                    .await
                    .map(|hook_output| hook_output.warnings);
                warnings
                    .into_iter()
                    .flatten()
                    .for_each(|it| tracing::warn!(session = %hooks.runtime.id, "{it}"));
            }
            // What a last hook has started in the background gets the time that a hook has.
            let _ = tokio::time::timeout(hooks.limits.0, hooks.runtime.shell.vacant()).await;
            hooks.runtime.shell.close().await;
            let folder = hooks.runtime.folder.clone();
            let _ = unblock(move || std::fs::remove_dir_all(folder)).await;
        });
    }
}

impl Hooks {
    /// Whether the session has had no turn since it last had no turn, job or client.
    pub(crate) fn is_session_new(&self) -> bool {
        !self.runtime.has_begun.load(Ordering::Relaxed)
    }

    pub(crate) fn note_session_begun(&self) {
        self.runtime.has_begun.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        *self.mode.lock() = mode;
    }

    /// With no subjects, matchers don't count. A command that is named twice runs once.
    fn matching(&self, event: HookEvent, subjects: &[String]) -> Vec<&(Origin, Hook)> {
        let mut found = Vec::<&(Origin, Hook)>::new();
        for entry @ (_, hook) in self.all.iter().filter(|(_, hook)| hook.event == event) {
            let matches = subjects.is_empty() || subjects.iter().any(|it| hook.matcher.matches(it));
            found.extend(
                (matches
                    && found
                        .iter()
                        .all(|(_, it)| (&it.command, &it.condition) != (&hook.command, &hook.condition)))
                .then_some(entry),
            );
        }
        found
    }

    pub(crate) fn wants(&self, event: HookEvent, subjects: &[String]) -> bool {
        !self.matching(event, subjects).is_empty()
    }

    fn around_call(
        &self,
        event: HookEvent,
        open: &OpenCall,
        servers: &Servers,
        shell: &ShellState,
    ) -> Option<HookInput> {
        let (name, arguments) = (open.check.is_none() && self.wants(event, &[]))
            .then(|| coderd_tools::identify(&open.call, servers))??;
        Some(HookInput::call(event, &open.call.call_id, name, arguments, shell))
            .filter(|it| self.wants(event, &it.subjects))
    }

    pub(crate) fn before_call(
        &self,
        open: &OpenCall,
        servers: &Servers,
        shell: &ShellState,
    ) -> Option<HookInput> {
        if open.awaits_hooks() { self.around_call(HookEvent::PreToolUse, open, servers, shell) } else { None }
    }

    /// Refuses a call that would do the work of a tool whose calls some hook checks, unseen by that hook.
    pub(crate) fn check_stand_in(&self, prepared: &Prepared) -> Result<(), Failure> {
        let own = self.matching(HookEvent::PreToolUse, &dialect::names(&prepared.name));
        let is_got_round = |tool: &&&str| {
            self.matching(HookEvent::PreToolUse, &dialect::names(tool)).iter().any(|it| !own.contains(it))
        };
        coderd_tools::stands_in_for(prepared).iter().find(is_got_round).map_or(Ok(()), |tool| {
            let message = format!(
                "Not run: a hook of the user's checks `{tool}` and would not see this. Do it with `{tool}`."
            );
            Err(Failure::new(ToolErrorCode::Denied, message))
        })
    }

    pub(crate) fn after_call(
        &self,
        open: &OpenCall,
        servers: &Servers,
        shell: &ShellState,
    ) -> Option<HookInput> {
        self.around_call(HookEvent::PostToolUse, open, servers, shell)
    }

    /// Runs the hooks after a call that has done its work, and adds to its result what they have for the model.
    pub(crate) async fn follow_up(
        &self,
        mut hook_input: HookInput,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Option<HookOutput> {
        matches!(outcome.error, None | Some(ToolErrorCode::CommandFailed)).then_some(())?;
        hook_input.fields["tool_response"] = dialect::response(&hook_input, outcome, &self.masker);
        let hook_output = self.run(hook_input, cancel).await?;
        let words = [&hook_output.finished.blocked, &hook_output.finished.context].into_iter().flatten();
        words.for_each(|words| outcome.remark(&format!("A hook says: {words}")));
        Some(hook_output)
    }

    /// Runs an occasion's hooks, one after another, until one blocks. `None` if that is cancelled.
    pub(crate) async fn run(
        &self,
        mut hook_input: HookInput,
        cancel: &CancellationToken,
    ) -> Option<HookOutput> {
        let (hooks, mut hook_output) =
            (self.matching(hook_input.event, &hook_input.subjects), HookOutput::new(&hook_input));
        if hooks.is_empty() {
            return Some(hook_output);
        }
        let mut common = json!({
            "session_id": self.runtime.id,
            "transcript_path": self.runtime.transcript(&self.cwd).await,
            "cwd": self.cwd,
            "permission_mode": dialect::mode(*self.mode.lock()),
            "hook_event_name": hook_input.event,
        });
        if let Some((parent, agent)) = &self.delegated {
            (common["agent_id"], common["agent_type"]) = (common["session_id"].take(), agent.as_str().into());
            (common["agent_transcript_path"], common["session_id"]) =
                (common["transcript_path"].clone(), parent.as_str().into());
        }
        for (key, value) in common.as_object().into_iter().flatten() {
            hook_input.fields.as_object_mut().map(|own| own.entry(key).or_insert_with(|| value.clone()));
        }
        let budget = hooks.iter().filter_map(|(_, hook)| hook.limit()).fold(self.limits.1, Duration::max);
        let began = Instant::now();
        for (origin, hook) in hooks {
            let limit = hook.limit().unwrap_or(self.limits.0).min(budget.saturating_sub(began.elapsed()));
            if limit.is_zero() {
                hook_output
                    .warn(hook, &format!("was not run: the event's {} s were used up", budget.as_secs_f64()));
                continue;
            }
            let ran = match self.meets_condition(hook, &hook_input) {
                Ok(true) => self.execute(*origin, hook, hook_input.fields.to_string(), limit, cancel).await?,
                Ok(false) => continue,
                Err(why) => Err(why),
            };
            match ran {
                Ok(ran) => hook_output.merge(*origin, hook, ran, &mut hook_input, &self.masker),
                Err(why) => hook_output.miss(hook, &format!("was not run, since {why}")),
            }
            if hook_output.is_final() {
                break;
            }
        }
        Some(hook_output)
    }
}
