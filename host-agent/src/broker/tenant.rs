//! One VM as its connections share it, and the task that empties its rings and closes its idle counters.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::epoll;
use tokio::io::Interest;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep, sleep_until};
use vpapi_counters::clock;

use super::attribution::Attribution;
use super::counter_pool::CounterPool;
use super::guest::Guest;
use super::limits::{
    LONG_REQUEST, PIPELINED_DELAY, REQUEST_BURST, REQUESTS_PER_SECOND, SAMPLES_PER_SECOND,
};
use super::vm::Vm;
use crate::{heap, readiness};

/// How often counters that nobody wants are closed, and vCPUs looked for, while any are open.
const MAINTENANCE_PERIOD: Duration = Duration::from_secs(1);

/// How long a multiplexed group has the PMU, when the agent gives the turns.
const TURN: Duration = Duration::from_millis(4);

/// A slice of work that seems to take longer than this was preempted. Asking the kernel for the
/// thread's CPU time would cost a quick request too much.
const LONGEST_SLICE_NS: u64 = 500_000;

/// Sums over all VMs.
#[derive(Default)]
pub struct Totals {
    pub samples: AtomicU64,
    pub lost_samples: AtomicU64,
    pub refusals: AtomicU64,
}

pub struct Tenant {
    pub guest: Arc<dyn Guest>,
    pub vm: Arc<tokio::sync::Mutex<Vm>>,
    pub connections: AtomicUsize,
    pub counters_held: AtomicUsize,
    /// The VM has ended, or the agent can no longer tell that it is the same VM.
    pub forgotten: AtomicBool,
    /// Held while a request is answered, so that a VM occupies one thread at most.
    turn: tokio::sync::Mutex<()>,
    /// Held while a pipelined request waits.
    pipelined: tokio::sync::Mutex<()>,
    /// When the VM's requests so far would have ended, at the rate that it is allowed.
    busy_until: Mutex<Instant>,
    rings: Arc<OwnedFd>,
    /// A task is running [`Tenant::maintain`].
    maintained: AtomicBool,
    /// A task is giving multiplexed groups their turns.
    multiplexing: AtomicBool,
    totals: Arc<Totals>,
}

impl Tenant {
    pub fn new(guest: Arc<dyn Guest>, totals: Arc<Totals>) -> io::Result<Self> {
        let rings = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let pool = CounterPool::new(Arc::clone(&rings), Attribution::new(guest.trace_file()));
        Ok(Self {
            guest,
            vm: Arc::new(Vm::new(pool).into()),
            connections: AtomicUsize::new(0),
            counters_held: AtomicUsize::new(0),
            forgotten: false.into(),
            turn: tokio::sync::Mutex::default(),
            pipelined: tokio::sync::Mutex::default(),
            busy_until: Mutex::new(Instant::now()),
            rings,
            maintained: false.into(),
            multiplexing: false.into(),
            totals,
        })
    }

    /// Waits while the VM is over its rate of requests. One that blocks counts as `cost` of them.
    pub async fn rate_limit(&self, cost: u32) {
        let each = Duration::from_secs(1) / REQUESTS_PER_SECOND;
        let now = Instant::now();
        let busy_until = self.charge(now, each * cost);
        if let Some(wait) = (busy_until - now).checked_sub(each * REQUEST_BURST) {
            sleep(wait).await;
        }
    }

    /// Holds back a pipelined request, one that came before the previous answer, behind the VM's other such requests.
    pub async fn delay_pipelined(&self) {
        let _waiting = self.pipelined.lock().await;
        sleep(PIPELINED_DELAY).await;
    }

    fn charge(&self, now: Instant, cost: Duration) -> Instant {
        let mut busy_until = self
            .busy_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *busy_until = busy_until.max(now) + cost;
        *busy_until
    }

    /// Runs `answer` after the VM's earlier requests, and charges it if that was long work.
    pub async fn in_turn<T>(&self, answer: impl Future<Output = T>) -> T {
        let _turn = self.turn.lock().await;
        let (answered, busy) = self.timed(answer).await;
        if busy > LONG_REQUEST {
            self.charge(Instant::now() - busy, 2 * busy);
        }
        answered
    }

