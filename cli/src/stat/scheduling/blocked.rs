//! Divides the time in which no thread was ready, by what samples found the threads asleep on.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use vpapi_counters::host::Mount;
use vpapi_counters::machine::Machine;

use super::tally::Tally;
use crate::record::names::*;
use crate::tasks::Sleep;

/// The kernel's tables of sockets are slow to read, so only so many samples look up their peers.
const LOOKUPS: usize = 4;

#[derive(Default)]
pub struct Blocked {
    /// How many samples have found a thread asleep.
    pub samples: usize,
    /// The time that they stand for, by figure. Faults, and what is not known, stand apart.
    ns: BTreeMap<&'static str, f64>,
    faults_ns: f64,
    all_ns: f64,
    pub files: Tally,
    pub peers: Tally,
    lookups: usize,
}

impl Blocked {
    /// Notes a sample that stands for `ns`, and found threads in these `sleeps`.
    pub fn add(&mut self, ns: f64, mut sleeps: Vec<Sleep>, mounts: &[Mount]) {
        let Some(highest) = sleeps.iter().map(Sleep::rank).max() else {
            return;
        };
        sleeps.retain(|sleep| sleep.rank() == highest);
        self.samples += 1;
        self.all_ns += ns;
        let ns = ns / sleeps.len() as f64;
        for sleep in sleeps {
            let figure = match sleep {
                Sleep::Disk(file) => {
                    if let Some(file) = file {
                        self.files.add(with_device(&file, mounts), ns);
                    }
                    DISK_WAIT
                }
                Sleep::Network(pid, sockets) => {
                    self.note_peers(pid, &sockets, ns);
                    NETWORK_WAIT
                }
                Sleep::Reclaim => MEMORY_WAIT,
                Sleep::Pipe => PIPE_WAIT,
                Sleep::Lock => LOCK_WAIT,
                Sleep::Timer => TIMER_WAIT,
                Sleep::Device => DEVICE_WAIT,
                Sleep::Fault => {
                    self.faults_ns += ns;
                    continue;
                }
                Sleep::Child | Sleep::Unknown => continue,
            };
            *self.ns.entry(figure).or_default() += ns;
        }
    }

    fn note_peers(&mut self, pid: i32, sockets: &[u64], ns: f64) {
        if self.lookups == LOOKUPS {
            return;
        }
        self.lookups += 1;
        let process = Machine::at(format!("/proc/{pid}/net"));
        for table in ["tcp", "tcp6", "udp", "udp6"] {
            let table = process.text(table);
            let peers = table.lines().filter_map(connection);
            let peers: Vec<_> = peers.filter(|(inode, _)| sockets.contains(inode)).collect();
            for (_, peer) in &peers {
                self.peers.add(peer.to_string(), ns);
            }
            if !peers.is_empty() {
                return;
            }
        }
    }

    /// Each kind's part of `blocked_ns`. Faults wait for memory if the job `lacks_memory`, and
    /// otherwise for a disk.
    pub fn figures(&self, blocked_ns: f64, lacks_memory: bool) -> Vec<(&'static str, f64)> {
        let of_faults = if lacks_memory { MEMORY_WAIT } else { DISK_WAIT };
        let kinds = WAITS
            .into_iter()
            .filter(|kind| !WAITS_FOR_CPU.contains(kind));
        let part = |kind| {
            let faults_ns = if kind == of_faults {
                self.faults_ns
            } else {
                0.0
            };
            let ns = self.ns.get(kind).unwrap_or(&0.0) + faults_ns;
            (kind, blocked_ns * ns / self.all_ns.max(1.0))
        };
        kinds.map(part).collect()
    }
}

fn with_device(file: &Path, mounts: &[Mount]) -> String {
    let holding = mounts.iter().filter(|mount| file.starts_with(&mount.point));
    match holding.max_by_key(|mount| mount.point.as_os_str().len()) {
        Some(mount) if !file.starts_with("/dev") => {
            format!("{} on {}", file.display(), mount.source)
        }
        _ => file.display().to_string(),
    }
}

/// The inode and the far end of the socket in a line of `/proc/net/tcp` or its kin.
fn connection(line: &str) -> Option<(u64, SocketAddr)> {
    let mut fields = line.split_ascii_whitespace();
    let (address, port) = fields.nth(2)?.split_once(':')?;
    let port = u16::from_str_radix(port, 16)
        .ok()
        .filter(|&port| port != 0)?;
    // Each group of eight digits is a word in this machine's byte order.
    let mut bytes = Vec::new();
    for word in address.as_bytes().chunks(8) {
        bytes.extend(
            u32::from_str_radix(str::from_utf8(word).ok()?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => Ipv4Addr::from(four).into(),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some((fields.nth(6)?.parse().ok()?, SocketAddr::new(address, port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_read_from_the_kernels_table() {
        let line =
            "1: 0100007F:A2C4 0500000A:1F90 01 00000000:00000000 00:00000000 00000000 0 0 4711 1";
        assert_eq!(
            connection(line),
            Some((4711, "10.0.0.5:8080".parse().unwrap()))
        );
    }

    #[test]
    fn a_pipeline_waits_for_its_slowest_member() {
        let mut blocked = Blocked::default();
        blocked.add(1.0, vec![Sleep::Child, Sleep::Pipe, Sleep::Fault], &[]);
        blocked.add(3.0, vec![Sleep::Child, Sleep::Pipe], &[]);
        let mut figures = blocked.figures(100.0, true);
        figures.retain(|(_, ns)| *ns > 0.0);
        assert_eq!(figures, [(MEMORY_WAIT, 25.0), (PIPE_WAIT, 75.0)]);
    }
}
