//! The two requests of a session that samples.

use std::sync::Arc;

use vpapi_protocol::{Frame, Refusal, RefusalKind, Samples, SamplingStarted, TakeSamples};

use super::{Reader, Wish, permitted};
use crate::broker::limits::SAMPLES_PER_REQUEST;
use crate::broker::session::{bad_request, failed};
use crate::broker::tenant::Tenant;
use crate::broker::vm::Ticket;

pub async fn start(
    reader: &mut Option<Reader>,
    tenant: &Arc<Tenant>,
    frame: Frame<'_>,
) -> Result<SamplingStarted, Refusal> {
    let request = frame.decode().map_err(bad_request)?;
    let (earlier, vm) = (reader.take(), Arc::clone(&tenant.vm).lock_owned().await);
    let joined = tenant.blocking(vm, move |vm, guest| {
        // Closed here and now, its counter is free for the new one.
        drop(earlier.and_then(|mut earlier| earlier.taps.take()));
        Reader::join(&mut vm.bank, Wish::of(request, guest)?, guest)
    });
    *reader = Some(joined.await.ok_or_else(failed)??);
    Ok(SamplingStarted)
}

pub async fn take(
    reader: &mut Option<Reader>,
    tenant: &Tenant,
    ticket: Option<Ticket>,
    frame: Frame<'_>,
) -> Result<Samples, Refusal> {
    let request: TakeSamples = frame.decode().map_err(bad_request)?;
    // A reload of the policy ends the sampling that it no longer allows.
    permitted(tenant.guest.as_ref()).inspect_err(|_| *reader = None)?;
    let mut vm = tenant.vm.lock().await;
    let placement = ticket.and_then(|ticket| vm.placement(ticket, request.cpu));
    let Some((reader, (vcpu, clock))) = reader.as_mut().zip(placement) else {
        let cause = "the session does not sample, or has no counters open";
        return Err(Refusal::new(RefusalKind::BadRequest, cause));
    };
    let page = reader.take(request, vcpu, clock);
    drop(vm);
    let count = u32::try_from(page.samples.len()).unwrap_or(u32::MAX);
    tenant.pace(count / SAMPLES_PER_REQUEST).await;
    Ok(page)
}
