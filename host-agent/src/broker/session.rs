//! One connection's requests, after its handshake.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use vpapi_attribution::{Batch, Request};
use vpapi_counters::catalog::{self, NativeInfo};
use vpapi_counters::clock;
use vpapi_protocol::limits::MAX_TALLIES;
use vpapi_protocol::{
    Check, Describe, Described, EventPage, FigureList, Figures, FiguresSelected, Frame,
    GetMaxRates, Layout, ListEvents, ListFigures, MAX_FRAME, Message, NativeEvent, Nudge, Open,
    Opened, Ping, Pong, ReadFigures, Refusal, RefusalKind, Resolve, Resolved, Samples,
    SamplingStarted, SelectFigures, StartSampling, TakeSamples, Times, VmTimes,
};

use super::limits::{SAMPLES_PER_REQUEST, SLOW_REQUEST};
use super::max_rate;
use super::probe::Detail;
use super::refusals::{bad_request, failed, not_open};
use super::sampler::reader::Reader;
use super::sampler::streams::{Sampling, permitted};
use super::selection;
use super::tenant::Tenant;
use super::vm::Lease;
use super::wire::Output;

pub struct Session {
    tenant: Arc<Tenant>,
    privileged: bool,
    /// While it has counters open.
    lease: Option<Lease>,
    figures: Vec<String>,
    samples: Option<Reader>,
    /// When the previous reply was ready.
    replied: u64,
    described: Describe,
    /// Some of its marks have been nudges.
    has_nudges: bool,
}

impl Session {
    pub fn new(tenant: Arc<Tenant>, privileged: bool) -> Self {
        Self {
            tenant,
            privileged,
            lease: None,
            figures: Vec::new(),
            samples: None,
            replied: 0,
            described: Describe::default(),
            has_nudges: false,
        }
    }

    /// Puts the answer to `frame` in `output`, or refuses.
    pub async fn answer(&mut self, frame: Frame<'_>, output: &mut Output) -> Result<(), Refusal> {
        let arrived = clock::perf();
        let quick = [Resolve::TAG, Nudge::TAG, Ping::TAG].contains(&frame.tag);
        self.tenant
            .rate_limit(if quick { 1 } else { SLOW_REQUEST })
            .await;
        let guest = self.tenant.guest.as_ref();
        let answered = match frame.tag {
            Nudge::TAG => return Ok(()),
            Ping::TAG => output.put(&Pong),
            Resolve::TAG => {
                let request: Resolve = frame.decode().map_err(bad_request)?;
                if request.intervals.len() > 1 {
                    self.tenant.rate_limit(SLOW_REQUEST - 1).await;
                }
                let answer = self.count(Batch::from(&request), request.release, arrived);
                output.put(&answer.await?)
            }
            Check::TAG => output.put(&self.check(frame).await?),
            Describe::TAG => {
                self.described = frame.decode().map_err(bad_request)?;
                self.tell_detail().await;
                output.put(&Described)
            }
            GetMaxRates::TAG => {
                let GetMaxRates(wanted) = frame.decode().map_err(bad_request)?;
                let plan = selection::plan(&wanted, guest, self.privileged)?;
                let rates = tokio::task::spawn_blocking(move || max_rate::in_tasks(&plan));
                output.put(&rates.await.or(Err(failed()))?)
            }
            Open::TAG => output.put(&self.open(frame).await?),
            Times::TAG => output.put(&self.times(frame).await?),
            ListEvents::TAG => {
                let ListEvents { skip } = frame.decode().map_err(bad_request)?;
                output.put(
                    &tokio::task::spawn_blocking(move || event_page(skip))
                        .await
                        .or(Err(failed()))?,
                )
            }
            ListFigures::TAG => output.put(&FigureList(guest.figures())),
            SelectFigures::TAG => {
                let SelectFigures(names) = frame.decode().map_err(bad_request)?;
                self.read_figures(names.to_vec()).await?;
                self.figures = names.to_vec();
                output.put(&FiguresSelected)
            }
            ReadFigures::TAG => output.put(&self.read_figures(self.figures.clone()).await?),
            StartSampling::TAG => output.put(&self.start_sampling(frame).await?),
            TakeSamples::TAG => output.put(&self.take_samples(frame).await?),
            tag => Err(Refusal::new(
                RefusalKind::BadRequest,
                format!("this agent does not know message {tag:#06x}"),
            )),
        };
        if [Resolve::TAG, Open::TAG].contains(&frame.tag) {
            self.replied = clock::perf();
        }
        answered
    }

