//! Measuring a set's own cost through the C functions, so that theirs is left out too.

use std::ffi::c_int;
use std::hint::black_box;

use vpapi::{Call, OwnCost};

use super::counting::{PAPI_accum, PAPI_read, PAPI_reset, PAPI_start, PAPI_stop};
use crate::abi::PAPI_OK;
use crate::boundary::{Outcome, Pointer};
use crate::sets;

/// If this fails, the start that follows fails in the same way and reports it.
#[inline]
pub fn measure_if_wanted(handle: c_int) -> Outcome {
    let events = sets::with(handle, |set| {
        let wanted = set.inner().lacks_own_costs() && !set.codes().is_empty();
        Ok(wanted.then(|| set.codes().len()))
    })?;
    events.map_or(Ok(()), |events| measure(handle, events))
}

#[cold]
fn measure(handle: c_int, events: usize) -> Outcome {
    sets::with(handle, |set| set.set_own_costs(Some(&[])))?;
    // Through pointers, as a program calls them, so that none is inlined here.
    let [start, reset] = black_box([PAPI_start, PAPI_reset]);
    let [read, accum, stop] = black_box([PAPI_read, PAPI_accum, PAPI_stop]);
    let costs = OwnCost::measure(
        events,
        #[inline(always)]
        |call, values| {
            let values = Pointer::array(values);
            let status = match call {
                Call::Start => start(handle),
                Call::Read => read(handle, values),
                Call::Accumulate => accum(handle, values),
                Call::Reset => reset(handle),
                Call::Stop => stop(handle, values),
            };
            if status == PAPI_OK { Ok(()) } else { Err(()) }
        },
    );
    sets::with(handle, |set| set.set_own_costs(costs.as_deref().ok()))
}
