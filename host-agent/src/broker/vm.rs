//! All that the broker keeps for one VM. It carries records and requests to attribution.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::task::yield_now;
use vpapi_attribution::{Counter, Event, Query, Request, SessionId, Step, Traced, VcpuId};
use vpapi_counters::{catalog::Plan, clock};
use vpapi_protocol::limits::MARKER_SLOTS;
use vpapi_protocol::{Open, Opened, Refusal, RefusalKind, Resolved, Times, VcpuTime, VmTimes};

use super::counter_pool::{CounterPool, vcpus};
use super::guest::Guest;
use super::max_rate;
use super::page::Page;
use super::probe::{Detail, RING_RECORDS, Sink, Wanted};
use super::selection;

/// The records that are read between two turns of other VMs.
const SLICE_RECORDS: usize = 128;
/// With more sessions than this for each vCPU, their threads share the vCPUs, and only the whole
/// timeline tells them apart. Their own start is enough to put a vCPU over its budget.
const CROWDED: usize = 8;

/// How often requests make the agent look for the VM's page, and for new vCPUs that need a slot.
const PAGE_PERIOD: Duration = Duration::from_secs(1);
/// Marks carry tokens, and can be answered in a shared page.
const HAS_TOKENS: bool = cfg!(target_arch = "x86_64");

pub struct Vm {
    pub pool: CounterPool,
    /// A mark instruction of this VM has been seen to exit.
    marks_exit: bool,
    sessions: BTreeMap<SessionId, OpenSession>,
    /// How many sessions it has had.
    opened: u64,
    page: Option<Page>,
    /// When that was last looked for, and why it could not be used then.
    page_checked: Option<Instant>,
    page_obstacle: String,
}

struct OpenSession {
    serial: u64,
    /// The exits that it needs, if marks exit.
    detail: Detail,
}

/// A connection's hold on a session. The agent may end a stopped session, and use its id again.
#[derive(Clone, Copy)]
pub struct Lease {
    id: SessionId,
    serial: u64,
}

impl Vm {
    pub fn new(pool: CounterPool) -> Self {
        Self {
            pool,
            marks_exit: false,
            sessions: BTreeMap::new(),
            opened: 0,
            page: None,
            page_checked: None,
            page_obstacle: String::new(),
        }
    }

    /// The session of `lease`, unless it has ended.
    pub fn session(&self, lease: Option<Lease>) -> Option<SessionId> {
        let Lease { id, serial } = lease?;
        (self.sessions.get(&id)?.serial == serial).then_some(id)
    }