    async fn check(&self, frame: Frame<'_>) -> Result<Layout, Refusal> {
        let Check(wanted) = frame.decode().map_err(bad_request)?;
        let privileged = self.privileged;
        let vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        let checked = self.tenant.blocking(vm, move |vm, guest| {
            let plan = selection::plan(&wanted, guest, privileged)?;
            vm.with_room(|vm| vm.pool.check(&plan, wanted.multiplex, guest))?;
            Ok(selection::layout(&plan))
        });
        checked.await.ok_or_else(failed)?
    }

    /// Off the threads that serve other VMs, since it may wait for the VMM.
    async fn read_figures(&self, names: Vec<String>) -> Result<Figures, Refusal> {
        let guest = Arc::clone(&self.tenant.guest);
        let figures = tokio::task::spawn_blocking(move || guest.read_figures(&names));
        let figures = figures.await.or(Err(failed()))??;
        Ok(Figures(figures.into_iter().collect()))
    }

    async fn times(&self, frame: Frame<'_>) -> Result<VmTimes, Refusal> {
        let request: Times = frame.decode().map_err(bad_request)?;
        let vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        let times = if request.has_page && vm.is_page_due() {
            let times = self.tenant.blocking(vm, move |vm, guest| {
                vm.find_page(guest);
                vm.times(&request, guest)
            });
            times.await.ok_or_else(failed)?
        } else {
            vm.times(&request, self.tenant.guest.as_ref())
        };
        times.map_err(|error| {
            let cause = format!("steal cannot be read: {error}");
            Refusal::new(RefusalKind::Unavailable, cause)
        })
    }

    async fn open(&mut self, frame: Frame<'_>) -> Result<Opened, Refusal> {
        let request: Open = frame.decode().map_err(bad_request)?;
        let guest = self.tenant.guest.as_ref();
        let plan = selection::plan(&request.selection, guest, self.privileged)?;
        let mut vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        if let Some(earlier) = vm.session(self.lease.take()) {
            vm.close(earlier);
        }
        let finds_page = request.has_page && vm.is_page_due();
        let (lease, opened) = if vm.pool.has(&plan, request.selection.multiplex) && !finds_page {
            let opened = vm.open(&plan, &request, guest);
            drop(vm);
            opened?
        } else {
            let opened = self.tenant.blocking(vm, move |vm, guest| {
                if finds_page {
                    vm.find_page(guest);
                }
                vm.open(&plan, &request, guest)
            });
            opened.await.ok_or_else(failed)??
        };
        self.lease = Some(lease);
        self.tell_detail().await;
        Ok(opened)
    }

    /// Tells the VM which exits this session needs, and has them sampled from now on.
    async fn tell_detail(&self) {
        let detail = match (self.described.totals_only, self.has_nudges) {
            (true, false) => Detail::Marks,
            (true, true) | (false, false) => Detail::Switches,
            (false, true) => Detail::All,
        };
        let mut vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        if let Some(session) = vm.session(self.lease) {
            vm.set_detail(session, detail);
        }
        if vm.has_stale_filter() {
            self.tenant.blocking(vm, |vm, _| vm.filter_exits(&[])).await;
        }
    }

