//! Rules, grants and the sandbox's report.

use coderd_config::{Rule, RuleKind};
use coderd_protocol::api::*;
use coderd_protocol::event::{Access, Decider, GrantRevoked, ToolCall, Verdict};
use coderd_protocol::{Problem, ProblemKind};
use coderd_store::Consent;
use coderd_tools::{Context, Outcome, Plan, Servers};

use super::preview::SessionPreview;
use super::preview::preview;
use super::routes::Api;
use super::routes::Call;
use super::routes::Routes;
use coderd_agent::batch::Batch;
use coderd_agent::knowledge;
use coderd_agent::validation::invalid;
use coderd_agent::validation::locate;
use coderd_engine::SessionFold;
use coderd_tools::unblock;
use std::sync::Arc;

const MAX_GRANTS: usize = 1000;

pub(super) fn register(routes: &mut Routes) {
    routes.add(sandbox_status);
    routes.add(permissions);
    routes.add(explain);
    routes.add(grant);
    routes.add(revoke);
}

/// `sandbox/status`
async fn sandbox_status(api: Call, request: GetSandbox) -> Result<SandboxReport, Problem> {
    let SessionPreview { config, sandbox, situation, env, scratch, .. } =
        preview(&api, request.setting).await?;
    let sandbox_status = sandbox.ensure(&scratch.backend.shell, situation.mode, &env).await?;
    let report = coderd_access::report(&config, &sandbox_status, situation.mode, &env);
    let bash = unblock(move || coderd_exec::find_bash(env.get("PATH").map(String::as_str))).await;
    Ok(report.shell(bash.map(|it| it.display().to_string())))
}

/// `permission/list`
async fn permissions(api: Call, request: ListPermissions) -> Result<Permissions, Problem> {
    let SessionPreview { config, situation, .. } = preview(&api, request.setting).await?;
    let policy = &config.policy;
    let mut rules = Vec::new();
    let mut list = |verdict, origin, all: &[Rule]| {
        rules.extend(all.iter().map(|rule| PermissionRule::new(verdict, rule.to_string(), origin)))
    };
    for layer in &policy.layers {
        let origin = match layer.by {
            Decider::UserRule => RuleOrigin::User,
            Decider::Agent => RuleOrigin::Agent,
            _ => RuleOrigin::Project,
        };
        list(Verdict::Deny, origin, &layer.deny);
        if !layer.network {
            list(Verdict::Deny, origin, Rule::new(RuleKind::Host, "*").ok().as_slice());
        }
        list(Verdict::Ask, origin, &layer.ask);
    }
    for all in [&policy.allow, &policy.allow_read, &policy.allow_write].iter() {
        list(Verdict::Allow, RuleOrigin::User, all);
    }
    list(Verdict::Allow, RuleOrigin::Always, &policy.grants);
    list(Verdict::Allow, RuleOrigin::Session, &situation.grants);
    Ok(Permissions::new(situation.mode, policy.set(), rules))
}

/// `permission/explain`
async fn explain(api: Call, request: ExplainPermission) -> Result<Explanation, Problem> {
    let SessionPreview { config, sandbox, mut situation, shell, env, scratch, session, client, .. } =
        preview(&api, request.setting).await?;
    let sandbox_status = sandbox.ensure(&scratch.backend.shell, situation.mode, &env).await?;
    situation.containment = sandbox_status.containment;
    let context = Context {
        session: session.into(),
        call: Default::default(),
        toolbox: api.services.tools.toolbox.clone(),
        session_knowledge: knowledge::session_knowledge(
            &api.services,
            &config,
            &client,
            None,
            Arc::default(),
        ),
        backend: scratch.backend.clone(),
        shell: Arc::new(shell),
        client_env: env,
        seen: Arc::default(),
        just_read: Vec::new(),
        reply: 0,
        pins: Vec::new(),
        settings: config.settings.clone(),
        library: config.library.clone(),
        agents: config.subagent_list(),
        servers: Servers::default(),
        policy: config.policy.clone(),
        situation: Arc::new(situation),
        sandbox: sandbox_status.sandbox,
        masker: Arc::default(),
        current_secrets: Arc::new(Vec::new),
        is_users_own: false,
        can_ask: true,

        began: std::time::SystemTime::now(),
    };
    unblock(move || explain_call(&request.call, &context)).await
}

