//! The one signal of overflows: its handler, its senders, and whom it is for in each thread.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::Duration;
use std::{io, mem, ptr};

use super::dispatch::Dispatcher;
use crate::sys::fork::Generation;
use crate::{Error, ErrorKind, Result};

/// Sets with overflows that one thread can run at once.
const SETS: usize = 16;
/// A thread that finds the next signal waiting this often in a row runs nothing but handlers.
const BEHIND: u32 = 16;
/// The most waiting signals that are then thrown away.
const BACKLOG: usize = 100_000;

// The libc crate lacks these on some targets.
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;
const POLL_IN: c_int = 1;

/// The signal that overflows are delivered in, which is PAPI's too.
pub fn overflow_signal() -> c_int {
    libc::SIGRTMIN() + 2
}

/// Where a thread was when a signal came, and why it came.
#[derive(Clone, Copy)]
pub(super) struct Interruption {
    /// The counter that overflowed, if one did.
    pub descriptor: Option<c_int>,
    pub address: u64,
    pub context: *mut c_void,
}

thread_local! {
    // Neither has a destructor, so the handler can use them even as the thread ends.
    /// Each is null, or holds one count of an `Arc`. Only this thread touches them.
    static LISTENERS: [AtomicPtr<Dispatcher>; SETS] =
        const { [const { AtomicPtr::new(ptr::null_mut()) }; SETS] };
    static LATE: AtomicU32 = const { AtomicU32::new(0) };
    static FAREWELL: Farewell = const { Farewell };
}

struct Farewell;

impl Drop for Farewell {
    fn drop(&mut self) {
        forget(|_| true);
    }
}

fn checked(status: c_int) -> io::Result<()> {
    match status {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Installs the handler, which then stays: a signal can outlive whatever sent it.
pub(super) fn install() -> Result<()> {
    let ours = on_signal as *const () as usize;
    // SAFETY: all zeroes are a valid action, and the handler has the type that SA_SIGINFO means.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(overflow_signal(), ptr::null(), &raw mut action);
        if ![libc::SIG_DFL, libc::SIG_IGN, ours].contains(&action.sa_sigaction) {
            let cause = "overflows need the signal SIGRTMIN+2, and the program handles it itself";
            return Err(Error::new(ErrorKind::Conflict, cause));
        }
        (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_SIGINFO | libc::SA_RESTART);
        checked(libc::sigaction(
            overflow_signal(),
            &raw const action,
            ptr::null_mut(),
        ))
    }
    .map_err(|error| Error::system("handle the overflow signal", error))
}

/// Has the calling thread's signals go to `dispatcher` too.
pub(super) fn listen(dispatcher: &Arc<Dispatcher>) -> Result<()> {
    let _ = FAREWELL.try_with(|_| ());
    forget(|listener| !listener.is_active());
    undisturbed(|| {
        LISTENERS.with(|listeners| {
            let free = listeners.iter().find(|own| own.load(SeqCst).is_null());
            let cause = "a thread runs at most 16 event sets with overflows";
            let free = free.ok_or(Error::new(ErrorKind::Limit, cause))?;
            free.store(Arc::into_raw(Arc::clone(dispatcher)).cast_mut(), SeqCst);
            Ok(())
        })
    })
}

/// Takes the chosen listeners off the calling thread's list.
pub(super) fn forget(chosen: impl Fn(&Dispatcher) -> bool) {
    undisturbed(|| {
        each_slot(|slot, listener| {
            if chosen(listener) {
                // SAFETY: the slot is full, and its count is ours once it is empty.
                drop(unsafe { Arc::from_raw(slot.swap(ptr::null_mut(), SeqCst)) });
            }
        });
    });
}

/// Runs `work` with the signal blocked, as it is in the handler.
fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes are a valid set, and both sets outlive the calls.
    unsafe {
        let (mut ours, mut before) = mem::zeroed();
        libc::sigaddset(&raw mut ours, overflow_signal());
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const ours, &raw mut before);
        let outcome = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
        outcome
    }
}

/// The signal must be blocked. `visit` may empty slots, since it is lent a count of its own.
fn each_slot(mut visit: impl FnMut(&AtomicPtr<Dispatcher>, &Dispatcher)) {
    LISTENERS.with(|listeners| {
        for slot in listeners {
            let held = slot.load(SeqCst);
            if !held.is_null() {
                // SAFETY: the slot has a count, and no handler can take that away meanwhile.
                let listener = unsafe {
                    Arc::increment_strong_count(held);
                    Arc::from_raw(held)
                };
                visit(slot, &listener);
            }
        }
    });
}

