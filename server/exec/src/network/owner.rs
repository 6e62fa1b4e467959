//! Whose a connection on the loopback is.

/// Whether the socket that connects one of this machine's ports to another is this user's. Only Linux can tell. Blocks.
pub(super) fn is_this_users(from: u16, to: u16) -> bool {
    let tables =
        ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let own = std::cfg_select! {
        unix => { rustix::process::geteuid().as_raw().to_string() }
        _ => { String::new() }
    };
    let owners = owners_in(&tables.concat(), from, to);
    !owners.is_empty() && owners.iter().all(|owner| *owner == own)
}

/// A socket that has been closed has no inode, and is listed as root's whoever made it.
fn owners_in(table: &str, from: u16, to: u16) -> Vec<String> {
    let mut owners = Vec::new();
    for line in table.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        if let [_, local, remote, _, _, _, _, owner, _, inode, ..] = fields[..]
            && local.ends_with(&format!(":{from:04X}"))
            && remote.ends_with(&format!(":{to:04X}"))
            && inode != "0"
        {
            owners.push(owner.to_owned());
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_open_socket_at_the_clients_end_counts() {
        let table = "0: 0100007F:1F90 0100007F:C000 01 0:0 0:0 0 0 0 11 1\n\
                     1: 0100007F:C000 0100007F:1F90 01 0:0 0:0 0 1000 0 12 1\n\
                     2: 0100007F:C001 0100007F:1F90 05 0:0 0:0 0 0 0 0 1\n";
        assert_eq!(super::owners_in(table, 0xC000, 8080), ["1000"]);
        assert!(super::owners_in(table, 0xC001, 8080).is_empty());
    }
}
