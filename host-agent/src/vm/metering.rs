//! Applies the `[metering]` configuration to a VM.

use super::{Vm, counters::MeteredEvents};
use crate::{broker::Meter, config::Config, pmu};

impl Vm {
    /// Opens and closes the metering counters as `config` says.
    pub fn update_metering(&self, config: &Config, host_obstacle: Option<&'static str>) {
        let layout = self.layout();
        let mut wanted = MeteredEvents::default();
        if !config.metering.events.is_empty()
            && config.policy.permissions(&layout.identity).metering
        {
            wanted.events.clone_from(&config.metering.events);
            wanted.modes.extend(&config.metering.modes);
            wanted.obstacle = pmu::obstacle(&self.command, host_obstacle);
        }
        for vcpu in &layout.vcpus {
            vcpu.counters.lock().configure(&wanted, vcpu.thread);
        }
    }

    /// The hardware counters that each of its vCPUs has for that.
    pub fn meters(&self) -> Vec<Meter> {
        let layout = self.last_layout();
        let first = layout.vcpus.first();
        first.map_or(Vec::new(), |vcpu| vcpu.counters.lock().meters())
    }
}
