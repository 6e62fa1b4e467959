//! `shell`: one bash command.

pub(crate) mod check;
pub(crate) mod confine;
pub(crate) mod declare;
mod gh;
mod git;
mod hidden;
mod init;
pub(crate) mod output;
mod outside;
mod running;

pub(crate) mod variables;

use std::collections::BTreeMap;
use std::time::Duration;

use coderd_exec::{MAX_COMMAND_BYTES, ShellState, move_paths, programs};
use coderd_policy::Script;
use coderd_protocol::event::{Access, Check, Chooser, Source, ToolErrorCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use self::declare::{Declaration, declare};
use crate::call::{Arguments, ClaudeNames, Concurrency, Needs, Tool, ToolKind, Traits};

use crate::{Action, Context, Failure, Outcome, Plan, Sandbox, jobs};

const MAX_TIMEOUT_SECS: f64 = 3600.0;
/// How long a killed command may take to die before its supervisor is dismissed instead.
const KILL_WAIT: Duration = Duration::from_secs(10);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shell {
    command: String,
    workdir: Option<String>,
    /// Seconds.
    timeout: Option<f64>,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    tty: bool,
    /// Only after the sandbox blocked it. Asks the user.
    #[serde(default)]
    unsandboxed: bool,
    /// A server's port, to show the user.
    expose: Option<u16>,
    /// Secret variables to ask for.
    #[serde(default)]
    env: Vec<String>,
    /// Hidden paths to ask for.
    #[serde(default)]
    read: Vec<String>,
    /// After this long it goes on as a job.
    #[schemars(skip)]
    yield_time_ms: Option<u64>,
    /// Whether the folder and variables that it ends with are dropped, as when another tool runs it.
    #[serde(skip)]
    forgets_state: bool,
}

impl Tool for Shell {
    const NAME: &str = "shell";
    const DESCRIPTION: &str = "Run a bash command. The working directory and exported variables carry over. Set `background` for \
        servers and watchers, and `tty` to type at a REPL, debugger or prompt.";
    const TRAITS: Traits = Traits {
        concurrency: Concurrency::Alone,
        runs_commands: true,
        needs: Needs::Nothing,
        kind: ToolKind::Other,
        aliases: &[
            "bash",
            "sh",
            "run_command",
            "run_shell_command",
            "execute_command",
            "terminal",
            "exec_command",
            "shell_command",
            "local_shell",
        ],
        claude_names: ClaudeNames::only("Bash"),
        does_work_of: &[],
    };

    fn understand(name: &str, arguments: &mut Arguments) {
        if let Some(Value::Array(words)) = arguments.get("command")
            && let Some(words) = words.iter().map(Value::as_str).collect::<Option<Vec<_>>>()
        {
            let command = match words[..] {
                [shell, "-c" | "-lc", script]
                    if ["bash", "sh", "zsh"].contains(&shell.rsplit('/').next().unwrap_or_default()) =>
                {
                    script.to_owned()
                }
                _ => quoted(words).unwrap_or_default(),
            };
            arguments.insert("command".to_owned(), command.into());
        }
        // Claude Code's `timeout` is in milliseconds. That is meant if the call has its name for the tool, or is too long for ours.
        let is_claudes = |it: &f64| {
            (name.eq_ignore_ascii_case("bash") && *it >= 1000.0)
                || (*it > MAX_TIMEOUT_SECS && it % 1000.0 == 0.0 && *it >= 10_000.0)
        };
        let as_claudes = arguments.get("timeout").and_then(Value::as_f64).filter(is_claudes);
        if let Some(milliseconds) = arguments.remove("timeout_ms").and_then(|it| it.as_f64()).or(as_claudes) {
            arguments.insert("timeout".to_owned(), (milliseconds / 1000.0).into());
        }
        if arguments.remove("sandbox_permissions").is_some_and(|it| it == "require_escalated") {
            arguments.insert("unsandboxed".to_owned(), true.into());
        }
        for name in ["login", "shell", "max_output_tokens"] {
            arguments.remove(name);
        }
    }

    fn plan(call: Self, context: &Context) -> Result<Plan, Failure> {
        let home_folder = context.shell.cwd.clone();
        let has_own_folder = call.workdir.as_ref().is_some_and(|it| !it.is_empty());
        let context = &context.in_folder(call.workdir.as_deref())?;
        if call.command.trim().is_empty() || call.command.contains('\0') {
            return Err(Failure::invalid("The command is empty, or has a NUL character in it."));
        } else if call.command.len() > MAX_COMMAND_BYTES {
            return Err(Failure::invalid(
                "The command is over 120 KiB. Put it in a file with write, and run that.",
            ));
        }
        let backend = context.backend.clone();
        let most = usize::from(context.settings.limits.background_jobs);
        if (call.background || call.tty) && !context.is_users_own && !jobs::has_room(context) {
            return Err(Failure::invalid(format!(
                "Not run: the limit on background jobs is {most}. Kill one with the jobs tool, or run this in the foreground."
            )));
        }
        let mut state = ShellState::clone(&context.shell);
        let has_own_tmp = context.sandbox.as_ref().is_some_and(|it| it.profile.backend.has_own_network());
        if !backend.is_dir(&if has_own_tmp { context.outside_view(&state.cwd) } else { state.cwd.clone() }) {
            // A command meant for one folder must not run in another.
            let gone = std::mem::replace(&mut state.cwd, backend.start_dir.clone());
            let message = format!(
                "Not run: {} no longer exists. You are now in {}.",
                gone.display(),
                state.cwd.display()
            );
            let outcome =
                Outcome { shell: Some(state), ..Failure::new(ToolErrorCode::NotFound, message).into() };
            return Ok(Plan::Act(Action::report(call.command, outcome)));
        }
        let title = call.command.clone();
        let is_background = call.background || call.tty;
        let (job, script, accesses) = Job::new(call, context)?;
        if script.programs().any(|program| program == "apply_patch") {
            return Err(Failure::invalid(
                "Not run: apply_patch must be the whole command. Send anything else as another call in the same reply.",
            ));
        }
        let is_outside = accesses.iter().any(|access| matches!(access, Access::Unsandboxed { .. }));
        let source = accesses
            .iter()
            .any(|access| matches!(access, Access::Network { .. } | Access::GitHubRead))
            .then_some(Source::Web);
        let mut action = Action::new(title, accesses, move |handle| async move {
            let outcome = job.run(handle).await?;
            // A folder that the call names is for this command alone.
            let state = outcome
                .shell
                .filter(|_| !is_outside)
                .map(|state| if has_own_folder { ShellState { cwd: home_folder, ..state } } else { state });
            Ok(Outcome { source, shell: state, ..outcome })
        });
        if !is_background {
            action.tests = tests_in(&script, context);
        }
        action.is_check = !action.tests.is_empty();
        action.script = Some(script);
        Ok(Plan::Act(action))
    }
}

/// The parts of a command that run the workspace's tests.
fn tests_in(script: &Script, context: &Context) -> Vec<Check> {
    let mut tests = Vec::new();
    for (words, cwd) in script.commands.iter().filter(|(words, _)| coderd_proof::is_test_command(words)) {
        let cwd = context.outside_view(cwd);
        if context.policy.layout.roots.iter().any(|root| cwd.starts_with(root))
            && let Ok(command) = quoted(words.iter().map(String::as_str))
        {
            tests.push(Check::new(command).cwd(cwd.to_string_lossy().into_owned()).chosen_by(Chooser::Model));
        }
    }
    tests
}

/// How long a command may take, given what its call says.
pub(crate) fn seconds(timeout: Option<f64>, context: &Context) -> f64 {
    timeout
        .filter(|seconds| *seconds > 0.0)
        .unwrap_or(context.settings.timeouts.shell.into())
        .min(MAX_TIMEOUT_SECS)
}

/// Words as a command in which each stays one word.
pub(crate) fn quoted<'w>(words: impl IntoIterator<Item = &'w str>) -> Result<String, Failure> {
    shlex::try_join(words).map_err(|_| Failure::invalid("An argument has a NUL character in it."))
}

