//! Hosts: which are package registries, which are this machine, and which a rule names.

use std::net::IpAddr;

/// In a rule, this stands for all of `REGISTRIES`.
pub(crate) const ALL_REGISTRIES: &str = "@registries";

#[rustfmt::skip]
const REGISTRIES: &[&str] = &[
    "crates.io", "index.crates.io", "static.crates.io", "registry.npmjs.org", "registry.yarnpkg.com",
    "pypi.org", "files.pythonhosted.org", "proxy.golang.org", "sum.golang.org", "repo.maven.apache.org",
    "repo1.maven.org", "plugins.gradle.org", "rubygems.org", "index.rubygems.org", "api.nuget.org",
];

pub(crate) fn is_registry(host: &str, port: u16) -> bool {
    port == 443 && REGISTRIES.contains(&host)
}

/// Whether a host is this machine, or a neighbour on its link, as a cloud's metadata service is.
pub(crate) fn is_local(host: &str) -> bool {
    match host.parse().map(|address: IpAddr| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => {
            address.is_loopback() || address.is_link_local() || address.is_unspecified()
        }
        Ok(IpAddr::V6(address)) => {
            address.is_loopback() || address.is_unicast_link_local() || address.is_unspecified()
        }
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// `*` is any host, `*.example.com` any below that one, and `:8443` after either only that port.
pub(crate) fn matches(pattern: &str, host: &str, port: u16) -> bool {
    let with_port = pattern.rsplit_once(':').filter(|(name, _)| !name.contains(':') || name.ends_with(']'));
    let (name, wanted) = with_port.map_or((pattern, None), |(name, port)| (name, Some(port)));
    let is_named = match name.trim_matches(['[', ']']) {
        ALL_REGISTRIES => is_registry(host, port),
        name => name.strip_prefix('*').map_or(name == host, |suffix| {
            suffix.is_empty() || (suffix.starts_with('.') && host.ends_with(suffix))
        }),
    };
    is_named && wanted.is_none_or(|wanted| wanted.parse() == Ok(port))
}

/// The pattern that a grant for a host is given against.
pub fn subject(host: &str, port: u16) -> String {
    match port {
        _ if is_registry(host, port) => ALL_REGISTRIES.to_owned(),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        80 | 443 if !is_local(host) => host.to_owned(),
        _ => format!("{host}:{port}"),
    }
}
