//! Recognises connections to the host's loopback that a guest has had made.

use std::fs;

use crate::{
    agent::Agent,
    discovery::{Descriptors, Vmm},
};

/// User-mode networking lets a guest connect to the host's loopback. Such a connection, from one of
/// these ports to the other, is a socket of QEMU's, or of a helper such as passt.
pub(super) fn comes_from_a_guest(agent: &Agent, ports: (u16, u16)) -> bool {
    let mut vms = agent.registry.vms();
    vms.retain(|vm| {
        let has_user_network = vm.command.other_nics.iter().any(|(_, kind)| kind == "user");
        vm.vmm == Vmm::Qemu && (has_user_network || vm.last_layout().descriptors.taps.is_empty())
    });
    let mut relays = agent.registry.relays();
    relays.extend(vms.iter().map(|vm| vm.process.pid()));
    if relays.is_empty() {
        return false;
    }
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let inodes: Vec<_> = tables
        .iter()
        .flatten()
        .flat_map(|table| inodes(table, ports))
        .collect();
    if inodes.is_empty() {
        return false;
    }
    let mut held = relays
        .iter()
        .flat_map(|pid| Descriptors::read("/".as_ref(), format!("/proc/{pid}").as_ref()));
    // A socket that its owner has closed has no inode, and could have been anybody's.
    inodes.contains(&0) || held.any(|held| inodes.iter().any(|inode| held.sockets.contains(inode)))
}

fn inodes(table: &str, (from, to): (u16, u16)) -> impl Iterator<Item = u64> {
    const TIME_WAIT: &str = "06";
    let from = format!(":{from:04X}");
    let to = format!(":{to:04X}");
    table.lines().filter_map(move |line| {
        let mut fields = line.split_ascii_whitespace().skip(1);
        let ours = fields.next()?.ends_with(&from)
            && fields.next()?.ends_with(&to)
            && fields.next()? != TIME_WAIT;
        ours.then(|| fields.nth(5)?.parse().ok())?
    })
}
