//! The perf groups behind a local meter: how they are laid out, and when they hold the PMU.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use perf_event::{Builder, Counter};
use perf_event_open_sys::bindings as sys;
use vpapi_counters::catalog::{Domain, Encoding, Native};
use vpapi_counters::perf::{self, GROUP_FORMAT, MAX_GROUP, UserPage};

use super::explain;
use crate::sys::{fork::Generation, guarded::Guarded, lock::lock};
use crate::{Error, ErrorKind, Options, Result, Target};

/// Members of a multiplexed group: cycles and two events. With the pinned cycles and the NMI
/// watchdog, that still fits the smallest PMUs.
const MULTIPLEXED_GROUP: usize = 3;

/// What a member of a group is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It counts for the meter's counter of this index.
    Counter(usize),
    /// Cycles while its group is on the PMU. Unlike the kernel's times, they leave out steal.
    Share,
    /// Cycles all the time.
    Whole,
}

/// Counters that are on the PMU together or not at all. The first is the leader.
pub(super) struct Group {
    pub pmu: u32,
    pub members: Vec<(Guarded<Counter>, Role)>,
}

pub(super) struct Groups {
    pub groups: Vec<Group>,
    generation: Generation,
    /// Whether the groups are enabled.
    enabled: Mutex<bool>,
    /// They are enabled and nobody is counting.
    parked: AtomicBool,
}

thread_local! {
    /// A stopped set stays on the PMU until the thread starts another, so that stopping and
    /// starting it again needs no system call.
    static PARKED: RefCell<Weak<Groups>> = const { RefCell::new(Weak::new()) };
}

/// Takes the calling thread's stopped set off the PMU.
pub(crate) fn release_thread() {
    let parked = PARKED.try_with(|parked| {
        parked
            .try_borrow_mut()
            .map(|mut parked| std::mem::take(&mut *parked))
    });
    if let Ok(Ok(parked)) = parked
        && let Some(groups) = parked.upgrade()
        && groups.generation.is_current()
        && groups.parked.swap(false, Ordering::AcqRel)
    {
        let _ = groups.enable(false);
    }
}

impl Groups {
    pub fn open(
        counters: &[(Native, Domain)],
        options: &Options,
        user_reads: bool,
    ) -> Result<Arc<Self>> {
        let mut opener = Opener {
            options,
            user_reads,
            groups: Vec::new(),
        };
        for (index, (native, domain)) in counters.iter().enumerate() {
            for &encoding in &native.encodings {
                opener.place(native, encoding, *domain, Role::Counter(index))?;
            }
        }
        Ok(Arc::new(Self {
            groups: opener.groups,
            generation: Generation::now(),
            enabled: Mutex::new(false),
            parked: AtomicBool::new(false),
        }))
    }

    /// Puts the groups to work. `on_pmu` says that they need the room of a parked set.
    pub fn start(&self, on_pmu: bool) -> io::Result<()> {
        if self.parked.swap(false, Ordering::AcqRel) {
            return Ok(());
        }
        if on_pmu {
            release_thread();
        }
        self.enable(true)
    }

    /// Leaves the groups enabled until the calling thread wants the PMU for something else.
    pub fn park(self: &Arc<Self>) {
        if !PARKED
            .try_with(|parked| {
                parked
                    .try_borrow()
                    .is_ok_and(|parked| parked.as_ptr() == Arc::as_ptr(self))
            })
            .unwrap_or(false)
        {
            release_thread();
            let _ = PARKED.try_with(|parked| {
                parked
                    .try_borrow_mut()
                    .map(|mut parked| *parked = Arc::downgrade(self))
            });
        }
        self.parked.store(true, Ordering::Release);
    }

    pub fn enable(&self, on: bool) -> io::Result<()> {
        let mut enabled = lock(&self.enabled);
        if *enabled != on {
            self.groups
                .iter()
                .try_for_each(|group| perf::set_enabled(&group.members[0].0, on))?;
            *enabled = on;
        }
        Ok(())
    }
}

struct Opener<'a> {
    options: &'a Options,
    user_reads: bool,
    groups: Vec<Group>,
}

impl Opener<'_> {
    fn place(
        &mut self,
        native: &Native,
        encoding: Encoding,
        domain: Domain,
        role: Role,
    ) -> Result<()> {
        let needs = match self.options.target {
            Target::Cpu(_) => 0,
            _ if domain.kernel => 1,
            _ => 2,
        };
        let refused = |error| explain(&native.name, !native.is_software(), needs, &error);
        let pmu = encoding.pmu();
        let room = if self.options.multiplex {
            MULTIPLEXED_GROUP
        } else {
            MAX_GROUP
        };
        let mut builder = self.builder(encoding, domain);

        let latest = self.groups.iter().rposition(|group| group.pmu == pmu);
        if let Some(group) = latest.map(|index| &mut self.groups[index])
            && group.members.len() < room
            && let Ok(counter) = builder
                .clone()
                .enabled(true)
                .build_with_group(&mut *group.members[0].0)
        {
            group.members.push((Guarded::event(counter), role));
            return Ok(());
        }

        // Arm's driver leaves a disabled leader out when it checks that a group fits, unless it
        // is to be enabled on exec. Counts are differences, so that does no harm.
        builder.enable_on_exec(cfg!(target_arch = "aarch64"));
        let mut leader = builder.build().map_err(refused)?;
        let mut members = Vec::new();
        if self.options.multiplex {
            let cycles = Encoding::new(
                sys::PERF_TYPE_HARDWARE,
                u64::from(pmu) << 32 | u64::from(sys::PERF_COUNT_HW_CPU_CYCLES),
            );
            let mut cycles = self.builder(cycles, self.options.domain);
            if latest.is_none() {
                let whole = cycles.clone().pinned(true).build().map_err(refused)?;
                self.groups.push(Group {
                    pmu,
                    members: vec![(Guarded::event(whole), Role::Whole)],
                });
            }
            let share = cycles.enabled(true).build_with_group(&mut leader);
            members.push((Guarded::event(share.map_err(refused)?), Role::Share));
        } else if latest.is_some() {
            let cause = format!(
                "{} does not fit on the PMU beside the set's other events: multiplex the set",
                native.name
            );
            return Err(Error::new(ErrorKind::Conflict, cause));
        }
        members.insert(0, (Guarded::event(leader), role));
        self.groups.push(Group { pmu, members });
        Ok(())
    }

    fn builder(&self, encoding: Encoding, domain: Domain) -> Builder<'static> {
        let mut builder = perf::builder(encoding, domain);
        builder
            .read_format(GROUP_FORMAT)
            .inherit(self.options.inherit);
        match self.options.target {
            // An event that counts guests would clash with VMs that have a mediated vPMU.
            Target::Caller => builder.observe_self().exclude_guest(true),
            Target::Thread(id) => builder.observe_pid(id),
            Target::Cpu(cpu) => builder.any_pid().one_cpu(cpu as usize),
        };
        if self.options.interruptible {
            builder.sample_period(crate::sampling::NEVER);
        }
        // For user-space reads, Arm's driver clears every free counter at each interrupt, and in
        // a guest each of those writes is an exit.
        let dear =
            cfg!(target_arch = "aarch64") && self.options.interruptible && super::is_virtual();
        if self.user_reads && !dear {
            UserPage::request(&mut builder);
        }
        builder
    }
}