/// `permission/grant`
async fn grant(api: Call, request: GrantPermission) -> Result<Done, Problem> {
    let rule: Rule = request.subject.parse().map_err(invalid)?;
    if rule.kind == RuleKind::Matching {
        return Err(invalid(format!("`{rule}` can only deny or ask: grant a command(…) instead")));
    }
    keep_grants(&api, &locate(&request.cwd).await?.1, vec![rule.to_string()]).await.map(|()| Done::new())
}

pub(super) async fn keep_grants(api: &Api, workspace: &str, subjects: Vec<String>) -> Result<(), Problem> {
    if api.services.setup.store.consents().list(workspace, Consent::Grant).await?.len() + subjects.len()
        > MAX_GRANTS
    {
        let problem =
            ProblemKind::TooLarge.because(format!("a workspace can have at most {MAX_GRANTS} grants"));
        return Err(problem.advise("Take some back with `coder permissions revoke`."));
    }
    api.services.configs.change_consents(workspace, Consent::Grant, Vec::new(), subjects).await
}

/// `permission/revoke`
async fn revoke(api: Call, request: RevokePermission) -> Result<Done, Problem> {
    let rule = request.subject.parse::<Rule>().map_err(invalid)?;
    let workspace = locate(&request.cwd).await?.1;
    let mut was_granted = api
        .services
        .setup
        .store
        .consents()
        .list(&workspace, Consent::Grant)
        .await?
        .contains(&rule.to_string());
    api.services
        .configs
        .change_consents(&workspace, Consent::Grant, vec![rule.to_string()], Vec::new())
        .await?;
    if let Some(id) = &request.session_id {
        let revoke = |fold: &SessionFold, batch: &mut Batch| {
            if fold.grants.contains(&rule) {
                batch.push(GrantRevoked::new(rule.to_string()));
                batch.answer(None);
            }
            Ok(!batch.is_empty())
        };
        was_granted |= api.sessions.load(id).await?.commit(revoke).await?;
    }
    let missing = ProblemKind::NotFound.because(format!("{rule} was not granted here"));
    if was_granted {
        Ok(Done::new())
    } else {
        Err(missing
            .advise("`coder permissions list` shows the grants. A rule is changed in its settings file."))
    }
}

fn explain_call(call: &str, context: &Context) -> Result<Explanation, Problem> {
    let refused = |failure| invalid(Outcome::from(failure).output);
    let judge = |tool, accesses: Vec<Access>| {
        (context.policy.judge(&context.situation, tool, &accesses, None), accesses)
    };
    let (judgement, accesses) = match call.parse::<Rule>().map(|rule| (rule.kind, rule.pattern)) {
        Ok((RuleKind::Read, path)) => judge("read", context.accesses_of(&path, false).map_err(refused)?),
        Ok((RuleKind::Write, path)) => judge("write", context.accesses_of(&path, true).map_err(refused)?),
        Ok((RuleKind::Host, name)) => {
            let (host, port) = name
                .rsplit_once(':')
                .and_then(|(host, port)| Some((host, port.parse().ok()?)))
                .unwrap_or((&name, 443));
            judge("shell", vec![Access::Network { host: host.trim_matches(['[', ']']).to_owned(), port }])
        }
        parsed => {
            let command = parsed
                .ok()
                .filter(|(kind, _)| matches!(kind, RuleKind::Command | RuleKind::Exactly))
                .map_or(call.to_owned(), |(_, it)| it);
            let call = ToolCall::new("", "shell", serde_json::json!({"command": command}).to_string());
            match coderd_tools::prepare(&call, context).map_err(refused)?.plan {
                Plan::Act(action) => (context.judge("shell", &action), action.accesses),
                _ => return Err(invalid("that is not a command")),
            }
        }
    };
    let subjects: Vec<_> = judgement.subjects.iter().map(ToString::to_string).collect();
    Ok(Explanation::new(judgement.ruling.verdict, accesses, judgement.rulings, subjects)
        .needs_mode(judgement.needs))
}