    /// Also gives the time that `work` kept a thread busy for, and adds it to the VM's account.
    async fn timed<T>(&self, work: impl Future<Output = T>) -> (T, Duration) {
        let mut work = pin!(work);
        let mut busy_ns = 0;
        let outcome = poll_fn(|context| {
            let began = clock::perf();
            let polled = work.as_mut().poll(context);
            let took_ns = clock::perf() - began;
            busy_ns += took_ns;
            self.guest.charge(took_ns.min(LONGEST_SLICE_NS));
            polled
        })
        .await;
        (outcome, Duration::from_nanos(busy_ns))
    }

    /// Runs `work`, which opens or closes perf events, off the threads that serve other VMs.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        mut vm: OwnedMutexGuard<Vm>,
        work: impl FnOnce(&mut Vm, &dyn Guest) -> T + Send + 'static,
    ) -> Option<T> {
        let tenant = Arc::clone(self);
        let done = tokio::task::spawn_blocking(move || {
            let began = clock::thread();
            let outcome = work(&mut vm, tenant.guest.as_ref());
            vm.share_counters();
            tenant.guest.charge(clock::thread() - began);
            tenant.counters_held.store(vm.pool.held(), Relaxed);
            // Under the VM's lock, so that one task maintains it whenever it has probes.
            if !vm.pool.probes.is_empty() && !tenant.maintained.swap(true, Relaxed) {
                Arc::clone(&tenant).start_maintenance();
            }
            if vm.pool.is_giving_turns() && !tenant.multiplexing.swap(true, Relaxed) {
                Arc::clone(&tenant).start_turns();
            }
            outcome
        });
        done.await.ok()
    }

    fn start_turns(self: Arc<Self>) {
        tokio::spawn(async move {
            loop {
                sleep(TURN).await;
                let vm = Arc::clone(&self.vm).lock_owned().await;
                if !vm.pool.is_giving_turns() {
                    return self.multiplexing.store(false, Relaxed);
                }
                self.blocking(vm, |vm, _| vm.pool.next_turn()).await;
            }
        });
    }

    fn start_maintenance(self: Arc<Self>) {
        tokio::spawn(self.maintain());
    }

    async fn maintain(self: Arc<Self>) {
        let rings = self.rings.try_clone();
        let rings = (rings.and_then(|rings| readiness::of(rings, Interest::READABLE))).ok();
        let mut due = Instant::now() + MAINTENANCE_PERIOD;
        loop {
            let filled = async {
                match &rings {
                    Some(rings) => rings
                        .readable()
                        .await
                        .map(|mut ready| ready.clear_ready())
                        .ok(),
                    None => None,
                }
            };
            tokio::select! {
                Some(()) = filled => {}
                () = sleep_until(due) => {}
            }
            let mut vm = Arc::clone(&self.vm).lock_owned().await;
            // Taking the rings' events arms them again.
            let _ = epoll::wait(
                &self.rings,
                &mut [const { std::mem::MaybeUninit::uninit() }; 64],
                Some(&Default::default()),
            );
            let before: u64 = vm.pool.probes.iter().map(|probe| probe.read).sum();
            self.timed(vm.drain()).await;
            let mut read = 0;
            for probe in &mut vm.pool.probes {
                read += std::mem::take(&mut probe.read);
                (self.totals.lost_samples).fetch_add(std::mem::take(&mut probe.lost), Relaxed);
            }
            self.totals.samples.fetch_add(read, Relaxed);
            if vm.pool.probes.is_empty() {
                drop(rings);
                heap::shrink_soon();
                return self.maintained.store(false, Relaxed);
            }
            let is_due = Instant::now() >= due;
            let over_budget = vm.over_budget();
            if is_due || !over_budget.is_empty() {
                let maintained = self.blocking(vm, move |vm, guest| {
                    if is_due {
                        vm.close_stopped(true);
                        vm.pool.maintain(guest);
                    }
                    if is_due && vm.has_page() {
                        vm.find_page(guest);
                    }
                    vm.filter_exits(&over_budget);
                });
                maintained.await;
                if is_due {
                    due = Instant::now() + MAINTENANCE_PERIOD;
                }
            } else {
                drop(vm);
                // Past its budget a VM's rings overflow, which only widens its own bounds.
                sleep(Duration::from_nanos(
                    (read - before) * 1_000_000_000 / SAMPLES_PER_SECOND,
                ))
                .await;
            }
        }
    }
}
