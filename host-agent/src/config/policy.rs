//! What each VM may ask for.

use serde::{Deserialize, Serialize};
use vpapi_counters::catalog::{self, CatalogError, Event};
use vpapi_snapshot::Identity;

use super::values::{EventName, Pattern, VmUuid};
use crate::broker::CONNECTIONS_PER_VM;

/// `[policy]`. The permissions of every VM, and rules that change them for some.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Whether the broker talks to the VM. Default: `true`.
    serve: Option<bool>,
    /// The events that it may count, compared by their encodings. Default: `["*"]`.
    events: Option<Vec<Allowed>>,
    /// Whether every process may count in the guest's kernel. Over vsock, its root always may. Default: `false`.
    kernel_domain: Option<bool>,
    /// Whether the host samples for it. Default: `false`.
    sampling: Option<bool>,
    /// Hardware counters on each vCPU. Default: `64`.
    counters: Option<u8>,
    /// To the broker. Each thread that counts has two or three. Default: `2048`.
    connections: Option<u16>,
    /// Whether it may read its share of energy. Default: `false`.
    energy: Option<bool>,
    /// Whether its readings of disks may wait for its VMM. Default: `false`.
    exact_disks: Option<bool>,
    /// Whether `metering.events` are counted on it. Default: `true`.
    metering: Option<bool>,
    /// Whether it may read the causes of its steal, and the sum of others' memory traffic. Default: `true`.
    blame: Option<bool>,
    /// Hardware counters on each CPU that the broker leaves to guests' vPMUs. Default: `0`.
    pub reserved_for_vpmu: u8,
    rule: Vec<Rule>,
}

/// `[[policy.rule]]`. It sets any key of `[policy]` but the last, for a VM that fits all of these.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    /// With `*` and `?`.
    name: Option<Pattern>,
    /// A whole UUID, or the VM's number under Proxmox.
    uuid: Option<VmUuid>,
    /// The name or the id of its OpenStack project, with `*` and `?`.
    project: Option<Pattern>,
    serve: Option<bool>,
    events: Option<Vec<Allowed>>,
    kernel_domain: Option<bool>,
    sampling: Option<bool>,
    counters: Option<u8>,
    connections: Option<u16>,
    energy: Option<bool>,
    exact_disks: Option<bool>,
    metering: Option<bool>,
    blame: Option<bool>,
}

/// An entry of `events`. There are no patterns and no list of forbidden names, because an event
/// has many names and a raw code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
enum Allowed {
    Everything,
    /// Its name, and `None` if this host lacks the event.
    Event(String, Option<Event>),
}

impl From<Allowed> for String {
    fn from(allowed: Allowed) -> Self {
        match allowed {
            Allowed::Everything => "*".into(),
            Allowed::Event(name, _) => name,
        }
    }
}

impl TryFrom<String> for Allowed {
    type Error = CatalogError;

    fn try_from(name: String) -> Result<Self, CatalogError> {
        if name.trim() == "*" {
            return Ok(Self::Everything);
        }
        let EventName(name) = name.try_into()?;
        let event = catalog::resolve(&name).ok();
        Ok(Self::Event(name, event))
    }
}

/// What policy says about one VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    /// Whether the broker talks to it at all.
    pub serve: bool,
    events: Vec<Allowed>,
    /// Whether any of its processes may count in its kernel.
    pub kernel_domain: bool,
    /// Whether any of its processes may have the instruction pointers of its vCPUs.
    pub sampling: bool,
    /// Counters that it may hold on each vCPU.
    pub counters: usize,
    /// Connections that it may have to the broker.
    pub connections: usize,
    /// Whether it may read its share of energy.
    pub energy: bool,
    /// Whether its readings of disk figures may wait for its VMM.
    pub exact_disks: bool,
    /// Whether the operator's events are counted on it.
    pub metering: bool,
    /// Whether it may read the causes of its steal.
    pub blame: bool,
}

