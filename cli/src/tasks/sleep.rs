//! What a sleeping thread waits for, by its system call and the file that this names.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use vpapi_counters::host::task_ids;
use vpapi_counters::machine::Machine;

use super::call::Call;

/// Of a process that polls, so many descriptors are looked at.
const POLLED: usize = 64;
/// Parts of the names of the kernel's functions that wait for free memory, or for swap.
const RECLAIM: [&str; 5] = ["swap", "reclaim", "shrink", "mem_cgroup", "compact"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// With the file, if the call names one.
    Disk(Option<PathBuf>),
    /// A page is read from a file or from swap.
    Fault,
    Reclaim,
    /// With the process, and the inodes of the sockets.
    Network(i32, Vec<u64>),
    /// Also a Unix socket.
    Pipe,
    Lock,
    Timer,
    /// A terminal, or another device.
    Device,
    /// The end of another process, or a signal.
    Child,
    Unknown,
}

impl Sleep {
    /// For a thread of the process `pid`, at `thread` under `/proc`. The sleep `is_deep` in state `D`.
    pub fn of(pid: i32, thread: &Path, is_deep: bool) -> Option<Self> {
        let files = Machine::at(thread);
        let line = files.text("syscall");
        if line == Call::RUNNING {
            // A fast disk has answered since its state was read.
            return is_deep.then_some(Self::Disk(None));
        }
        if is_deep
            && RECLAIM
                .iter()
                .any(|part| files.text("wchan").contains(part))
        {
            return Some(Self::Reclaim);
        }
        let call = Call::parse(&line);
        let call = call.as_ref().map(|call| (call.number, &call.arguments[..]));
        Some(match call {
            Some((None, _)) if is_deep => Self::Fault,
            Some((Some(number), &[first, second, ..])) => {
                Self::in_call(number, [first, second], pid, is_deep)
            }
            // Only a process that could trace the thread may see its call.
            _ if is_deep => Self::Disk(None),
            _ => Self::in_function(&files.text("wchan")),
        })
    }

    #[expect(non_upper_case_globals, reason = "these are libc's names")]
    fn in_call(number: i64, [first, second]: [u64; 2], pid: i32, is_deep: bool) -> Self {
        use libc::*;
        match number {
            SYS_futex | SYS_flock | SYS_semop | SYS_semtimedop => Self::Lock,
            SYS_nanosleep | SYS_clock_nanosleep => Self::Timer,
            SYS_wait4 | SYS_waitid | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Self::Child,
            // The parent of a `vfork` sleeps deeply.
            SYS_clone | SYS_clone3 => Self::Child,
            #[cfg(target_arch = "x86_64")]
            SYS_vfork | SYS_pause => Self::Child,
            SYS_io_getevents | SYS_sync => Self::Disk(None),
            SYS_ppoll => Self::polling(pid, second),
            SYS_pselect6 => Self::polling(pid, first),
            SYS_epoll_pwait | SYS_epoll_pwait2 => Self::polling(pid, 1),
            #[cfg(target_arch = "x86_64")]
            SYS_poll => Self::polling(pid, second),
            #[cfg(target_arch = "x86_64")]
            SYS_select => Self::polling(pid, first),
            #[cfg(target_arch = "x86_64")]
            SYS_epoll_wait => Self::polling(pid, 1),
            SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write
            | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_fsync
            | SYS_fdatasync | SYS_syncfs | SYS_sync_file_range | SYS_getdents64
            | SYS_copy_file_range | SYS_splice | SYS_ioctl | SYS_recvfrom | SYS_recvmsg
            | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_accept | SYS_accept4
            | SYS_connect => Self::on_descriptor(pid, first),
            SYS_fcntl if !is_deep => Self::Lock,
            _ if is_deep => Self::Disk(None),
            _ => Self::Unknown,
        }
    }

    fn on_descriptor(pid: i32, descriptor: u64) -> Self {
        let link = format!("/proc/{pid}/fd/{descriptor}");
        let Ok(target) = fs::read_link(&link) else {
            return Self::Unknown;
        };
        let name = target.to_string_lossy();
        if let Some(inode) = name.strip_prefix("socket:[") {
            let protocol = socket_protocol(link.as_ref());
            if protocol.starts_with("UNIX") || protocol.starts_with("NETLINK") {
                return Self::Pipe;
            }
            return Self::Network(
                pid,
                inode.trim_end_matches(']').parse().into_iter().collect(),
            );
        }
        let is_drive = |name: &str| Path::new("/sys/class/block").join(name).exists();
        match name.strip_prefix("/dev/") {
            Some(device) if !is_drive(device) => Self::Device,
            _ if is_fifo(&link) => Self::Pipe,
            _ if name.contains("[timerfd]") => Self::Timer,
            _ if name.contains("[eventfd]") => Self::Lock,
            _ if target.is_absolute() => Self::Disk(Some(target)),
            _ => Self::Unknown,
        }
    }

    /// Which descriptors it polls is in its own memory. A process that has a connection is taken to
    /// wait for that.
    fn polling(pid: i32, descriptors: u64) -> Self {
        if descriptors == 0 {
            return Self::Timer;
        }
        let open = task_ids(Path::new(&format!("/proc/{pid}/fd")));
        let mut sockets = Vec::new();
        for descriptor in open.into_iter().flatten().take(POLLED) {
            if let Self::Network(_, inodes) =
                Self::on_descriptor(pid, descriptor.unsigned_abs().into())
            {
                sockets.extend(inodes);
            }
        }
        if sockets.is_empty() {
            Self::Pipe
        } else {
            Self::Network(pid, sockets)
        }
    }

    fn in_function(function: &str) -> Self {
        let has = |part| function.contains(part);
        if has("futex") {
            Self::Lock
        } else if has("nanosleep") {
            Self::Timer
        } else if has("pipe") {
            Self::Pipe
        } else if has("do_wait") {
            Self::Child
        } else {
            Self::Unknown
        }
    }

    /// Of several sleeping threads, those of the highest rank hold the job up. One that waits for a
    /// pipe or a child most likely waits for another of them.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Disk(_) | Self::Fault | Self::Reclaim => 3,
            Self::Network(..) | Self::Lock | Self::Timer | Self::Device | Self::Unknown => 2,
            Self::Pipe => 1,
            Self::Child => 0,
        }
    }
}

/// Such as `TCPv6`, for a link in a task's `fd`. It is empty if that is no socket.
pub fn socket_protocol(descriptor: &Path) -> String {
    let mut name = [0; 32];
    let length = rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut name[..]);
    String::from_utf8_lossy(&name[..length.unwrap_or(0)]).into_owned()
}

/// It asks no file server, which may be just what the job is waiting for.
pub fn is_fifo(path: impl AsRef<Path>) -> bool {
    let file = statx(
        CWD,
        path.as_ref(),
        AtFlags::STATX_DONT_SYNC,
        StatxFlags::TYPE,
    );
    file.is_ok_and(|file| FileType::from_raw_mode(file.stx_mode.into()) == FileType::Fifo)
}
