//! Rules, grants and the sandbox's report.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use coderd_config::{Rule, RuleKind};
use coderd_protocol::api::*;
use coderd_protocol::event::{Access, Decider, GrantRevoked, ToolCall, Verdict};
use coderd_protocol::{Problem, ProblemKind};
use coderd_store::Consent;
use coderd_tools::{Context, Outcome, Plan, Servers};

use super::preview::SessionPreview;
use super::{Command, invalid, locate};
use crate::writer::Batch;
use crate::{Agent, unblock};

const MAX_GRANTS: usize = 1000;

impl Agent {
    /// `sandbox/status`
    pub async fn sandbox_status(self: &Arc<Self>, request: GetSandbox) -> Result<SandboxReport, Problem> {
        let SessionPreview { config, situation, env, scratch, .. } = self.preview(request.setting).await?;
        let sandbox_status = config.ensure_sandbox(&scratch.backend.shell, situation.mode, &env).await?;
        let report = config.report(&sandbox_status, situation.mode, &env);
        let bash = unblock(move || coderd_exec::find_bash(env.get("PATH").map(String::as_str))).await;
        Ok(report.shell(bash.map(|it| it.display().to_string())))
    }

    /// `permission/list`
    pub async fn permissions(self: &Arc<Self>, request: ListPermissions) -> Result<Permissions, Problem> {
        let SessionPreview { config, situation, .. } = self.preview(request.setting).await?;
        let (policy, mut rules) = (&config.policy, Vec::new());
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
            list(
                Verdict::Deny,
                origin,
                Rule::new(RuleKind::Host, "*").ok().filter(|_| !layer.network).as_slice(),
            );
            list(Verdict::Ask, origin, &layer.ask);
        }
        [&policy.allow, &policy.allow_read, &policy.allow_write]
            .iter()
            .for_each(|all| list(Verdict::Allow, RuleOrigin::User, all));
        list(Verdict::Allow, RuleOrigin::Always, &policy.grants);
        list(Verdict::Allow, RuleOrigin::Session, &situation.grants);
        Ok(Permissions::new(situation.mode, policy.set(), rules))
    }

    /// `permission/explain`
    pub async fn explain(self: &Arc<Self>, request: ExplainPermission) -> Result<Explanation, Problem> {
        let SessionPreview { config, mut situation, shell, env, scratch, session, client, .. } =
            self.preview(request.setting).await?;
        let sandbox_status = config.ensure_sandbox(&scratch.backend.shell, situation.mode, &env).await?;
        situation.containment = sandbox_status.containment;
        let context = Context {
            session: session.into(),
            call: Default::default(),
            toolbox: self.toolbox.clone(),
            session_knowledge: self.session_knowledge(&config, &client, None, Arc::default()),
            backend: scratch.backend.clone(),
            shell: Arc::new(shell),
            client_env: env,
            seen: Arc::default(),
            just_read: Vec::new(),
            pins: Vec::new(),
            settings: config.settings.clone(),
            library: config.library.clone(),
            servers: Servers::default(),
            policy: config.policy.clone(),
            situation: Arc::new(situation),
            sandbox: sandbox_status.sandbox,
            masker: Arc::default(),
            can_ask: true,
            is_check: false,
            began: std::time::SystemTime::now(),
        };
        unblock(move || explain(&request.call, &context)).await
    }

    /// `permission/grant`
    pub async fn grant(&self, request: GrantPermission, _: Option<&Command>) -> Result<Done, Problem> {
        let rule: Rule = request.subject.parse().map_err(invalid)?;
        if rule.kind == RuleKind::Matching {
            return Err(invalid(format!("`{rule}` can only deny or ask: grant a command(…) instead")));
        }
        self.keep_grants(&locate(&request.cwd).await?.1, vec![rule.to_string()]).await.map(|()| Done::new())
    }

    pub(super) async fn keep_grants(&self, workspace: &str, subjects: Vec<String>) -> Result<(), Problem> {
        if self.setup.store.consents(workspace, Consent::Grant).await?.len() + subjects.len() > MAX_GRANTS {
            let problem =
                ProblemKind::TooLarge.because(format!("a workspace can have at most {MAX_GRANTS} grants"));
            return Err(problem.advise("Take some back with `coder permissions revoke`."));
        }
        self.change_consents(workspace, Consent::Grant, Vec::new(), subjects).await
    }

    /// `permission/revoke`
    pub async fn revoke(
        self: &Arc<Self>,
        request: RevokePermission,
        _: Option<&Command>,
    ) -> Result<Done, Problem> {
        let (rule, workspace) =
            (request.subject.parse::<Rule>().map_err(invalid)?, locate(&request.cwd).await?.1);
        let mut was_granted =
            self.setup.store.consents(&workspace, Consent::Grant).await?.contains(&rule.to_string());
        self.change_consents(&workspace, Consent::Grant, vec![rule.to_string()], Vec::new()).await?;
        if let Some(id) = &request.session_id {
            let session = self.session(id).await?;
            let mut writer = session.writer().await?;
            if writer.fold.grants.contains(&rule) {
                was_granted = true;
                writer
                    .commit(Batch::new(None).with(GrantRevoked::new(rule.to_string())).answering(None))
                    .await?;
            }
        }
        let missing = ProblemKind::NotFound.because(format!("{rule} was not granted here"));
        if was_granted {
            Ok(Done::new())
        } else {
            Err(missing
                .advise("`coder permissions list` shows the grants. A rule is changed in its settings file."))
        }
    }

    pub(super) async fn change_consents(
        &self,
        workspace: &str,
        kind: Consent,
        removed: Vec<String>,
        added: Vec<String>,
    ) -> Result<(), Problem> {
        self.setup.store.change_consents(workspace, kind, removed, added).await?;
        self.consent_changes.fetch_add(1, Ordering::Release);
        Ok(())
    }
}

fn explain(call: &str, context: &Context) -> Result<Explanation, Problem> {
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