fn descriptor(info: &libc::siginfo_t) -> Option<c_int> {
    // SAFETY: with this code, the kernel has put a band and then the descriptor after the first
    // 16 bytes. The structure has 128.
    (info.si_code == POLL_IN).then(|| unsafe { ptr::from_ref(info).cast::<c_int>().add(6).read() })
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid signal and context, and errno is this thread's.
    let (info, machine, errno) = unsafe {
        let machine = &(*context.cast::<libc::ucontext_t>()).uc_mcontext;
        (&*info, machine, *libc::__errno_location())
    };
    let interruption = Interruption {
        descriptor: descriptor(info),
        #[cfg(target_arch = "aarch64")]
        address: machine.pc,
        #[cfg(target_arch = "x86_64")]
        address: machine.gregs[libc::REG_RIP as usize].cast_unsigned(),
        context,
    };
    each_slot(|_, listener| listener.interrupted(interruption));

    let late = LATE.with(|late| {
        let count = if is_pending() {
            late.load(SeqCst) + 1
        } else {
            0
        };
        late.store(count % BEHIND, SeqCst);
        count
    });
    if late == BEHIND {
        each_slot(|_, listener| listener.slow_down());
        // The signals can come faster than they are taken, until the next slowing down.
        for info in std::iter::from_fn(take_pending).take(BACKLOG) {
            each_slot(|_, listener| listener.missed(descriptor(&info)));
        }
    }
    each_slot(|_, listener| listener.wind_timer());
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

fn is_pending() -> bool {
    // SAFETY: all zeroes are a valid set, which the first call fills in.
    unsafe {
        let mut pending = mem::zeroed();
        libc::sigpending(&raw mut pending);
        libc::sigismember(&raw const pending, overflow_signal()) == 1
    }
}

fn take_pending() -> Option<libc::siginfo_t> {
    // SAFETY: all zeroes are a valid set, signal and time.
    unsafe {
        let (mut ours, mut info, at_once) = mem::zeroed();
        libc::sigaddset(&raw mut ours, overflow_signal());
        (libc::sigtimedwait(&raw const ours, &raw mut info, &raw const at_once) > 0).then_some(info)
    }
}

/// Runs the handler now, unless the thread blocks the signal.
pub(super) fn raise() {
    // SAFETY: takes no pointer.
    unsafe { libc::raise(overflow_signal()) };
}

/// Has each overflow of a perf event signal the calling thread, or no longer.
pub(super) fn set_signalling(event: BorrowedFd<'_>, on: bool) -> io::Result<()> {
    let (event, owner) = (event.as_raw_fd(), [F_OWNER_TID, thread_id()]);
    // SAFETY: `owner` has the layout of `f_owner_ex`, and the other calls take numbers.
    unsafe {
        checked(libc::fcntl(event, libc::F_SETFL, 0))?;
        if on {
            checked(libc::fcntl(event, F_SETOWN_EX, &raw const owner))?;
            checked(libc::fcntl(event, F_SETSIG, overflow_signal()))?;
            checked(libc::fcntl(event, libc::F_SETFL, libc::O_ASYNC))?;
        }
    }
    Ok(())
}

fn thread_id() -> c_int {
    rustix::thread::gettid().as_raw_pid()
}

/// Signals the thread that made it, when that has run for some time. It never ends a sleep.
pub(super) struct Timer {
    /// The kernel's id. A child does not inherit it, and may get the same for another timer.
    id: c_int,
    generation: Generation,
    after: libc::timespec,
}

impl Timer {
    pub fn new(after: Duration) -> io::Result<Self> {
        let mut id: c_int = 0;
        // SAFETY: all zeroes are a valid `sigevent`, and the kernel writes one int to `id`.
        let status = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, overflow_signal());
            event.sigev_notify_thread_id = thread_id();
            let clock = libc::CLOCK_THREAD_CPUTIME_ID;
            libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id)
        };
        if status < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            id,
            generation: Generation::now(),
            after: libc::timespec {
                tv_sec: after.as_secs().try_into().unwrap_or(i64::MAX),
                tv_nsec: after.subsec_nanos().into(),
            },
        })
    }

    /// It rings once. Wound after the handlers, it leaves the program time however slow they are.
    pub fn wind(&self) {
        let once = libc::itimerspec {
            it_interval: libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
            it_value: self.after,
        };
        // SAFETY: the kernel only reads `once`.
        unsafe {
            libc::syscall(
                libc::SYS_timer_settime,
                self.id,
                0,
                &raw const once,
                0_usize,
            )
        };
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: takes no pointer.
            unsafe { libc::syscall(libc::SYS_timer_delete, self.id) };
        }
    }
}