impl Policy {
    /// For each key, the last rule that applies and sets it wins.
    pub fn permissions(&self, vm: &Identity) -> Permissions {
        let rules = || self.rule.iter().rev().filter(|rule| rule.applies_to(vm));
        let flag =
            |key: fn(&Rule) -> Option<bool>, common: Option<bool>| rules().find_map(key).or(common);
        let events = rules().find_map(|rule| rule.events.as_ref());
        let counters = rules().find_map(|rule| rule.counters);
        let connections = rules().find_map(|rule| rule.connections);
        Permissions {
            serve: flag(|rule| rule.serve, self.serve).unwrap_or(true),
            events: (events.or(self.events.as_ref()).cloned()).unwrap_or(vec![Allowed::Everything]),
            kernel_domain: flag(|rule| rule.kernel_domain, self.kernel_domain).unwrap_or(false),
            sampling: flag(|rule| rule.sampling, self.sampling).unwrap_or(false),
            counters: counters.or(self.counters).unwrap_or(64).into(),
            connections: (connections.or(self.connections)).map_or(CONNECTIONS_PER_VM, usize::from),
            energy: flag(|rule| rule.energy, self.energy).unwrap_or(false),
            exact_disks: flag(|rule| rule.exact_disks, self.exact_disks).unwrap_or(false),
            metering: flag(|rule| rule.metering, self.metering).unwrap_or(true),
            blame: flag(|rule| rule.blame, self.blame).unwrap_or(true),
        }
    }
}

impl Rule {
    fn applies_to(&self, vm: &Identity) -> bool {
        let projects = || vm.project.iter().chain(&vm.project_id);
        let has_uuid = |uuid: &str| vm.uuid.iter().any(|known| known.eq_ignore_ascii_case(uuid));
        self.name.iter().all(|name| name.matches(&vm.name))
            && self.uuid.iter().all(|uuid| has_uuid(&uuid.0))
            && (self.project.iter()).all(|project| projects().any(|name| project.matches(name)))
    }
}

impl Permissions {
    /// Whether each native event that `name` needs is also needed by an allowed event. Encodings
    /// are compared, so an alias makes no difference.
    pub fn allows_event(&self, name: &str) -> bool {
        if self.events.contains(&Allowed::Everything) {
            return true;
        }
        let allowed = self.events.iter().flat_map(|allowed| match allowed {
            Allowed::Event(_, Some(event)) => event.terms.as_slice(),
            _ => &[],
        });
        catalog::resolve(name).is_ok_and(|event| {
            let mut wanted = event.terms.iter().map(|term| &term.native.encodings);
            wanted.all(|wanted| allowed.clone().any(|term| term.native.encodings == *wanted))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn permissions(policy: &str, name: &str, project: Option<&str>) -> Permissions {
        let config = Config::parse(&format!("version = 1\n[policy]\n{policy}")).unwrap();
        config.policy.permissions(&Identity {
            name: name.into(),
            project: project.map(Into::into),
            ..Identity::default()
        })
    }

    #[test]
    fn what_could_leak_is_off_by_default() {
        let default = permissions("", "a", None);
        assert!(default.serve && default.allows_event("PAPI_TOT_INS"));
        assert!(!default.energy && !default.kernel_domain && !default.sampling);
    }

    #[test]
    fn later_rules_win_key_by_key() {
        let policy = "counters = 2
            [[policy.rule]]\nname = 'hpc-*'\ncounters = 6\nenergy = true
            [[policy.rule]]\nname = 'hpc-?'\nproject = 'guests'\nenergy = false";
        let found = |name, project| {
            let found = permissions(policy, name, project);
            (found.counters, found.energy)
        };
        assert_eq!(found("web", Some("guests")), (2, false));
        assert_eq!(found("hpc-1", None), (6, true));
        assert_eq!(found("hpc-1", Some("guests")), (6, false));
    }

    #[test]
    fn a_rule_that_can_match_nothing_is_an_error() {
        let parse = |line| Config::parse(&format!("version = 1\n[[policy.rule]]\n{line}"));
        for line in [
            "name = ''",
            "project = ' '",
            "uuid = '5f0c*'",
            "uuid = 'web'",
            "uuid = '5f0c1d2e-3a4b'",
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(
                error.starts_with("line 3") && error.contains("no VM"),
                "{error}"
            );
        }
        for line in [
            "uuid = '104'",
            "uuid = ' 5F0C1D2E-3a4b-4c5d-8e6f-708192a3b4c5 '",
        ] {
            parse(line).unwrap();
        }
    }

    #[test]
    fn events_are_compared_by_what_they_count() {
        let only = permissions("events = ['perf::INSTRUCTIONS']", "a", None);
        assert!(only.allows_event("instructions:u"));
        for name in ["perf::CACHE-MISSES", "r412e", "*", ""] {
            assert!(!only.allows_event(name), "{name}");
        }
        assert!(!permissions("events = []", "a", None).allows_event("instructions"));
    }
}
