//! Time, memory and IO of one process or thread. A `task` is its folder under `/proc`.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::text;
use crate::steal::{CpuLine, TICK_NS};

/// The ids in `/proc`, or in a process's folder `task`.
pub fn task_ids(folder: &Path) -> io::Result<impl Iterator<Item = i32> + use<>> {
    let entries = folder.read_dir()?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

/// The threads of `process` that have not ended, the oldest first. `/proc` lists a main thread that
/// has called `pthread_exit` for as long as the others run.
pub fn live_threads(process: &Path) -> io::Result<Vec<i32>> {
    let folder = process.join("task");
    let is_live =
        |id: &i32| TaskStat::read(&folder.join(id.to_string())).is_ok_and(|stat| stat.state != 'Z');
    Ok(task_ids(&folder)?.filter(is_live).collect())
}

/// The scheduler's totals for a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedStat {
    /// Time on a CPU.
    pub run_ns: u64,
    /// Time spent runnable without one. For a vCPU, this is what KVM reports as steal.
    pub wait_ns: u64,
}

/// A thread's `schedstat`, kept open: it is cheap to read again, and never follows a reused id.
#[derive(Debug)]
pub struct SchedFile {
    file: File,
    path: PathBuf,
}

impl SchedFile {
    /// Opens the file of `task`.
    pub fn open(task: &Path) -> io::Result<Self> {
        let path = task.join("schedstat");
        let file = File::open(&path).map_err(|error| text::at(&path, &error))?;
        Ok(Self { file, path })
    }

    /// For a file that another process has opened.
    pub fn from_file(file: File) -> Self {
        let path = "schedstat".into();
        Self { file, path }
    }

    /// The totals as of now. An error once the thread has ended.
    pub fn read(&self) -> io::Result<SchedStat> {
        let mut buffer = [0; 64];
        let length = self.file.read_at(&mut buffer, 0);
        let length = length.map_err(|error| text::at(&self.path, &error))?;
        let line = str::from_utf8(&buffer[..length]).ok();
        match line.and_then(text::numbers) {
            Some([0, 0, 0]) => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "the kernel keeps no scheduler statistics for this thread",
            )),
            Some([run_ns, wait_ns, _]) => Ok(SchedStat { run_ns, wait_ns }),
            None => Err(text::malformed(&self.path)),
        }
    }
}

/// A task's `stat`, split into its fields. It does not allocate, so a signal handler may use it.
#[derive(Debug)]
pub struct StatLine<'a> {
    /// The text before the bracket that ends the name.
    head: &'a str,
    /// The fields after the name, as far as any is used. Those that the line lacks are empty.
    fields: [&'a str; LAST_FIELD - FIRST_FIELD + 1],
}

/// By their numbers in `proc_pid_stat(5)`.
const FIRST_FIELD: usize = 3;
const LAST_FIELD: usize = 43;
/// One of the kernel's flags of a task.
const PF_FORKNOEXEC: u32 = 0x40;

impl<'a> StatLine<'a> {
    /// Takes the file's text, or only its last line: a name can have a newline in it.
    pub fn parse(text: &'a str) -> Option<Self> {
        // The name may hold spaces and brackets; nothing after it does.
        let (head, rest) = text.rsplit_once(')')?;
        let mut words = rest.split_ascii_whitespace();
        let fields = std::array::from_fn(|_| words.next().unwrap_or_default());
        Some(Self { head, fields })
    }

    /// The CPU on which the task last ran.
    pub fn cpu(&self) -> Option<u32> {
        self.field(39)
    }

    /// Its clock ticks in user mode and in the kernel.
    pub fn ticks(&self) -> Option<u64> {
        self.sum(&[14, 15])
    }

    /// The same, with those of the children that it has waited for.
    pub fn ticks_with_children(&self) -> Option<u64> {
        self.sum(&[14, 15, 16, 17])
    }

    fn name(&self) -> Option<&'a str> {
        Some(self.head.split_once('(')?.1)
    }

    /// The field that has this number in `proc_pid_stat(5)`.
    fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.fields[number - FIRST_FIELD].parse().ok()
    }

    fn sum(&self, numbers: &[usize]) -> Option<u64> {
        numbers
            .iter()
            .map(|&number| self.field::<u64>(number))
            .sum()
    }
}

/// Some fields of a task's `stat`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskStat {
    /// The task's own choice of name.
    pub name: String,
    /// `R` for runnable, `S` for sleeping, `T` for stopped, and so on.
    pub state: char,
    /// Its parent's process id.
    pub parent: i32,
    /// Its page faults, and those of the children that it has waited for.
    pub faults: u64,
    /// Its own faults that waited for a disk.
    pub major_faults: u64,
    /// Its clock ticks in user mode, and those children's.
    pub user_ticks: u64,
    /// The same in the kernel.
    pub system_ticks: u64,
    /// The two together, without those of its children.
    pub own_ticks: u64,
    /// Its process's threads, with a main thread that has ended.
    pub threads: u32,
    /// When it started, in clock ticks since boot.
    pub start_ticks: u64,
    /// It ignores SIGCHLD, so its children's accounts end with them.
    pub ignores_children: bool,
    /// It has not called `exec` since it was forked.
    pub is_forked: bool,
    /// The CPU on which it last ran.
    pub cpu: u32,
    /// Clock ticks spent running a guest.
    pub guest_ticks: u64,
}

impl TaskStat {
    /// Reads the file of `task`.
    pub fn read(task: &Path) -> io::Result<Self> {
        text::parsed(&task.join("stat"), Self::parse)
    }

