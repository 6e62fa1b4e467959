//! A session's MCP servers: its settings and environment, brought to the daemon's pool.

use coderd_config::mcp::Definition;
use coderd_mcp::{Lease, Spec};
use coderd_protocol::api::{McpState, Origin};
use coderd_protocol::{Env, Problem, ProblemKind};
use coderd_tools::Servers;

use crate::Agent;
use crate::access::{SessionConfig, scripts_of};

impl SessionConfig {
    pub(crate) fn spec(&self, definition: Definition, origin: Origin, env: &Env, session: &str) -> Spec {
        Spec::new(
            definition,
            origin,
            &self.settings,
            &self.policy.layout.roots[0].to_string_lossy(),
            env,
            session,
        )
    }
}

impl Agent {
    /// Holds on a session's servers, none of which is started by this, and the warnings about them.
    pub(crate) fn servers(
        &self,
        config: &SessionConfig,
        env: &Env,
        session: &str,
    ) -> (Servers, Vec<Problem>) {
        let mut warnings = Vec::new();
        let mut lease = |server: &crate::access::extensions::Server| {
            let mut spec = config.spec(server.definition.clone(), server.origin, env, session);
            let (definition, root) = (server.definition.clone(), config.policy.layout.roots[0].clone());
            spec.tie_to(server.scripts.clone(), move || scripts_of(&definition, &root));
            let mut warn = |what: &str| {
                let warning = ProblemKind::Settings
                    .because(format!("the MCP server {} {what}", server.definition.name));
                warnings.extend(server.definition.is_enabled.then_some(warning));
            };
            spec.unset.iter().for_each(|name| warn(&format!("names the variable {name}, which is not set")));
            if spec.is_remote() && !config.policy.has_network() {
                warn("is left out, since this session may not use the network");
                return None;
            } else if server.shadows_user_server {
                spec.distrust();
            }
            Some(self.mcp.lease(spec))
        };
        let leases: Vec<_> = config.extensions.servers.iter().filter_map(&mut lease).collect();
        (Servers::new(session, leases), warnings)
    }
}

/// What the user should hear of a server, as things stand.
pub(crate) fn news(server: &Lease) -> Vec<Problem> {
    let is_stuck = matches!(server.state(), McpState::Failed | McpState::NeedsLogin);
    let obstacle = server.obstacle().filter(|_| is_stuck).map(|error| server.problem(&error));
    let omissions =
        server.omissions().into_iter().map(|note| server.problem(&coderd_mcp::Error::Unusable(note)));
    obstacle.into_iter().chain(omissions).collect()
}
