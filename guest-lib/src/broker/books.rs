//! Where an event set's spans go in and its counts add up.

use vpapi_protocol::{Mark, Span};

use super::account::{Account, Shared};
use super::laps::{Batch, Kind};
use super::session::Session;
use crate::{Error, Gap};

pub(super) struct Books {
    pub session: Session,
    pub account: Account,
    /// Only for a set that is timed in laps.
    pub batch: Option<Batch>,
    /// The first failure since the session was opened.
    pub failure: Option<Error>,
    pub detail_ms: u32,
}

impl Books {
    pub fn new(session: Session, counters: usize) -> Self {
        Self {
            session,
            account: Account::new(counters),
            batch: None,
            failure: None,
            detail_ms: u32::MAX,
        }
    }

    pub fn push(&mut self, span: Span) {
        if self.session.push(span) {
            self.settle(false, false, None);
        }
    }

    /// Adds the spans so far to the account.
    pub fn settle(&mut self, complete: bool, release: bool, shared: Option<Shared>) {
        match self.session.resolve(complete, release) {
            Ok(resolved) => {
                self.account
                    .add(&resolved.tallies, resolved.trouble, shared);
                self.detail_ms = resolved.detail_ms;
            }
            Err(error) => self.fail(error),
        }
    }

    /// Ends a lap at `mark`. Returns whether that took a round trip.
    #[inline]
    pub fn lap(&mut self, mark: Mark, spans: &[Span], kind: Kind, lost: bool) -> bool {
        let Some(batch) = &mut self.batch else {
            return false;
        };
        for earlier in self.session.unsent_marks() {
            batch.push(earlier, &[], Kind::Aside);
        }
        if !lost && batch.has_room_for(spans) {
            batch.push(mark, spans, kind);
            return false;
        }
        batch.push(mark, &[], Kind::Aside);
        self.settle_lap(spans, kind, lost);
        true
    }

    /// Has a lap counted at once, in as many requests as its spans need.
    #[cold]
    fn settle_lap(&mut self, spans: &[Span], kind: Kind, lost: bool) {
        self.flush(false);
        let Kind::Wanted(shared) = kind else {
            return self.account.clear();
        };
        if lost {
            self.account.lose(Gap::LostRecords);
        }
        spans.iter().for_each(|&span| self.push(span));
        self.settle(true, false, shared);
        if let Some(batch) = &mut self.batch {
            batch.finish(&mut self.account);
        }
    }

    /// Has the laps so far counted. It must come before any other request.
    pub fn flush(&mut self, complete: bool) {
        let Some(batch) = self.batch.as_mut().filter(|batch| !batch.is_empty()) else {
            return;
        };
        for later in self.session.unsent_marks() {
            batch.push(later, &[], Kind::Aside);
        }
        for index in 0..batch.request.spans.len() {
            if let Some(mark) = self.session.visit(batch.request.spans[index].cpu) {
                batch.push(mark, &[], Kind::Aside);
            }
        }
        batch.request.complete = complete;
        let answer = self.session.resolve_laps(&mut batch.request);
        batch.book(answer.as_ref().ok(), &mut self.account);
        if let Err(error) = answer {
            self.fail(error);
        }
    }

    fn fail(&mut self, error: Error) {
        self.account.lose(Gap::BrokerLost);
        self.failure.get_or_insert(error);
    }
}
