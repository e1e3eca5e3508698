//! The broker: serves guests their own counts.
//!
//! A connection is a `session`. A VM's sessions share a `counter_pool`, with a `probe` on each vCPU.
//! The probes' records and the sessions' requests go to the crate `vpapi-attribution`. Where the VM
//! has a shared `page`, most reads make no request.

mod attribution;
mod counter;
mod counter_pool;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod guest;
mod hits;
mod limits;
mod max_rate;
mod page;
mod pmu_capacity;
mod probe;
mod refusals;
mod sampler;
mod selection;
mod session;
mod tenant;
mod tracepoints;
mod vm;
mod wire;

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use vpapi_counters::machine::Machine;
use vpapi_protocol::{Hello, Refusal, RefusalKind, Welcome};

pub use self::guest::{CounterBudget, Guest, Meter, Sharing};
pub use self::limits::CONNECTIONS_PER_VM;
pub(crate) use self::page::{LoadedProgram, Page};
pub(crate) use self::probe::{Placement, Probe, RING_RECORDS, Sink};
use self::refusals::bad_request;
use self::session::Session;
use self::tenant::{Tenant, Totals};
pub use self::tracepoints::Tracepoints;
use self::wire::{Output, Wire};

/// Who is at the other end of a connection, as the transport identifies it.
pub struct Caller {
    /// The VM, or why the agent will not serve the caller.
    pub guest: Result<Arc<dyn Guest>, Refusal>,
    /// The connection comes from a port that only the guest's administrator can bind.
    pub privileged: bool,
}

/// The broker's own load and losses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Open connections.
    pub sessions: usize,
    /// Open counters, over all vCPUs.
    pub counters_held: usize,
    /// Timeline records read so far.
    pub samples: u64,
    /// Timeline records that the kernel dropped.
    pub lost_samples: u64,
    /// Connections and requests that were refused.
    pub refusals: u64,
}

/// Serves the connections of every VM.
pub struct Broker {
    tenants: Mutex<HashMap<u64, Arc<Tenant>>>,
    totals: Arc<Totals>,
    refusing: Semaphore,
    /// Hashes a VM's id into its epoch, which so differs between agents and reveals no other VM.
    epochs: RandomState,
    /// Read when the first guest calls, by which time KVM is loaded.
    posts_interrupts: OnceLock<bool>,
}

