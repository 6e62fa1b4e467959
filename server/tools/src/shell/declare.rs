//! What a command declares, and whether it runs inside the sandbox.

use std::path::Path;

use coderd_policy::{Containment, Effect, Script};
use coderd_protocol::event::{Access, Verdict};

use crate::Context;

pub(crate) struct Declaration {
    pub(crate) script: Script,
    pub(crate) accesses: Vec<Access>,
    pub(crate) is_outside: bool,
}

/// Blocks.
pub(crate) fn declare(command: &str, wants_out: bool, context: &Context) -> Declaration {
    let has_sandbox = matches!(context.situation.containment, Containment::Enforced { .. });
    let inside = read(command, has_sandbox, context);
    let signs =
        || context.backend.git_signs_commits(&context.outside_view(&context.shell.cwd), &context.client_env);
    // This machine has other files, so there is nowhere to be let out to.
    if !has_sandbox
        || context.backend.remote().is_some()
        || !(wants_out || inside.script.only_needs_credentials(signs))
    {
        return inside;
    }
    let mut outside = Declaration { is_outside: true, ..read(command, false, context) };
    let cwd = context.outside_view(&context.shell.cwd).to_string_lossy().into_owned();
    outside.accesses.push(Access::Unsandboxed { command: command.to_owned(), cwd });
    // With nobody to ask, a push still has its chance inside, without credentials.
    let is_allowed = || {
        context
            .policy
            .judge(&context.situation, "shell", &outside.accesses, Some(&outside.script))
            .ruling
            .verdict
            == Verdict::Allow
    };
    if wants_out || context.can_ask || is_allowed() { outside } else { inside }
}

pub(crate) fn read(command: &str, is_sandboxed: bool, context: &Context) -> Declaration {
    let has_own_tmp =
        is_sandboxed && context.sandbox.as_ref().is_some_and(|it| it.profile.backend.has_own_network());
    let view = |path: &Path| if has_own_tmp { context.outside_view(path) } else { path.to_owned() };
    let mut script = Script::parse(command, &context.shell.cwd, context.home());
    // Bash takes `..` off the name of a linked folder, where the system takes it off the real one.
    let is_doubtful = |effect: &Effect| matches!(effect, Effect::Enter(folder) if !context.backend.is_real_dir(&view(folder)));
    if script.effects.iter().any(is_doubtful) || context.shell.env.contains_key("CDPATH") {
        script.doubt();
    }
    let locate = |effect: &Effect, path: &Path| {
        let path = view(path);
        match effect {
            Effect::Delete(_) => context
                .backend
                .link_at(&path)
                .or_else(|| context.backend.resolve(&path).ok())
                .map(|it| it.to_string_lossy().into_owned()),
            Effect::Write(_) => context.locate_absolute(&path).ok().map(|target| target.key()),
            // A word that names no file is most likely a pattern, or a revision.
            _ => context
                .locate_absolute(&path)
                .ok()
                .filter(|_| context.backend.exists(&path))
                .map(|target| target.strictest_key()),
        }
    };
    let is_secret =
        |name: &str| context.shell.env.get(name).is_some_and(|value| coderd_config::is_secret(name, value));
    Declaration { accesses: script.accesses(command, locate, is_secret), script, is_outside: false }
}