/// Plans a command that another tool has built. It is judged and run like any other, but leaves the shell's folder and
/// variables unchanged.
pub(crate) fn on_behalf(
    command: String,
    timeout: Option<f64>,
    unsandboxed: bool,
    context: &Context,
) -> Result<Action, Failure> {
    let call = Shell { command, timeout, unsandboxed, forgets_state: true, ..Shell::default() };
    match Shell::plan(call, context)? {
        Plan::Act(action) => Ok(action),
        _ => Err(Failure::cancelled()),
    }
}

/// A command that has been planned.
struct Job {
    call: Shell,
    preamble: String,
    accesses: Vec<Access>,
    state: ShellState,
    fixed: BTreeMap<String, Option<String>>,
    sandbox: Option<Sandbox>,
    unseen_changes: Option<String>,
    context: Context,
}

impl Job {
    /// Gives with it its script, and all that it must be allowed. Blocks.
    fn new(mut call: Shell, context: &Context) -> Result<(Self, Script, Vec<Access>), Failure> {
        context.unmask(&call.command, "")?;
        let mut declared = declare(&call.command, call.unsandboxed, context);
        // Only bubblewrap shows a worktree at its project's path. Anywhere else, that path would lead to the project itself.
        let is_relocated = context.sandbox.as_ref().is_some_and(|it| it.profile.relocation.is_some());
        if let Some(project) = &context.policy.layout.project
            && (declared.is_outside || !is_relocated)
        {
            call.command = move_paths(&call.command, project, context.root());
            declared = declare(&call.command, call.unsandboxed, context);
        }
        let Declaration { mut script, mut accesses, is_outside, has_safe_path } = declared;
        if call.tty {
            script.note_terminal(call.command.trim());
        }
        let mut state = ShellState::clone(&context.shell);
        let secrets = call.env.iter().filter(|name| context.has_secret(name));
        let mut asked: Vec<_> = secrets.map(|name| Access::Secret { name: name.clone() }).collect();
        for path in &call.read {
            asked.push(declare::reading(path, context)?);
        }
        asked.retain(|access| !accesses.contains(access));
        accesses.extend(asked);
        let mut sandbox = if is_outside { None } else { confine::for_command(&accesses, context) };
        let mut unseen_changes = None;
        if let Some(sandbox) = &mut sandbox {
            unseen_changes = git::prepare(&call.command, &script, sandbox, context)?;
        }
        let expose = call
            .expose
            .filter(|port| *port > 0 && sandbox.as_ref().is_some_and(|it| it.profile.backend.has_proxy()));
        accesses.extend(expose.map(|port| Access::Expose { port }));
        let mut fixed = if is_outside { BTreeMap::new() } else { context.withheld_variables(&accesses) };
        if let Some(sandbox) = &sandbox {
            for (_, value) in fixed.iter_mut().filter(|(name, _)| sandbox.referenced.contains(name)) {
                value.get_or_insert_default();
            }
            fixed.extend(sandbox.env.clone());
        }
        let mut git = sandbox.as_ref().map(|it| it.git.clone()).unwrap_or_default();
        if script.is_read_only() {
            // Otherwise a folder of plain files could pass for a repository, whose settings run programs.
            git.push(("safe.bareRepository".to_owned(), "explicit".to_owned()));
            fixed.insert("GIT_OPTIONAL_LOCKS".to_owned(), Some("0".to_owned()));
        }
        if is_outside {
            // What earlier commands exported would run code that the person who approved this never saw.
            state = ShellState { cwd: context.outside_view(&state.cwd), env: (*context.client_env).clone() };
        }
        if has_safe_path {
            fixed.insert(
                "PATH".to_owned(),
                Some(programs::safe_path(state.env.get("PATH").map(String::as_str))),
            );
        }
        // The user's file may source one of the project's, which nobody has approved to leave the sandbox.
        let mut preamble = if is_outside { String::new() } else { init::preamble(context)? };
        if accesses.contains(&Access::GitHubRead) {
            preamble += &gh::preamble();
            fixed.entry("PATH".to_owned()).or_insert_with(|| state.env.get("PATH").cloned());
        }
        confine::configure_git(&git, &state.env, &mut fixed);
        let job = Self {
            preamble,
            accesses: accesses.clone(),
            call: Shell { expose, ..call },
            state,
            fixed,
            sandbox,
            unseen_changes,
            context: context.clone(),
        };
        Ok((job, script, accesses))
    }
}
