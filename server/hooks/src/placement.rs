//! Whether a hook runs, and whether in the sandbox. A project's does, and so does one of the user's own that runs the
//! workspace's code, which a command could have changed. A grant of `unsandboxed(COMMAND)` lets either out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::{Hook, RuleKind, claude};
use coderd_exec::{Confinement, Egress, Entry, Launch, programs};
use coderd_library::Scripts;
use coderd_policy::{Containment, Layout, Situation};
use coderd_protocol::api::Origin;
use coderd_protocol::event::{Access, Verdict};

use coderd_tools::unblock;

use crate::input::HookInput;
use crate::runtime::{EXCHANGE, HookContext};
use coderd_access::SessionConfig;
use coderd_access::project::SCRIPTS_CHANGED;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Sandbox,
    Outside,
}

/// The error says why the hook can't be run. Blocks.
fn place_of(
    origin: Origin,
    hook: &Hook,
    config: &SessionConfig,
    cwd: &Path,
    path: Option<&str>,
) -> Result<Place, String> {
    if let Some(why) = &hook.obstacle {
        return Err(why.clone());
    }
    let root = &config.policy.layout.roots[0];
    if origin == Origin::Project && Scripts::of(&hook.command, root, root).digest(false) != hook.scripts {
        return Err(SCRIPTS_CHANGED.to_owned());
    }
    let is_only_in_workspace = |name: &String| {
        programs::find(&[name], path).is_none() && programs::find_anywhere(name, path).is_some()
    };
    let runs_workspace = || {
        [root, cwd].iter().any(|start| {
            let scripts = Scripts::with_home(&hook.command, start, root, &config.policy.layout.home);
            !scripts.is_empty() || scripts.programs.iter().any(is_only_in_workspace)
        })
    };
    let is_let_out =
        config.policy.allowed(RuleKind::Unsandboxed).any(|command| command == hook.command.trim());
    Ok(if !is_let_out && (origin == Origin::Project || runs_workspace()) {
        Place::Sandbox
    } else {
        Place::Outside
    })
}

/// Whether an event meets a hook's `if`. One that has no translation gives an error, and a guard's calls then ask.
pub(crate) fn meets_condition(
    context: &HookContext,
    hook: &Hook,
    hook_input: &HookInput,
) -> Result<bool, String> {
    let Some(condition) = &hook.condition else { return Ok(true) };
    let (Some(_), Some(tool)) = (&hook_input.call_id, hook_input.subjects.first()) else {
        return Ok(false);
    };
    let policy = &context.sandbox.config.policy;
    let input = &hook_input.fields["tool_input"];
    let path =
        input["file_path"].as_str().or(input["path"].as_str()).map(|path| Path::new(&context.cwd).join(path));
    let url = input["url"].as_str().and_then(|url| url::Url::parse(url).ok());
    let names = |rules: &[coderd_config::Rule]| {
        policy.names_call(
            rules,
            tool,
            input["command"].as_str(),
            path.as_deref(),
            url.as_ref().and_then(|it| it.host_str()),
        )
    };
    let tools = coderd_tools::claude_names();
    let is_its_tool = claude::reach_of(claude::parts_of(condition).0, Path::new("/"), &tools)
        .is_ok_and(|rules| names(&rules));
    match claude::reach_of(condition, &policy.layout.roots[0], &tools) {
        _ if !is_its_tool => Ok(false),
        Ok(rules) => Ok(names(&rules)),
        Err(_) => Err(format!("its condition {condition} has no translation")),
    }
}

/// Readies a hook's launch for where it runs.
pub(crate) async fn place(
    context: &HookContext,
    origin: Origin,
    hook: &Hook,
    launch: &mut Launch,
) -> Result<Place, String> {
    let config = context.sandbox.config.clone();
    let own = hook.clone();
    let cwd = PathBuf::from(&context.cwd);
    let path = context.env.get("PATH").cloned();
    let decide = move || {
        let place = place_of(origin, &own, &config, &cwd, path.as_deref())?;
        Ok::<_, String>((place, programs::safe_path(path.as_deref())))
    };
    let (place, safe_path) = unblock(decide).await?;
    // Behind a launcher there are other programs, and perhaps other files.
    if place == Place::Sandbox && !context.sandbox.config.has_launcher() {
        let mode = *context.mode.lock();
        let sandbox_status = context
            .sandbox
            .ensure(&context.runtime.shell, mode, &context.env)
            .await
            .map_err(|problem| problem.message)?;
        match sandbox_status.sandbox {
            Some(sandbox) if matches!(sandbox_status.containment, Containment::Enforced { .. }) => {
                let situation =
                    Situation { mode, containment: sandbox_status.containment, ..Situation::default() };
                confine(context, hook, launch, sandbox, situation).await;
                return Ok(Place::Sandbox);
            }
            // No command is held either, so the workspace's programs are no less safe than any.
            _ => return Ok(Place::Outside),
        }
    }
    launch.fixed.insert("PATH".to_owned(), Some(safe_path));
    Ok(Place::Outside)
}

async fn confine(
    context: &HookContext,
    hook: &Hook,
    launch: &mut Launch,
    mut sandbox: coderd_tools::Sandbox,
    situation: Situation,
) {
    let policy = context.sandbox.config.policy.clone();
    launch.state.env.extend(context.sandbox.config.extensions.variables.clone());
    launch.fixed = coderd_tools::withheld(&context.env, &policy, &situation);
    launch.fixed.extend(sandbox.env.clone());
    coderd_tools::configure_git(&sandbox.git, &BTreeMap::new(), &mut launch.fixed);
    let folder = context.runtime.folder.clone();
    let logins = sandbox.logins.clone();
    let lookout = sandbox.lookout.clone();
    let git_check = sandbox.git_check(&policy.layout.roots[0]);
    let command = hook.command.clone();
    let rules = policy.clone();
    let add_own = move || {
        let Layout { roots, home, .. } = &rules.layout;
        for script in Scripts::with_home(&command, &roots[0], &roots[0], home).elsewhere {
            // A script may load what is beside it, but these folders hold much else.
            let folder = script.parent().filter(|folder| !folder.ends_with(".claude") && *folder != home);
            sandbox.show(&coderd_workspace::resolve(folder.unwrap_or(&script)).unwrap_or_default(), &rules);
        }
        let mut profile = sandbox.profile;
        let own = Arc::make_mut(&mut profile);
        own.readable.extend(Entry::at(&folder));
        own.writable.extend(Entry::at(&folder.join(EXCHANGE)));
        profile
    };
    // Nobody can be asked, so it reaches only the hosts that are allowed already.
    let gate = move |host, port| {
        let ruling = policy.judge(&situation, "", &[Access::Network { host, port }], None).ruling;
        let answer = if ruling.verdict == Verdict::Allow { Ok(()) } else { Err(ruling.reason) };
        Box::pin(std::future::ready(answer)) as coderd_exec::Admission
    };
    let egress = Egress::new(uuid::Uuid::new_v4().simple().to_string(), &context.env, gate)
        .on_behalf(logins, None, None)
        .checking_git(git_check);
    let profile = unblock(add_own).await;
    launch.confinement = Some(Confinement { profile, egress, expose: None, on_intent: None, lookout });
}
