//! `python`: an interpreter that keeps its state. It is the session's job 0, in the session's sandbox.

use std::sync::Arc;
use std::time::Duration;

use coderd_exec::{Launch, Profile, ShellState};
use coderd_protocol::event::{Access, ToolErrorCode};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

use crate::call::{ClaudeNames, Concurrency, Needs, Tool, ToolKind, Traits};
use crate::shell::{confine, declare};
use crate::traffic::NetworkAccess;
use crate::{Action, Context, Failure, Handle, Outcome, Plan, shell};

/// No call has this number.
const JOB: u64 = 0;
/// How much is kept of each end of an output.
const END_BYTES: usize = 12 << 10;
/// How long code may take to stop once it is interrupted, before the interpreter is killed.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Python {
    code: String,
    timeout: Option<f64>,
    /// Forget everything first.
    #[serde(default)]
    restart: bool,
}

/// A running interpreter.
pub(crate) struct Interpreter {
    profile: Option<Arc<Profile>>,
    gate: Arc<NetworkAccess>,
    /// Ends what the code of each call prints.
    mark: String,
    printed: Arc<Mutex<Printed>>,
    /// Whether each call's code ran without an exception.
    endings: mpsc::Receiver<bool>,
}

/// The start and the end of an output, and how much is missing between them.
#[derive(Default)]
struct Printed(Vec<u8>, usize);

impl Tool for Python {
    const NAME: &str = "python";
    const DESCRIPTION: &str = "Run Python code in an interpreter (REPL) that keeps its variables and imports from call to call. \
        The value of the last expression is shown.";
    const TRAITS: Traits = Traits {
        concurrency: Concurrency::Alone,
        runs_commands: true,
        needs: Needs::Nothing,
        kind: ToolKind::Other,
        aliases: &[],
        claude_names: ClaudeNames::NONE,
        does_work_of: &["shell"],
    };

    fn plan(call: Self, context: &Context) -> Result<Plan, Failure> {
        context.unmask(&call.code, "")?;
        let own = [".venv/bin/python", "venv/bin/python"]
            .map(|it| context.root().join(it))
            .into_iter()
            .find(|it| context.backend.exists(it));
        let program = own.map_or("python3".into(), |it| it.to_string_lossy().into_owned());
        let command = shell::quoted([&program, "-c", &call.code])?;
        let script = declare::read(&command, context.sandbox.is_some(), context).script;
        let context = context.clone();
        let mut accesses = vec![Access::Process { command, read_only: false }];
        accesses.extend(declare::unhidden(&context));
        let mut action = Action::new(call.code.clone(), accesses, async move |handle| {
            call.run(&program, handle, &context).await
        });
        action.script = Some(script);
        Ok(Plan::Act(action))
    }
}

impl Python {
    async fn run(
        self,
        program: &str,
        Handle { cancel, request_access, before_change, .. }: Handle,
        context: &Context,
    ) -> Result<Outcome, Failure> {
        let shell = &context.backend.shell;
        let mut slot = context.backend.interpreter.lock().await;
        let profile = context.sandbox.as_ref().map(|it| it.profile.clone());
        let kept = slot.take().filter(|it| !self.restart && !it.endings.is_closed());
        let (mut interpreter, mut note) = match kept {
            Some(kept) if kept.profile == profile && !shell.is_outdated(JOB).await => (kept, None),
            kept => {
                let note = if kept.is_some() {
                    "The sandbox has changed, so this is a new interpreter."
                } else {
                    "This is a new interpreter."
                };
                (
                    Interpreter::start(
                        program,
                        NetworkAccess::for_command(request_access.clone(), before_change.clone()),
                        context,
                    )
                    .await?,
                    Some(note),
                )
            }
        };
        let Interpreter { gate, mark, printed, endings, .. } = &mut interpreter;
        gate.serve_command(request_access, before_change, shell);
        shell.tell(JOB, format!("{}\n", json!([mark, self.code]))).await;
        let limit = Duration::from_secs_f64(shell::seconds(self.timeout, context));
        let (mut outcome, is_alive) = match gate.within(limit, &cancel, endings.recv()).await {
            Ok(ending) => (
                Outcome {
                    error: (ending != Some(true)).then_some(ToolErrorCode::CommandFailed),
                    ..Outcome::default()
                },
                ending.is_some(),
            ),
            Err(failure) => {
                shell.tell(JOB, "\n".to_owned()).await;
                (failure.into(), matches!(tokio::time::timeout(GRACE, endings.recv()).await, Ok(Some(_))))
            }
        };
        let why = std::mem::replace(&mut outcome.output, std::mem::take(&mut *printed.lock()).render());
        let refusals = context.sandbox.iter().flat_map(|it| {
            confine::remarks(it, gate.take_refusals(), &outcome.output, outcome.error.is_some())
        });
        let mut remarks: Vec<_> = refusals.collect();
        if !why.is_empty() {
            remarks.push(why);
        }
        outcome.job = Some(JOB);
        if is_alive {
            *slot = Some(interpreter);
        } else {
            shell.kill(JOB).await;
            note = Some("The interpreter has ended, and its variables are gone.");
        }
        for remark in remarks.iter().map(String::as_str).chain(note) {
            outcome.remark(remark);
        }
        Ok(outcome)
    }
}

