//! What the events of a recording are, and how `vpapi record` samples those that it is asked for.

use vpapi::sampling::{Pace, Settings};
use vpapi::{Options, Source};
use vpapi_counters::catalog::{self, Encoding};

pub const CYCLES: &str = "PAPI_TOT_CYC";
pub const INSTRUCTIONS: &str = "PAPI_TOT_INS";
/// Through the broker, this is a thread's time without steal.
pub const TASK_CLOCK: &str = "perf::TASK-CLOCK";
/// Each moment of a job has one sample: of a thread that runs, or else of the one that holds it up.
pub const REAL_TIME: &str = "real-time";
/// It paces counted samples.
const CPU_CLOCK: &str = "perf::CPU-CLOCK";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Cycles,
    Instructions,
    Clock,
}

/// By vpapi's name or perf's, whatever modifiers follow.
pub fn role(name: &str) -> Option<Role> {
    let name = name.to_ascii_lowercase();
    let name = name.strip_prefix("perf::").unwrap_or(&name);
    match name.split([':', '/']).next()? {
        "papi_tot_cyc" | "cycles" | "cpu-cycles" | "perf_count_hw_cpu_cycles" => Some(Role::Cycles),
        "papi_tot_ins" | "instructions" | "perf_count_hw_instructions" => Some(Role::Instructions),
        REAL_TIME
        | "cpu-clock"
        | "task-clock"
        | "perf_count_sw_cpu_clock"
        | "perf_count_sw_task_clock" => Some(Role::Clock),
        _ => None,
    }
}

/// Whether a name's modifiers ask for user mode and for the kernel, if they ask for either.
fn modes(name: &str) -> Option<[bool; 2]> {
    let (_, letters) = name.rsplit_once([':', '/'])?;
    let modes = ['u', 'k'].map(|mode| letters.contains(mode));
    let are_modifiers = letters.chars().all(|letter| "ukhpPGHSD".contains(letter));
    (are_modifiers && modes.contains(&true)).then_some(modes)
}

pub fn is_same(one: &str, other: &str) -> bool {
    if modes(one).zip(modes(other)).is_some_and(|(a, b)| a != b) {
        return false;
    }
    let encodings = |name: &str| -> Option<Vec<Vec<Encoding>>> {
        let terms = catalog::resolve(name).ok()?.terms;
        Some(
            terms
                .into_iter()
                .map(|term| term.native.encodings)
                .collect(),
        )
    };
    one.eq_ignore_ascii_case(other)
        || role(one).is_some_and(|known| known != Role::Clock && Some(known) == role(other))
        || encodings(one).is_some_and(|known| Some(known) == encodings(other))
}

/// The names in a list with commas. Those within `pmu/.../` part the terms of one name.
pub fn split(list: &str) -> impl Iterator<Item = String> {
    let mut inside = false;
    let names = list.split(move |letter| {
        inside ^= letter == '/';
        letter == ',' && !inside
    });
    names
        .map(|name| name.trim().to_owned())
        .filter(|name| !name.is_empty())
}

pub fn is_brokered(name: &str) -> bool {
    vpapi::query(name, &Options::default()).is_ok_and(|found| found.source == Source::Broker)
}

/// Each of `events` takes its own samples.
pub fn sampled(base: &Settings, events: &[String]) -> Settings {
    let mut settings = base.clone();
    settings.event = events[0].clone();
    settings.more_events = events[1..].to_vec();
    settings
}

/// A timer takes samples, and the broker counts its own events and the time between them. `None`
/// if a period of events was asked for, which a timer cannot keep.
pub fn counted(base: &Settings, events: &[String]) -> Option<Settings> {
    let mut settings = base.clone();
    let others = events
        .iter()
        .filter(|name| role(name) != Some(Role::Clock))
        .cloned();
    (settings.counted, settings.more_events) = others.partition(|name| is_brokered(name));
    settings.counted.push(TASK_CLOCK.into());
    settings.event = CPU_CLOCK.into();
    matches!(base.pace, Pace::Frequency(_)).then_some(settings)
}

#[test]
fn a_list_is_split_outside_of_slashes() {
    let names: Vec<_> = split("cycles:u, cpu/event=1,umask=2/u,,PAPI_TOT_INS").collect();
    assert_eq!(names, ["cycles:u", "cpu/event=1,umask=2/u", "PAPI_TOT_INS"]);
    let roles: Vec<_> = names.iter().map(|name| role(name)).collect();
    assert_eq!(roles, [Some(Role::Cycles), None, Some(Role::Instructions)]);
}

#[test]
fn cycles_in_another_mode_are_another_event() {
    assert!(is_same("cycles:u", "PAPI_TOT_CYC") && is_same("cycles:u", "cpu-cycles:upp"));
    assert!(!is_same("cycles:u", "cycles:k"));
}
