//! One connection's requests, after its handshake.

use std::sync::{Arc, OnceLock};

use vpapi_counters::catalog::{self, NativeInfo};
use vpapi_counters::clock;
use vpapi_protocol::limits::MAX_LAP_TALLIES;
use vpapi_protocol::{
    Check, CodecError, EventPage, FigureList, Figures, FiguresSelected, Frame, Layout, ListEvents,
    ListFigures, MAX_FRAME, Message, NativeEvent, Nudge, Open, Opened, Ping, Pong, ReadFigures,
    Refusal, RefusalKind, Resolve, ResolveLaps, SelectFigures, StartSampling, TakeSamples, Times,
};

use super::lane::Arrival;
use super::limits::SLOW_REQUEST;
use super::sampler::{self, Reader};
use super::selection;
use super::tenant::Tenant;
use super::vm::Ticket;
use super::wire::Output;

pub struct Session {
    tenant: Arc<Tenant>,
    privileged: bool,
    ticket: Option<Ticket>,
    figures: Vec<String>,
    samples: Option<Reader>,
    /// When the previous reply was ready.
    replied: u64,
}

pub fn bad_request(error: CodecError) -> Refusal {
    Refusal::new(RefusalKind::BadRequest, error.to_string())
}

pub fn failed() -> Refusal {
    Refusal::new(
        RefusalKind::Failed,
        "the agent failed while it worked on the request",
    )
}

fn closed() -> Refusal {
    Refusal::new(RefusalKind::BadRequest, "the session has no counters open")
}

impl Session {
    pub fn new(tenant: Arc<Tenant>, privileged: bool) -> Self {
        Self {
            tenant,
            privileged,
            ticket: None,
            figures: Vec::new(),
            samples: None,
            replied: 0,
        }
    }

    /// Puts the answer to `frame` in `output`, or refuses.
    pub async fn answer(&mut self, frame: Frame<'_>, output: &mut Output) -> Result<(), Refusal> {
        let arrival = Arrival {
            replied: self.replied,
            arrived: clock::raw(),
        };
        let quick = [Resolve::TAG, Nudge::TAG, Ping::TAG].contains(&frame.tag);
        self.tenant.pace(if quick { 1 } else { SLOW_REQUEST }).await;
        let guest = self.tenant.guest.as_ref();
        let answered = match frame.tag {
            Nudge::TAG => return Ok(()),
            Ping::TAG => output.put(&Pong),
            Resolve::TAG => self.resolve(frame, arrival, output).await,
            ResolveLaps::TAG => self.resolve_laps(frame, arrival, output).await,
            Check::TAG => output.put(&self.check(frame).await?),
            Open::TAG => output.put(&self.open(frame).await?),
            Times::TAG => {
                let times = self
                    .tenant
                    .vm
                    .lock()
                    .await
                    .times(&frame.decode().map_err(bad_request)?, guest);
                output.put(&times.map_err(|error| {
                    Refusal::new(
                        RefusalKind::Unavailable,
                        format!("steal cannot be read: {error}"),
                    )
                })?)
            }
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
                names
                    .iter()
                    .try_for_each(|name| guest.figure(name).map(drop))?;
                self.figures = names.to_vec();
                output.put(&FiguresSelected)
            }
            ReadFigures::TAG => output.put(&Figures(
                self.figures
                    .iter()
                    .map(|name| guest.figure(name))
                    .collect::<Result<_, _>>()?,
            )),
            StartSampling::TAG => {
                output.put(&sampler::start(&mut self.samples, &self.tenant, frame).await?)
            }
            TakeSamples::TAG => {
                let taken = sampler::take(&mut self.samples, &self.tenant, self.ticket, frame);
                output.put(&taken.await?)
            }
            tag => Err(Refusal::new(
                RefusalKind::BadRequest,
                format!("this agent does not know message {tag:#06x}"),
            )),
        };
        if [Resolve::TAG, ResolveLaps::TAG, Open::TAG].contains(&frame.tag) {
            self.replied = clock::raw();
        }
        answered
    }

    async fn check(&self, frame: Frame<'_>) -> Result<Layout, Refusal> {
        let (Check(wanted), privileged) = (frame.decode().map_err(bad_request)?, self.privileged);
        let vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        let checked = self.tenant.blocking(vm, move |vm, guest| {
            let plan = selection::plan(&wanted, guest, privileged)?;
            vm.bank.check(&plan, wanted.multiplex, guest)?;
            Ok(selection::layout(&plan))
        });
        checked.await.ok_or_else(failed)?
    }

    async fn open(&mut self, frame: Frame<'_>) -> Result<Opened, Refusal> {
        let Open {
            selection: wanted,
            mark_table,
        } = frame.decode().map_err(bad_request)?;
        let guest = self.tenant.guest.as_ref();
        let (plan, multiplex) = (
            selection::plan(&wanted, guest, self.privileged)?,
            wanted.multiplex,
        );
        let layout = selection::layout(&plan);
        let mut vm = Arc::clone(&self.tenant.vm).lock_owned().await;
        self.ticket
            .take()
            .into_iter()
            .for_each(|ticket| vm.close(ticket));
        let (ticket, mut head) = if vm.bank.has(&plan, multiplex) {
            vm.open(&plan, multiplex, mark_table, guest)?
        } else {
            let opened = self.tenant.blocking(vm, move |vm, guest| {
                vm.open(&plan, multiplex, mark_table, guest)
            });
            opened.await.ok_or_else(failed)??
        };
        self.ticket = Some(ticket);
        head.fingerprint = layout.fingerprint();
        Ok(Opened { head, layout })
    }

    async fn resolve(
        &mut self,
        frame: Frame<'_>,
        arrival: Arrival,
        output: &mut Output,
    ) -> Result<(), Refusal> {
        let ticket = self.ticket.ok_or_else(closed)?;
        let mut vm = self.tenant.vm.lock().await;
        let request: Resolve = frame.decode().map_err(bad_request)?;
        let resolved = vm
            .resolve(ticket, &request, arrival)
            .await
            .ok_or_else(closed)?;
        if request.release {
            self.ticket = None;
            vm.close(ticket);
        }
        output.put(&resolved)
    }

    async fn resolve_laps(
        &mut self,
        frame: Frame<'_>,
        arrival: Arrival,
        output: &mut Output,
    ) -> Result<(), Refusal> {
        let ticket = self.ticket.ok_or_else(closed)?;
        let mut vm = self.tenant.vm.lock().await;
        let request: ResolveLaps = frame.decode().map_err(bad_request)?;
        let wanted = request.laps.iter().filter(|lap| lap.spans > 0).count();
        if wanted * vm.counters(ticket) > MAX_LAP_TALLIES {
            let cause = format!("an answer holds at most {MAX_LAP_TALLIES} tallies");
            return Err(Refusal::new(RefusalKind::Limit, cause));
        }
        output.put(
            &vm.resolve_laps(ticket, &request, arrival)
                .await
                .ok_or_else(closed)?,
        )
    }

    /// Gives back what the session holds.
    pub async fn end(self) {
        if let Some(ticket) = self.ticket {
            self.tenant.vm.lock().await.close(ticket);
        }
    }
}

/// As many of the host's native events after the first `skip` as fit in a frame.
fn event_page(skip: u32) -> EventPage {
    const DESCRIPTION_CHARS: usize = 200;
    static EVENTS: OnceLock<Vec<NativeInfo>> = OnceLock::new();
    let short = |text: &str| text.chars().take(DESCRIPTION_CHARS).collect::<String>();
    let (mut page, mut room) = (Vec::new(), MAX_FRAME / 2);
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
