//! A VM's totals over its whole life. They only rise, across unplugged devices and restarts of the agent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vpapi_snapshot::{Blame, Device, DiskIo, EventCount, NetIo, Seen, StealCause, Time};

/// How the counter behind a total behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// It began with the VM. If it seems to fall, that is noise.
    Steady,
    /// It began with its device, and begins anew if that is plugged in again.
    OfDevice,
    /// It is older than the VM, so only its growth counts.
    Older,
    /// It begins anew with each agent.
    OfAgent,
    /// It is a sum that loses parts now and then.
    Shrinking,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Total {
    kind: Kind,
    sum: u64,
    /// The counter's latest value.
    last: u64,
}

/// Each total, by a name that says what it is of.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lifetime(BTreeMap<String, Total>);

impl Lifetime {
    /// For an agent that takes over from another.
    pub fn resumed(mut self) -> Self {
        for total in self
            .0
            .values_mut()
            .filter(|total| total.kind == Kind::OfAgent)
        {
            total.last = 0;
        }
        self
    }

    /// Replaces a counter's `value` by its total.
    pub(super) fn advance(&mut self, name: String, kind: Kind, value: &mut u64) {
        let last = if kind == Kind::Older { *value } else { 0 };
        let total = self.0.entry(name).or_insert(Total { kind, sum: 0, last });
        if *value < total.last {
            match kind {
                Kind::Steady => {}
                Kind::Shrinking => total.last = *value,
                Kind::OfDevice | Kind::Older | Kind::OfAgent => total.last = 0,
            }
        }
        total.sum = total.sum.saturating_add(value.saturating_sub(total.last));
        total.last = total.last.max(*value);
        *value = total.sum;
    }

    /// The sum over all the threads that its vCPUs have had, given the times of some.
    pub(super) fn time(&mut self, threads: impl Iterator<Item = (i32, Time)>) -> Time {
        for (thread, mut time) in threads {
            self.advance(format!("run {thread}"), Kind::Steady, &mut time.run_ns);
            self.advance(format!("steal {thread}"), Kind::Steady, &mut time.steal_ns);
        }
        Time {
            run_ns: self.sum("run "),
            steal_ns: self.sum("steal "),
        }
    }

    /// The sum over all the parts that `figure` has had, given each that it has now by its name.
    /// A part that has been missing begins anew.
    pub(super) fn sum_of_parts(
        &mut self,
        figure: &str,
        parts: impl IntoIterator<Item = (String, u64)>,
    ) -> u64 {
        let prefix = format!("{figure}/");
        let mut present = BTreeSet::new();
        for (part, mut value) in parts {
            let name = format!("{prefix}{part}");
            self.advance(name.clone(), Kind::Steady, &mut value);
            present.insert(name);
        }
        for (name, total) in &mut self.0 {
            if name.starts_with(&prefix) && !present.contains(name) {
                total.last = 0;
            }
        }
        self.sum(&prefix)
    }

    /// Of the totals whose names begin with `prefix`.
    fn sum(&self, prefix: &str) -> u64 {
        let totals = self.0.iter().filter(|(name, _)| name.starts_with(prefix));
        totals.fold(0, |sum, (_, total)| sum.saturating_add(total.sum))
    }

    /// Advances those of the `values` that are there. Their order is a part of the saved format.
    fn advance_all(&mut self, name: &str, kind: Kind, values: &mut [Option<&mut u64>]) {
        for (index, value) in values.iter_mut().enumerate() {
            if let Some(value) = value {
                self.advance(format!("{name} {index}"), kind, value);
            }
        }
    }

    pub(super) fn event(&mut self, event: &mut EventCount) {
        if let Seen::Value(count) = &mut event.count {
            let name = format!("event {} {}", event.event, event.mode.name());
            let values = [
                &mut count.value,
                &mut count.enabled_ns,
                &mut count.running_ns,
            ];
            self.advance_all(&name, Kind::OfAgent, &mut values.map(Some));
        }
    }

