//! The broker's process, as the main process sees it.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use parking_lot::Mutex;
use vpapi_protocol::Refusal;

use super::channel::Channel;
use super::messages::{Facts, Order, Report};

/// How long the broker has to take an order, or to report.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same after it has failed to take one. Guests that call again and again would hold up all else.
const PATIENCE_WHEN_STUCK: Duration = Duration::from_millis(1);

/// The process that serves guests. It exits when this is dropped, or the main process dies.
pub struct BrokerProcess {
    pid: i32,
    state: Mutex<State>,
}

struct State {
    control: Channel,
    is_stuck: bool,
    /// What it was last told of each VM that has called.
    told: HashMap<u64, Facts>,
    reports_asked: u64,
    latest_report: Report,
}

impl BrokerProcess {
    /// Runs this program again, as the broker.
    pub fn start() -> io::Result<(Self, Child)> {
        let (control, theirs) = Channel::sockets()?;
        let control = Channel::new(control, Channel::OF_CONTROL);
        control.set_timeout(PATIENCE)?;
        let log = tracing::level_filters::LevelFilter::current().to_string();
        let child = Command::new("/proc/self/exe")
            .arg0("vpapi-broker")
            .args(["--log", &log, "broker"])
            .stdin(theirs)
            .spawn()?;
        let state = State {
            control,
            is_stuck: false,
            told: HashMap::new(),
            reports_asked: 0,
            latest_report: Report::default(),
        };
        let broker = Self {
            pid: child.id().cast_signed(),
            state: Mutex::new(state),
        };
        Ok((broker, child))
    }

    /// Its process id.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Tells it of a VM, unless it knows that one. Returns the channel on which it will then ask.
    pub(crate) fn introduce(
        &self,
        id: u64,
        facts: impl FnOnce() -> Facts,
    ) -> io::Result<Option<Channel>> {
        let mut state = self.state.lock();
        if state.told.contains_key(&id) {
            return Ok(None);
        }
        let (channel, theirs) = Channel::sockets()?;
        state.describe(id, facts(), &[theirs.as_fd()])?;
        Ok(Some(Channel::new(channel, Channel::OF_VM)))
    }

    /// Tells it of any change to a VM that it knows.
    pub(crate) fn update(&self, id: u64, facts: impl FnOnce() -> Facts) {
        let mut state = self.state.lock();
        let Some(told) = state.told.get(&id) else {
            return;
        };
        let facts = facts();
        if *told != facts
            && let Err(error) = state.describe(id, facts, &[])
        {
            tracing::warn!("the broker has not been told of a change: {error}");
        }
    }

    /// Hands it a connection.
    pub(crate) fn serve(
        &self,
        stream: BorrowedFd,
        vm: Result<u64, Refusal>,
        privileged: bool,
    ) -> io::Result<()> {
        let order = Order::Serve { vm, privileged };
        self.state.lock().send(&order, &[stream])
    }

    /// Has it drop all that it keeps for a VM.
    pub(crate) fn forget(&self, id: u64) {
        let mut state = self.state.lock();
        if state.told.remove(&id).is_some()
            && let Err(error) = state.send(&Order::Forget(id), &[])
        {
            tracing::warn!("the broker has not been told of a VM's end: {error}");
        }
    }

    /// Its load as of now, or else as it last reported it.
    pub(crate) fn report(&self) -> Report {
        let mut state = self.state.lock();
        if let Err(error) = state.ask_for_report() {
            tracing::warn!("the broker does not report: {error}");
        }
        state.latest_report.clone()
    }
}

impl State {
    fn send(&mut self, order: &Order, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let sent = self.control.send(order, descriptors);
        if self.is_stuck != sent.is_err() {
            self.is_stuck = sent.is_err();
            let timeout = if self.is_stuck {
                PATIENCE_WHEN_STUCK
            } else {
                PATIENCE
            };
            self.control.set_timeout(timeout)?;
        }
        sent
    }

    fn describe(&mut self, id: u64, facts: Facts, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let order = Order::Describe {
            id,
            facts: Box::new(facts.clone()),
        };
        self.send(&order, descriptors)?;
        self.told.insert(id, facts);
        Ok(())
    }

    fn ask_for_report(&mut self) -> io::Result<()> {
        self.send(&Order::Report(self.reports_asked + 1), &[])?;
        self.reports_asked += 1;
        // Reports that came too late are still in the socket.
        for _ in self.latest_report.number..self.reports_asked {
            self.latest_report = self.control.receive()?.0;
        }
        Ok(())
    }
}
