//! The state that all of the agent's tasks share.

use std::{
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

use parking_lot::RwLock;
use tokio::net::unix::pipe;

use crate::{broker::Broker, config::Config, discovery::Registry, vm::Vm};

/// A running agent.
pub struct Agent {
    config: RwLock<Arc<Config>>,
    /// The VMs.
    pub registry: Registry,
    /// Serves their guests.
    pub broker: Arc<Broker>,
    /// Whether the latest reload was refused.
    pub reload_failed: AtomicBool,
    /// Callers that were no known VM.
    pub unknown_callers: AtomicU64,
}

impl Agent {
    /// An agent that knows no VM yet.
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            config: RwLock::new(Arc::new(config)),
            registry: Registry::default(),
            broker: Broker::new(),
            reload_failed: AtomicBool::default(),
            unknown_callers: AtomicU64::default(),
        })
    }

    /// The configuration of the moment.
    pub fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    /// Puts another configuration in force, for open sessions too.
    pub fn reconfigure(&self, config: Config) {
        *self.config.write() = Arc::new(config);
    }

    /// Looks for VMs that have started or stopped. It blocks, and needs a runtime.
    pub fn discover(self: &Arc<Self>) {
        for vm in self.registry.refresh(&self.config().discovery) {
            tokio::spawn(self.clone().see_off(vm));
        }
    }

    /// Closes what is held for `vm` as soon as it ends.
    async fn see_off(self: Arc<Self>, vm: Arc<Vm>) {
        // A pipe's receiver is the safe way to wait for any descriptor; it is never read.
        let pidfd = vm.process.as_fd().try_clone_to_owned();
        // If this fails, the next search does the same.
        if let Ok(ended) = pidfd.and_then(pipe::Receiver::from_owned_fd_unchecked)
            && ended.readable().await.is_ok()
        {
            tokio::task::spawn_blocking(move || self.registry.remove(&vm));
        }
    }
}