/// One counted connection of a VM.
struct Admission(Arc<Tenant>);

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Broker {
    /// A broker with no guests.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            tenants: Mutex::default(),
            totals: Arc::default(),
            refusing: Semaphore::new(limits::REFUSING),
            epochs: RandomState::new(),
            posts_interrupts: OnceLock::new(),
        })
    }

    /// The load and losses as of now.
    pub fn stats(&self) -> Stats {
        let tenants = self.tenants();
        Stats {
            sessions: tenants
                .values()
                .map(|tenant| tenant.connections.load(Relaxed))
                .sum(),
            counters_held: tenants
                .values()
                .map(|tenant| tenant.counters_held.load(Relaxed))
                .sum(),
            samples: self.totals.samples.load(Relaxed),
            lost_samples: self.totals.lost_samples.load(Relaxed),
            refusals: self.totals.refusals.load(Relaxed),
        }
    }

    /// Drops all that is kept for the VM with this [`Guest::id`], which has ended. Any
    /// connection that outlives it, and could pass to the next owner of its CID, is answered no more.
    pub fn forget(&self, id: u64) {
        if let Some(tenant) = self.tenants().remove(&id) {
            tenant.forgotten.store(true, Relaxed);
        }
    }

    /// Serves one connection until it ends.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send,
        caller: Caller,
    ) {
        let mut wire = Wire::new(stream);
        let mut output = Output::new();
        let admission = caller.guest.and_then(|guest| self.admit(guest));
        let _permit = match &admission {
            Ok(admission) => {
                let tenant = &admission.0;
                tenant
                    .in_turn(tenant.rate_limit(limits::SLOW_REQUEST))
                    .await;
                None
            }
            Err(refusal) => match self.refusing.try_acquire() {
                Ok(permit) => Some(permit),
                Err(_) => {
                    self.refuse(refusal, &mut output);
                    let _ = wire.send(&mut output).await;
                    return;
                }
            },
        };
        let Ok(Ok(hello)) = timeout(limits::IO_TIMEOUT, wire.receive()).await else {
            return;
        };
        let hello = hello
            .and_then(|frame| frame.decode::<Hello>())
            .map_err(bad_request);
        let greeted = admission.and_then(|admission| {
            hello?.check()?;
            let posts_interrupts = || Machine::this().posts_interrupts();
            output.put(&Welcome {
                epoch: self.epochs.hash_one(admission.0.guest.id()),
                posts_interrupts: *self.posts_interrupts.get_or_init(posts_interrupts),
            })?;
            Ok(admission)
        });
        match greeted {
            Ok(admission) => {
                let mut session = Session::new(Arc::clone(&admission.0), caller.privileged);
                let ended = self
                    .converse(&mut wire, &mut output, &mut session, &admission.0)
                    .await;
                tracing::trace!(vm = ?admission.0.guest.name(), ?ended, "a session has ended");
                session.end().await;
            }
            Err(refusal) => {
                self.refuse(&refusal, &mut output);
                let _ = wire.send(&mut output).await;
            }
        }
    }

    async fn converse(
        &self,
        wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
        output: &mut Output,
        session: &mut Session,
        tenant: &Tenant,
    ) -> io::Result<()> {
        loop {
            let is_pipelined = !output.is_empty() && wire.is_ahead();
            wire.send(output).await?;
            if is_pipelined {
                tenant.delay_pipelined().await;
            }
            match wire.receive().await? {
                _ if tenant.forgotten.load(Relaxed) => return Ok(()),
                Ok(frame) => {
                    if let Err(refusal) = tenant.in_turn(session.answer(frame, output)).await {
                        self.refuse(&refusal, output);
                    }
                }
                // Past a frame of impossible length, the stream cannot be followed.
                Err(error) => {
                    self.refuse(&bad_request(error), output);
                    return wire.send(output).await;
                }
            }
        }
    }

    fn refuse(&self, refusal: &Refusal, output: &mut Output) {
        const CAUSE_CHARS: usize = 400;
        let cause: String = refusal.cause.chars().take(CAUSE_CHARS).collect();
        tracing::debug!(kind = ?refusal.kind, ?cause, "refused");
        self.totals.refusals.fetch_add(1, Relaxed);
        let _ = output.put(&Refusal::new(refusal.kind, cause));
    }

    fn admit(&self, guest: Arc<dyn Guest>) -> Result<Admission, Refusal> {
        let full = |limit: usize, whom: &str| {
            Refusal::new(
                RefusalKind::Limit,
                format!("the agent serves at most {limit} connections of {whom}"),
            )
        };
        let id = guest.id();
        let allowed = guest.connection_limit();
        let mut tenants = self.tenants();
        if let Entry::Vacant(vacant) = tenants.entry(id) {
            // A VM that ended while its caller was identified has been forgotten already.
            guest
                .vcpu_threads()
                .map_err(|error| Refusal::new(RefusalKind::UnknownVm, error.to_string()))?;
            let tenant = Tenant::new(guest, Arc::clone(&self.totals)).map_err(|error| {
                Refusal::new(
                    RefusalKind::Limit,
                    format!("the agent cannot take another VM: {error}"),
                )
            })?;
            vacant.insert(Arc::new(tenant));
        }
        let tenant = &tenants[&id];
        let open = |tenant: &Arc<Tenant>| tenant.connections.load(Relaxed);
        if open(tenant) >= allowed {
            return Err(full(allowed, "this VM"));
        }
        if open(tenant) >= limits::CONNECTIONS_ASSURED
            && tenants.values().map(open).sum::<usize>() >= limits::CONNECTIONS
        {
            return Err(full(limits::CONNECTIONS, "all VMs"));
        }
        tenant.connections.fetch_add(1, Relaxed);
        Ok(Admission(Arc::clone(tenant)))
    }

    fn tenants(&self) -> MutexGuard<'_, HashMap<u64, Arc<Tenant>>> {
        self.tenants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