    pub(super) fn blame(&mut self, blame: &mut Blame) {
        for cause in StealCause::ALL {
            let ns = blame.steal_ns.0.entry(cause).or_default();
            self.advance(format!("cause {}", cause.name()), Kind::OfAgent, ns);
        }
        let waits = &mut blame.waits;
        let values = [&mut blame.caused_ns, &mut waits.count, &mut waits.total_ns];
        let values = values.into_iter().chain(&mut waits.at_most);
        self.advance_all(
            "blame",
            Kind::OfAgent,
            &mut Vec::from_iter(values.map(Some)),
        );
    }

    /// Whether it has seen this interface before. A counter's kind matters only the first time.
    pub(super) fn has_nic(&self, name: &str) -> bool {
        self.0.contains_key(&format!("nic {name} 0"))
    }

    pub(super) fn disk(&mut self, disk: &mut Device<DiskIo>) {
        let kind = match disk.source.as_str() {
            "block_device" => Kind::Older,
            _ if disk.estimate => Kind::Steady,
            _ => Kind::OfDevice,
        };
        if let Seen::Value(io) = &mut disk.io {
            let mut values = [
                Some(&mut io.read_bytes),
                Some(&mut io.write_bytes),
                io.read_ops.as_mut(),
                io.write_ops.as_mut(),
                io.read_ns.as_mut(),
                io.write_ns.as_mut(),
            ];
            self.advance_all(
                &format!("disk {} {}", disk.source, disk.name),
                kind,
                &mut values,
            );
        }
    }

    pub(super) fn nic(&mut self, nic: &mut Device<NetIo>, kind: Kind) {
        if let Seen::Value(io) = &mut nic.io {
            let mut values = [
                Some(&mut io.rx_bytes),
                Some(&mut io.tx_bytes),
                Some(&mut io.rx_packets),
                Some(&mut io.tx_packets),
                io.rx_dropped.as_mut(),
                io.tx_dropped.as_mut(),
            ];
            self.advance_all(&format!("nic {}", nic.name), kind, &mut values);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The totals after each of these values. `None` restarts the agent.
    fn totals(kind: Kind, values: &[Option<u64>]) -> Vec<u64> {
        let mut lifetime = Lifetime::default();
        let mut totals = Vec::new();
        for value in values {
            match *value {
                Some(mut value) => {
                    lifetime.advance("a".into(), kind, &mut value);
                    totals.push(value);
                }
                None => lifetime = lifetime.resumed(),
            }
        }
        totals
    }

    #[test]
    fn each_kind_of_counter_gives_what_the_vm_has_used() {
        let values = [Some(10), Some(9), None, Some(12)];
        assert_eq!(totals(Kind::Steady, &values), [10, 10, 12]);
        assert_eq!(totals(Kind::OfDevice, &values), [10, 19, 22]);
        assert_eq!(totals(Kind::OfAgent, &values), [10, 19, 31]);
        assert_eq!(totals(Kind::Shrinking, &values), [10, 10, 13]);
        assert_eq!(totals(Kind::Older, &[Some(900), None, Some(905)]), [0, 5]);
    }

    #[test]
    fn unplugging_and_jitter_take_nothing_away() {
        let mut lifetime = Lifetime::default();
        let mut sum = |parts: &[(&str, u64)]| {
            let parts = parts.iter().map(|&(name, value)| (name.to_owned(), value));
            lifetime.sum_of_parts("bytes", parts)
        };
        assert_eq!(sum(&[("a", 10), ("b", 5)]), 15);
        assert_eq!(sum(&[("a", 9)]), 15);
        assert_eq!(sum(&[("a", 11), ("b", 2)]), 18);
    }

    #[test]
    fn a_vcpu_that_is_unplugged_or_missed_for_a_while_counts_once() {
        let mut lifetime = Lifetime::default();
        let mut run_ns = |threads: &[(i32, u64)]| {
            let time = |&(thread, run_ns)| {
                (
                    thread,
                    Time {
                        run_ns,
                        steal_ns: 0,
                    },
                )
            };
            lifetime.time(threads.iter().map(time)).run_ns
        };
        assert_eq!(run_ns(&[(1, 10), (2, 20)]), 30);
        assert_eq!(run_ns(&[(1, 15)]), 35);
        assert_eq!(run_ns(&[(1, 15), (2, 21)]), 36);
    }
}
