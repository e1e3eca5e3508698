//! Every threshold of the tracker.

/// A threshold chooses the cheaper of two methods, or the better of two estimates. The bounds hold
/// whichever way it falls. Only the two slacks and `brief_mark_ns` are assumptions about the guest.
#[derive(Debug)]
pub struct Policy {
    /// A mark that nothing interrupts takes less than this. The clocks' offset is known no better
    /// than a mark is short, so a longer one is repeated. No thread moves to another CPU and back so soon.
    pub brief_mark_ns: u64,
    /// How often such a mark is made at most.
    pub mark_tries: usize,
    /// A round trip in which neither side had to wait for a CPU takes less than this.
    pub quick_round_trip_ns: u64,
    /// Where marks are nudges, round trips measure the offset. A slow one is repeated this often.
    pub round_trip_tries: usize,
    /// A message need not exit, but the timer that ends a sleep of this length does.
    pub exiting_sleep_ns: u64,
    /// A stopped set stands by for this long. The agent keeps its session for a second.
    pub standby_ns: u64,

    /// Between requests, the switch records are checked against the kernel's count this often.
    pub check_interval_ns: u64,
    /// The rate of a ring's records is averaged over this long,
    pub rate_ns: u64,
    /// or over this many records if they come sooner.
    pub rate_records: u64,
    /// With records closer together than this, an exit at each switch costs too much.
    pub forced_exits_ns: u64,
    /// With a thread's records closer together than this, they cost too much themselves.
    pub thread_to_totals_ns: u64,
    /// They come back at this distance. It is larger, so that the two do not alternate.
    pub thread_to_switches_ns: u64,

    /// A command's records cost too much if they fill one of these windows. The second is a cost of
    /// 2%, and the first finds the worst cases soon.
    pub command_windows: [Window; 2],
    /// After that, it is watched for this long to see whether it has the CPUs to itself. At its
    /// start there is no need, since `stat` has found the guest idle.
    pub command_trial_ns: u64,
    /// It gets this many trials, since a moment's steal on a kernel thread is enough to spoil one.
    pub command_trials: u32,
    /// A trial that is older than this says nothing about the present.
    pub stale_trial_ns: u64,
    /// Other tasks may have this part of the CPUs' time in the trial.
    pub others_percent: u64,
    /// A task goes on running for up to this long after its last record, as it frees its memory.
    pub task_exit_ns: u64,
    /// A command's rings are emptied often, and its spans sent at least this often.
    pub command_request_ns: u64,
    /// Other processes' user time is taken for the rounding of ticks up to this much,
    pub tick_error_ns: u64,
    /// plus this part of the command's.
    pub tick_error_percent: u64,
    /// A command's CPU time can exceed the CPUs' accounts by this much, since they are read apart.
    pub command_slack_ns: u64,

    /// A thread sleeps for this long so that its timeslice ends, and enters the accounts.
    pub account_sleep_ns: u64,
    /// If the CPU is free, that takes no longer than this, with the timer's slack.
    pub longest_sleep_ns: u64,
    /// The thread's CPU time is read up to this long before its timeslice ends.
    pub thread_slack_ns: u64,
    /// The accounts of many CPUs are slow to read. Beyond this much time,
    pub quick_accounts_ns: u64,
    /// the next reading waits this many times as long as the excess.
    pub slow_accounts_factor: u64,
}

/// So many switch records in so short a time. A timeslice has two.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// How many.
    pub records: u64,
    /// The mean time between them is less than this.
    pub interval_ns: u64,
}

/// The one policy.
pub const POLICY: Policy = Policy {
    brief_mark_ns: 20_000,
    mark_tries: 3,
    quick_round_trip_ns: 200_000,
    round_trip_tries: 16,
    exiting_sleep_ns: 50_000,
    standby_ns: 500_000_000,

    check_interval_ns: 1_000_000,
    rate_ns: 10_000_000,
    rate_records: 300,
    forced_exits_ns: 250_000,
    thread_to_totals_ns: 100_000,
    thread_to_switches_ns: 400_000,

    command_windows: [
        Window {
            records: 32,
            interval_ns: 30_000,
        },
        Window {
            records: 400,
            interval_ns: 500_000,
        },
    ],
    command_trial_ns: 10_000_000,
    command_trials: 4,
    stale_trial_ns: 100_000_000,
    others_percent: 25,
    task_exit_ns: 500_000,
    command_request_ns: 100_000_000,
    tick_error_ns: 15_000_000,
    tick_error_percent: 2,
    command_slack_ns: 1_000_000,

    account_sleep_ns: 20_000,
    longest_sleep_ns: 100_000,
    thread_slack_ns: 50_000,
    quick_accounts_ns: 100_000,
    slow_accounts_factor: 10,
};