impl Interpreter {
    async fn start(program: &str, gate: Arc<NetworkAccess>, context: &Context) -> Result<Self, Failure> {
        let shell = &context.backend.shell;
        let sandbox = context.sandbox.as_ref();
        shell.kill(JOB).await;
        let _ = tokio::time::timeout(GRACE, shell.gone(JOB)).await;
        let command = format!(r#"exec {} -u -c "$CODERD_PYTHON" <&98"#, shell::quoted([program])?);
        let mut launch = Launch::plain(command, ShellState::clone(&context.shell));
        launch.id = JOB;
        launch.confinement = sandbox.map(|it| it.confinement(&gate, None, context));
        launch.fixed = context.withheld_variables(&[]);
        launch.fixed.extend(sandbox.iter().flat_map(|it| it.env.clone()));
        confine::configure_git(sandbox.map_or(&[], |it| &it.git), &launch.state.env, &mut launch.fixed);
        launch.fixed.insert("CODERD_PYTHON".to_owned(), Some(include_str!("python/driver.py").to_owned()));
        let output = shell.converse(launch).await;
        let mut output = output.map_err(|error| {
            Failure::new(ToolErrorCode::Io, format!("Python could not be started: {error}."))
        })?;
        let mark = uuid::Uuid::new_v4().simple().to_string();
        let printed = Arc::<Mutex<Printed>>::default();
        let (ended, endings) = mpsc::channel(1);
        let marks =
            [true, false].map(|is_ok| (is_ok, format!("{mark}{}\n", if is_ok { "ok" } else { "error" })));
        let buffer = printed.clone();
        tokio::spawn(async move {
            while let Some(bytes) = output.recv().await {
                let Printed(kept, cut) = &mut *buffer.lock();
                kept.extend(bytes);
                for (is_ok, mark) in &marks {
                    if let Some(at) = memchr::memmem::find(kept, mark.as_bytes()) {
                        kept.drain(at..at + mark.len());
                        let _ = ended.try_send(*is_ok);
                    }
                }
                *cut += kept
                    .drain(
                        END_BYTES.min(kept.len())
                            ..kept.len().saturating_sub(END_BYTES).max(END_BYTES).min(kept.len()),
                    )
                    .len();
            }
        });
        Ok(Self { profile: sandbox.map(|it| it.profile.clone()), gate, mark, printed, endings })
    }
}

impl Printed {
    fn render(self) -> String {
        let text = coderd_exec::screen::plain;
        match self {
            Self(kept, _) if kept.is_empty() => "(no output)".to_owned(),
            Self(kept, 0) => text(&kept),
            Self(kept, cut) => {
                format!("{}\n[{cut} bytes cut.]\n{}", text(&kept[..END_BYTES]), text(&kept[END_BYTES..]))
            }
        }
    }
}