    /// Answers a request for counts. With `release`, that ends the session's counting.
    async fn count(
        &mut self,
        mut batch: Batch,
        release: bool,
        arrived: u64,
    ) -> Result<Resolved, Refusal> {
        let replied = self.replied;
        batch.marks_interrupt = self.described.marks_interrupt;
        if !self.has_nudges && batch.has_nudges() {
            self.has_nudges = true;
            self.tell_detail().await;
        }
        let mut vm = self.tenant.vm.lock().await;
        let session = vm.session(self.lease).ok_or_else(not_open)?;
        let counters = vm.pool.attribution.vm.counters(session).count();
        if batch.answered_intervals() * counters > MAX_TALLIES {
            let cause = format!("an answer holds at most {MAX_TALLIES} tallies");
            return Err(Refusal::new(RefusalKind::Limit, cause));
        }
        let answer = vm
            .answer(Request {
                session,
                replied,
                arrived,
                batch,
            })
            .await;
        if release {
            self.lease = None;
            vm.close(session);
        }
        answer.ok_or_else(not_open)
    }

    async fn start_sampling(&mut self, frame: Frame<'_>) -> Result<SamplingStarted, Refusal> {
        let request = frame.decode().map_err(bad_request)?;
        let earlier = self.samples.take();
        let vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        let joined = self.tenant.blocking(vm, move |vm, guest| {
            if let Some(reader) = earlier {
                reader.close();
            }
            vm.close_stopped(false);
            Reader::join(&mut vm.pool, Sampling::of(request, guest)?, guest)
        });
        self.samples = Some(joined.await.ok_or_else(failed)??);
        Ok(SamplingStarted)
    }

    async fn take_samples(&mut self, frame: Frame<'_>) -> Result<Samples, Refusal> {
        let request: TakeSamples = frame.decode().map_err(bad_request)?;
        // A reload of the policy ends the sampling that it no longer allows.
        permitted(self.tenant.guest.as_ref()).inspect_err(|_| self.samples = None)?;
        let mut locked = self.tenant.vm.lock().await;
        let session = locked.session(self.lease);
        let vm = &mut locked.pool.attribution.vm;
        let vcpu = vm.vcpus().id_of(request.cpu);
        let clock = session.and_then(|id| vm.clock(id));
        let Some((reader, clock)) = self.samples.as_mut().zip(clock) else {
            let cause = "the session does not sample, or has no counters open";
            return Err(Refusal::new(RefusalKind::BadRequest, cause));
        };
        let page = reader.take(request, vcpu, clock);
        drop(locked);
        let count = u32::try_from(page.samples.len()).unwrap_or(u32::MAX);
        self.tenant.rate_limit(count / SAMPLES_PER_REQUEST).await;
        Ok(page)
    }

    /// Gives back what the session holds.
    pub async fn end(self) {
        let mut vm = self.tenant.vm.lock().await;
        if let Some(session) = vm.session(self.lease) {
            vm.close(session);
        }
        if self.tenant.connections.load(Relaxed) == 1 {
            vm.drop_page();
        }
    }
}

/// As many of the host's native events after the first `skip` as fit in a frame.
fn event_page(skip: u32) -> EventPage {
    const DESCRIPTION_CHARS: usize = 200;
    static EVENTS: OnceLock<Vec<NativeInfo>> = OnceLock::new();
    let short = |text: &str| text.chars().take(DESCRIPTION_CHARS).collect::<String>();
    let mut page = Vec::new();
    let mut room = MAX_FRAME / 2;
    for event in EVENTS
        .get_or_init(catalog::natives)
        .iter()
        .skip(skip as usize)
    {
        let mut size = event.name.len() + DESCRIPTION_CHARS;
        let masks = event
            .masks
            .iter()
            .map(|(name, description)| (name.clone(), short(description)));
        let masks = masks.take_while(|(name, description)| {
            size += name.len() + description.len() + 4;
            size < MAX_FRAME / 2
        });
        page.push(NativeEvent {
            name: event.name.clone(),
            description: short(&event.description),
            masks: masks.collect(),
        });
        room = room.saturating_sub(size);
        if room < MAX_FRAME / 16 {
            break;
        }
    }
    EventPage(page)
}
