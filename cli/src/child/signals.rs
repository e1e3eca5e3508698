//! The signals that reach this process while a command runs. The command gets each of them once.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use rustix::process::{getpid, kill_process};

use super::inheritance::is_ignored;
use super::witness::Witness;

const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// With the real-time signals, these are the others that users and schedulers send to a job.
const OTHERS: [i32; 6] = [
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGXCPU,
    libc::SIGURG,
    libc::SIGWINCH,
];
/// Slurm and systemd signal a job's processes one by one, so the witness's turn may come later.
const GRACE: Duration = Duration::from_millis(10);
/// In a storm of signals, the witness is replaced at most this often before they are passed on.
const MAX_ROUNDS: usize = 16;

static IS_WOKEN: AtomicBool = AtomicBool::new(false);

/// Ends the present or the next wait for a command early. Any thread may call this.
pub fn wake() {
    IS_WOKEN.store(true, Ordering::SeqCst);
    let _ = kill_process(getpid(), rustix::process::Signal::CHILD);
}

/// Whether [`wake`] has been called since the previous call.
pub(super) fn was_woken() -> bool {
    IS_WOKEN.swap(false, Ordering::SeqCst)
}

/// Signals that are blocked in this process, to be taken one at a time.
pub struct Signals {
    blocked: libc::sigset_t,
    /// The first signal that asked this process to end.
    pub ending: Option<i32>,
}

#[derive(Clone, Copy)]
pub(super) struct Signal {
    number: i32,
    is_from_terminal: bool,
}

impl Signals {
    /// Must come before any thread is started, so that all of them inherit the mask.
    pub fn block() -> Self {
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        // SAFETY: all zeroes are a valid set, and the calls get valid sets and signal numbers.
        unsafe {
            let mut blocked = mem::zeroed();
            // If it were ignored, children would vanish without a status. Their stops, of which a
            // profile makes many, wake nobody.
            let mut default: libc::sigaction = mem::zeroed();
            default.sa_flags = libc::SA_NOCLDSTOP;
            libc::sigaction(libc::SIGCHLD, &raw const default, ptr::null_mut());
            libc::sigaddset(&raw mut blocked, libc::SIGCHLD);
            for signal in ENDING.into_iter().chain(OTHERS).chain(real_time) {
                if !is_ignored(signal) {
                    libc::sigaddset(&raw mut blocked, signal);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, ptr::null_mut());
            Self {
                blocked,
                ending: None,
            }
        }
    }

    /// Waits for one signal, and passes it on to nobody.
    pub fn discard(&mut self, until: Instant) {
        self.take(Some(until));
    }

    fn take(&mut self, until: Option<Instant>) -> Option<Signal> {
        let timeout = until.map(|until| {
            let left = until.saturating_duration_since(Instant::now());
            libc::timespec {
                tv_sec: left.as_secs().cast_signed(),
                tv_nsec: left.subsec_nanos().into(),
            }
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the pointers are valid or null, and all zeroes are a valid `siginfo_t`.
        let (number, code) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let number = libc::sigtimedwait(&raw const self.blocked, &raw mut info, timeout);
            (number, info.si_code)
        };
        if ENDING.contains(&number) {
            self.ending.get_or_insert(number);
        }
        let is_from_terminal =
            code == libc::SI_KERNEL && [libc::SIGINT, libc::SIGQUIT].contains(&number);
        (number > 0).then_some(Signal {
            number,
            is_from_terminal,
        })
    }

    /// Waits for a signal, and sends it to `child` unless that has had it too.
    pub(super) fn pass_on(
        &mut self,
        child: i32,
        witness: &mut Option<Witness>,
        until: Option<Instant>,
    ) {
        let is_for_child = |signal: &Signal| signal.number != libc::SIGCHLD;
        let Some(first) = self.take(until).filter(is_for_child) else {
            return;
        };
        thread::sleep(GRACE);
        let mut signals = vec![first];
        let mut of_the_group = 0;
        // Nothing clears a witness's signals, so a new one takes its place. It starts before the
        // rest of ours are taken, so that every signal to the group is seen by one of the two.
        for _ in 0..MAX_ROUNDS {
            let mut old = None;
            if witness
                .as_ref()
                .is_some_and(|witness| witness.received() != 0)
            {
                old = mem::replace(witness, Witness::start());
            }
            while let Some(signal) = self.take(Some(Instant::now())) {
                signals.extend(Some(signal).filter(is_for_child));
            }
            of_the_group |= old.map_or(0, |old| old.received());
            if witness
                .as_ref()
                .is_none_or(|witness| witness.received() == 0)
            {
                break;
            }
        }
        // SAFETY: the calls take numbers. The child is not reaped, so its id is its own.
        unsafe {
            let is_in_our_group = libc::getpgid(child) == libc::getpgrp();
            for Signal {
                number,
                is_from_terminal,
            } in signals
            {
                let reached_group = is_from_terminal || of_the_group >> (number - 1) & 1 == 1;
                if !(reached_group && is_in_our_group) {
                    libc::kill(child, number);
                }
            }
        }
    }
}
