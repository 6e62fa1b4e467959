//! What a call did that undo does not cover, in words.

use std::path::Path;

use coderd_protocol::event::{Access, Keeping, ToolStarted};
use coderd_protocol::text;

pub(crate) fn effects_of(started: &ToolStarted, roots: &[String]) -> Vec<String> {
    let mut effects = Vec::new();
    for access in &started.accesses {
        effects.extend(match (access, started.keeping) {
            // Commands that were logged before ignored files were kept say nothing of how they were recorded.
            (Access::Process { read_only: false, .. }, None) => {
                Some("anything that commands did in ignored folders, or outside the workspace".to_owned())
            }
            (Access::Vcs { command, .. }, None) => {
                Some(format!("git's index, commits and remotes: {}", text::one_line(command, 80)))
            }
            (Access::Process { read_only: false, .. }, Some(Keeping::Snapshot)) => {
                Some("anything that commands did outside the workspace".to_owned())
            }
            // The sandbox lets no such write happen, or else it is recorded.
            (Access::FileWrite { .. } | Access::FileDelete { .. }, Some(Keeping::Intercepted)) => None,
            _ => beyond_undo(access, roots),
        });
    }
    effects
}

pub(crate) fn beyond_undo(access: &Access, roots: &[String]) -> Option<String> {
    Some(match access {
        Access::FileWrite { path } | Access::FileDelete { path }
            if !roots.iter().any(|root| Path::new(path).starts_with(root)) =>
        {
            format!("outside the workspace: {path}")
        }
        Access::Unsandboxed { command, .. } => {
            format!("what this did outside the workspace, with no sandbox: {}", text::one_line(command, 80))
        }
        Access::Vcs { change: coderd_protocol::event::VcsChange::Remote, command } => {
            format!("what this did to a remote: {}", text::one_line(command, 80))
        }
        Access::Network { host, .. } | Access::Submit { host } => format!("anything sent to {host}"),
        Access::Desktop { action } => format!("what this did on the desktop: {}", text::one_line(action, 80)),
        Access::Memory { .. } => "what was remembered or forgotten: see `coder memory`".to_owned(),
        Access::Mcp { server, tool, read_only: false } => {
            format!("all that {tool} did on the MCP server {server}")
        }
        _ => return None,
    })
}