    /// Reads a task's `stat` that is kept open, in one system call.
    pub fn read_again(file: &File) -> Option<Self> {
        let mut buffer = [0; 2048];
        let length = file.read_at(&mut buffer, 0).ok()?;
        Self::parse(&String::from_utf8_lossy(&buffer[..length]))
    }

    /// Parses the file's text.
    pub fn parse(text: &str) -> Option<Self> {
        let line = StatLine::parse(text)?;
        let ignored_signals: u64 = line.field(33)?;
        Some(Self {
            name: line.name()?.to_owned(),
            state: line.field(3)?,
            parent: line.field(4)?,
            faults: line.sum(&[10, 11, 12, 13])?,
            major_faults: line.field(12)?,
            user_ticks: line.sum(&[14, 16])?,
            system_ticks: line.sum(&[15, 17])?,
            own_ticks: line.ticks()?,
            threads: line.field(20)?,
            start_ticks: line.field(22)?,
            is_forked: line.field::<u32>(9)? & PF_FORKNOEXEC != 0,
            ignores_children: ignored_signals >> (libc::SIGCHLD - 1) & 1 == 1,
            cpu: line.cpu()?,
            guest_ticks: line.field(43)?,
        })
    }
}

/// A task's `io`. That of a process includes the threads that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskIo {
    /// Bytes that `read` and its kin returned, from any kind of file.
    pub call_read_bytes: u64,
    /// Bytes that `write` and its kin took.
    pub call_write_bytes: u64,
    /// Bytes fetched from storage.
    pub storage_read_bytes: u64,
    /// Bytes sent to storage, or dirtied on their way there.
    pub storage_write_bytes: u64,
}

impl TaskIo {
    /// Reads the file of `task`.
    pub fn read(task: &Path) -> io::Result<Self> {
        text::parsed(&task.join("io"), |text| {
            Some(Self {
                call_read_bytes: text::keyed(text, "rchar")?,
                call_write_bytes: text::keyed(text, "wchar")?,
                storage_read_bytes: text::keyed(text, "read_bytes")?,
                storage_write_bytes: text::keyed(text, "write_bytes")?,
            })
        })
    }
}

/// A process's memory, from its `status`. A kernel thread has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskMemory {
    /// In RAM, except for `hugetlb_bytes`.
    pub resident_bytes: u64,
    /// Private memory in swap.
    pub swapped_bytes: u64,
    /// In reserved huge pages.
    pub hugetlb_bytes: u64,
}

impl TaskMemory {
    /// Reads the file of `task`.
    pub fn read(task: &Path) -> io::Result<Self> {
        text::parsed(&task.join("status"), |text| {
            let bytes = |key| text::keyed(text, key)?.checked_mul(1024);
            Some(Self {
                resident_bytes: bytes("VmRSS")?,
                swapped_bytes: bytes("VmSwap")?,
                hugetlb_bytes: bytes("HugetlbPages").unwrap_or(0),
            })
        })
    }
}

/// Clock ticks for which all CPUs together have been busy, from `proc/stat` under `root`.
pub fn busy_ticks(root: &Path) -> io::Result<u64> {
    text::parsed(&root.join("proc/stat"), |text| {
        let all = CpuLine::parse(text.lines().next()?.as_bytes())?;
        Some(all.busy_ns / TICK_NS)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stat_fields_are_found_after_any_name() {
        let numbers: Vec<_> = (4..=52).map(|field| field.to_string()).collect();
        let stat = TaskStat::parse(&format!("7 (a) S\n(b) T {}\n", numbers.join(" "))).unwrap();
        assert_eq!((stat.name.as_str(), stat.state), ("a) S\n(b", 'T'));
        assert_eq!((stat.start_ticks, stat.cpu, stat.guest_ticks), (22, 39, 43));
        assert_eq!((stat.parent, stat.faults), (4, 10 + 11 + 12 + 13));
        assert_eq!((stat.user_ticks, stat.system_ticks), (14 + 16, 15 + 17));
        assert_eq!(TaskStat::parse("7 (a) S 1 2"), None);

        let last_line = format!("b) T {}", numbers.join(" "));
        let line = StatLine::parse(&last_line).unwrap();
        assert_eq!(line.cpu(), Some(39));
        assert_eq!(line.ticks(), Some(14 + 15));
        assert_eq!(line.ticks_with_children(), Some(14 + 15 + 16 + 17));
    }

    #[test]
    fn absent_scheduler_statistics_are_not_zero() {
        let root = text::fixture(&[("a/schedstat", "9 4 2\n"), ("b/schedstat", "0 0 0\n")]);
        let read = |task| SchedFile::open(&root.path().join(task))?.read();
        let stat = read("a").unwrap();
        assert_eq!((stat.run_ns, stat.wait_ns), (9, 4));
        assert_eq!(read("b").unwrap_err().kind(), io::ErrorKind::Unsupported);
        assert!(read("c").unwrap_err().to_string().contains("c/schedstat"));
    }

    #[test]
    fn a_thread_sees_its_own_writes() {
        let task = Path::new("/proc/thread-self");
        let before = TaskIo::read(task).unwrap();
        std::fs::write("/dev/null", [0; 12_345]).unwrap();
        let after = TaskIo::read(task).unwrap();
        assert_eq!(after.call_write_bytes - before.call_write_bytes, 12_345);
    }

    #[test]
    fn busy_time_leaves_out_idleness_and_counts_guests_once() {
        let root = text::fixture(&[("proc/stat", "cpu  100 20 3 9000 800 4 5 60 70 0\ncpu0 1\n")]);
        assert_eq!(busy_ticks(root.path()).unwrap(), 132);
    }
}