    pub fn set_detail(&mut self, session: SessionId, detail: Detail) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.detail = detail;
        }
    }

    /// A new session's [`Opened::marker`] and id.
    fn free_marker(&self, table: u64) -> Option<(u32, SessionId)> {
        let vm = &self.pool.attribution.vm;
        if !HAS_TOKENS {
            let (slot, session) = vm.free_marker_slot(table)?;
            return Some((slot.into(), session));
        }
        // Guests still make marks for a former agent's sessions, so each begins at another number.
        let first = self.opened + u64::from(std::process::id()) * 4099;
        let number = vm.free_session_number(u32::try_from(first & 0xffff_ffff).ok()?)?;
        Some((number, number.into()))
    }

    /// Runs `attempt`, and again without the stopped sessions if those may have been in its way.
    pub fn with_room<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        match attempt(self) {
            Err(_) if self.close_stopped(false) => attempt(self),
            outcome => outcome,
        }
    }

    /// Ends the sessions that a mark has stopped, and returns whether there were any. With
    /// `only_stale`, it spares those that have made a mark since the previous call.
    pub fn close_stopped(&mut self, only_stale: bool) -> bool {
        let Some(page) = &self.page else {
            return false;
        };
        let stopped = page.sessions.take_stopped(only_stale);
        for &number in &stopped {
            self.close(number.into());
        }
        !stopped.is_empty()
    }

    /// Whether it is time for [`Vm::find_page`].
    pub fn is_page_due(&self) -> bool {
        let is_due = |checked: Instant| checked.elapsed() >= PAGE_PERIOD;
        HAS_TOKENS && self.page_checked.is_none_or(is_due)
    }

    pub fn has_page(&self) -> bool {
        self.page.is_some()
    }

    /// Has marks answered in the VM's present page, on its present vCPUs. It blocks.
    pub fn find_page(&mut self, guest: &dyn Guest) {
        self.page_checked = Some(Instant::now());
        let Err(error) = self.try_find_page(guest) else {
            return self.page_obstacle.clear();
        };
        self.drop_page();
        self.page_checked = Some(Instant::now());
        let cause = format!("{error:#}");
        if cause != self.page_obstacle {
            tracing::warn!(vm = ?guest.name(), cause, "cannot use the shared page, so vsock serves");
            self.page_obstacle = cause;
        }
    }

    fn try_find_page(&mut self, guest: &dyn Guest) -> anyhow::Result<()> {
        let file = guest.shared_page()?;
        let is_same = |page: &Page| file.as_ref().is_some_and(|file| page.is_in(file));
        if !self.page.as_ref().is_some_and(is_same) {
            self.close_stopped(false);
            self.page = None;
            self.page = file
                .as_ref()
                .map(|file| Page::new(file, || guest.page_maps()))
                .transpose()?;
        }
        if let Some(page) = &mut self.page {
            page.follow_vcpus(&vcpus(guest)?)?;
            page.follow_counters(&self.pool.probes)?;
        }
        Ok(())
    }

    /// Marks get no more answers, until a session asks for them again.
    pub fn drop_page(&mut self) {
        self.close_stopped(false);
        self.page = None;
        self.page_checked = None;
    }

    /// Brings the page's counters up to date with the pool's.
    pub fn share_counters(&mut self) {
        if let Some(page) = &mut self.page
            && let Err(error) = page.follow_counters(&self.pool.probes)
        {
            tracing::debug!(%error, "cannot give the BPF program a counter");
        }
    }

    /// Starts counting `plan` for a new session. It blocks unless the pool has the counters.
    pub fn open(
        &mut self,
        plan: &Plan,
        request: &Open,
        guest: &dyn Guest,
    ) -> Result<(Lease, Opened), Refusal> {
        let multiplex = request.selection.multiplex;
        if multiplex {
            // Their counters would leave less room for the turns.
            self.close_stopped(false);
        }
        self.with_room(|vm| vm.try_open(plan, request, guest))
    }

    fn try_open(
        &mut self,
        plan: &Plan,
        request: &Open,
        guest: &dyn Guest,
    ) -> Result<(Lease, Opened), Refusal> {
        let multiplex = request.selection.multiplex;
        let (marker, session) = self.free_marker(request.mark_table).ok_or_else(|| {
            let cause = format!("a VM runs at most {MARKER_SLOTS} event sets at once");
            Refusal::new(RefusalKind::Limit, cause)
        })?;
        let pool = &mut self.pool;
        // Records from before now belong to earlier users of the marker and the counters.
        for probe in &mut pool.probes {
            probe.drain(RING_RECORDS, &mut pool.attribution);
        }
        let indices = pool.acquire(plan, multiplex, guest)?;
        let counters = (indices.iter().zip(&plan.counters)).map(|(&index, (native, _))| Counter {
            index,
            max_rate: max_rate::of(native),
            max_per_cycle: if guest.halts_in_guest() {
                None
            } else {
                max_rate::per_cycle(native)
            },
        });
        let counters = counters.collect();
        let time = clock::perf();
        pool.attribution.apply(&Event::Opened {
            session,
            time,
            counters,
        });
        self.opened += 1;
        let serial = self.opened;
        let detail = Detail::Marks;
        self.sessions
            .insert(session, OpenSession { serial, detail });
        let mut grant = None;
        if let Some(page) = &self.page
            && request.has_page
            && !multiplex
            && selection::is_one_group(plan)
            && selection::is_public(plan, guest)
        {
            grant = page.grant(marker, &indices);
        }
        let opened = Opened {
            marker,
            page: grant,
            marks_exit: self.marks_exit,
            fingerprint: selection::layout(plan).fingerprint(),
            known_cpus: self.pool.attribution.vm.vcpus().known_cpus(),
        };
        let id = session;
        Ok((Lease { id, serial }, opened))
    }

    pub fn close(&mut self, session: SessionId) {
        if self.sessions.remove(&session).is_none() {
            return;
        }
        if let (Some(page), Ok(number)) = (&self.page, u32::try_from(session)) {
            page.sessions.close(number);
        }
        let counters = self.pool.attribution.vm.counters(session);
        let indices: Vec<_> = counters.map(|counter| counter.index).collect();
        self.pool.release(&indices);
        self.pool.attribution.apply(&Event::Closed(session));
    }

    /// The exits that the sessions need. `None` if the last has just ended, since another often follows.
    pub fn wanted(&self) -> Option<Wanted> {
        let idle = || self.pool.is_idle().then_some(Detail::Marks);
        let is_crowded = self.sessions.len() > CROWDED * self.pool.probes.len().max(1);
        let details = self.sessions.values().map(|session| session.detail);
        let detail = match details.max().or_else(idle)? {
            Detail::Switches if is_crowded => Detail::All,
            detail if self.marks_exit => detail,
            // With nudges, it takes a halt to show which vCPU is behind a CPU.
            Detail::Marks => Detail::Switches,
            _ => Detail::All,
        };
        let marks = if HAS_TOKENS {
            0..0
        } else {
            self.pool.attribution.vm.mark_addresses()
        };
        Some(Wanted { detail, marks })
    }

    /// Whether a vCPU's filter must go.
    pub fn has_stale_filter(&self) -> bool {
        let mut filtered = (self.pool.probes.iter()).filter(|probe| probe.has_filter());
        filtered.any(|probe| {
            self.wanted()
                .is_some_and(|wanted| probe.has_stale_filter(&wanted))
        })
    }

    /// The vCPUs that exit too often, if the sessions can do without some of their exits.
    pub fn over_budget(&mut self) -> Vec<VcpuId> {
        let can_filter = self
            .wanted()
            .is_some_and(|wanted| wanted.detail < Detail::All);
        let probes = self.pool.probes.iter_mut();
        let over =
            probes.filter_map(|probe| (probe.is_over_budget() && can_filter).then_some(probe.vcpu));
        over.collect()
    }

    /// Brings the filters up to date. It blocks.
    pub fn filter_exits(&mut self, over_budget: &[VcpuId]) {
        if let Some(wanted) = self.wanted() {
            self.pool.filter_exits(&wanted, over_budget);
        }
    }

    /// Empties every ring in slices, between which the thread serves other VMs.
    pub async fn drain(&mut self) {
        let attribution = &mut self.pool.attribution;
        for probe in &mut self.pool.probes {
            for _ in 0..RING_RECORDS / SLICE_RECORDS {
                for () in attribution.vm.compact(probe.vcpu, SLICE_RECORDS) {
                    yield_now().await;
                }
                if probe.drain(SLICE_RECORDS, attribution) {
                    break;
                }
                yield_now().await;
            }
        }
    }

    /// Answers `request`, in slices too. `None` if its session is not open.
    pub async fn answer(&mut self, request: Request) -> Option<Resolved> {
        self.drain().await;
        let attribution = &mut self.pool.attribution;
        attribution.trace(&Traced::Request(Cow::Borrowed(&request)));
        let mut query = Query::new(&mut attribution.vm, request)?;
        loop {
            match query.step(&mut attribution.vm) {
                Step::Pause => yield_now().await,
                Step::Read(vcpu, time) => {
                    let probe = self
                        .pool
                        .probes
                        .iter_mut()
                        .find(|probe| probe.vcpu == vcpu)?;
                    probe.read_groups(time, attribution);
                    attribution.trace(&Traced::Resumed);
                }
                Step::Done(answer) => {
                    attribution.trace(&Traced::Answer(Cow::Borrowed(&answer)));
                    self.marks_exit |= answer.marks_exit;
                    return Some(answer);
                }
            }
        }
    }

    pub fn times(&self, request: &Times, guest: &dyn Guest) -> std::io::Result<VmTimes> {
        let vcpus = guest.vcpu_times()?;
        let wanted = request.cpus.map(|cpu| match vcpus[..] {
            [(only, _)] => Some(only),
            _ => self.pool.attribution.vm.vcpus().id_of(cpu),
        });
        let mut times = VmTimes {
            vcpus: u32::try_from(vcpus.len()).unwrap_or(u32::MAX),
            all: VcpuTime::default(),
            cpus: [None; 2],
            page_key: self.page.as_ref().map(|page| page.key),
        };
        for (vcpu, time) in vcpus {
            times.all.run_ns += time.run_ns;
            times.all.steal_ns += time.steal_ns;
            for (cpu_time, wanted) in times.cpus.iter_mut().zip(wanted) {
                *cpu_time = cpu_time.or((wanted == Some(vcpu)).then_some(time));
            }
        }
        Ok(times)
    }
}
