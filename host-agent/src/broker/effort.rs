//! Cuts a long computation into slices, between which the thread serves other VMs.

use std::task::{Context, Poll, Waker};

/// Steps in a slice. A step is about the work on one run of a timeline.
const SLICE: usize = 512;
/// The steps that it takes to place a guest's time on the host's clock.
pub const PLACING: usize = 48;

#[derive(Default)]
pub struct Effort {
    steps: usize,
}

impl Effort {
    /// The most steps that are worth taking between two calls of [`Effort::spend`].
    pub const STRIDE: usize = SLICE / 2;

    #[inline(always)]
    pub async fn spend(&mut self, steps: usize) {
        self.steps += steps;
        if self.steps >= SLICE {
            self.steps = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// Runs a computation to its end without a pause, and gives the number of its slices too.
pub fn finish<T>(computation: impl Future<Output = T>) -> (T, usize) {
    let (mut computation, mut slices) = (std::pin::pin!(computation), 0);
    loop {
        slices += 1;
        let polled = (computation.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
        if let Poll::Ready(outcome) = polled {
            return (outcome, slices);
        }
    }
}
