//! Brokered readings where guests and hosts are as they come: perf is forbidden, threads share
//! vCPUs under steal, and marks or switches do not exit.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, HostSpec, Like, Machine};

use crate::slowdowns::{percent, stat_run, stat_value};
use crate::{Measured, NEIGHBOURS, Place, Places, command, host_spec};

/// The programs of `tests/programs` that the lab needs for these.
pub const PROGRAMS: [&str; 5] = ["box", "count", "disturbed", "priority", "virtual_time"];
/// Counts a loop as an ordinary user.
pub const STAT: &str =
    "box user=1000 -- vpapi stat -o /tmp/run.json -- disturbed 100000000 none work";

fn forbid_perf(guest: &Machine) -> Result<()> {
    Ok(guest.sysctl("kernel.perf_event_paranoid", 3)?)
}

fn counts_without_perf(guest: &Machine, options: &str) -> Result<Vec<Measured>> {
    forbid_perf(guest)?;
    let line = format!("box user=1000 -- count {options}");
    let mut readings = Measured::all(guest, command(&line).brokered())?;
    readings.retain(|reading| reading.name != "real");
    Ok(readings)
}

/// The error of `vpapi stat` where perf is forbidden, against bare metal, in percent.
pub fn stat_without_perf(lab: &Places) -> Result<f64> {
    forbid_perf(&lab.plain)?;
    let count =
        |machine, is_brokered| stat_value(&stat_run(machine, is_brokered, STAT)?, "PAPI_TOT_INS");
    Ok(percent(count(&lab.plain, true)?, count(&lab.host, false)?))
}

/// Three runs each of a thread that naps 1, 20 and 200 times, where perf is forbidden.
pub fn naps_without_perf(lab: &Places) -> Result<Vec<Measured>> {
    let runs = [1, 20, 200].into_iter().flat_map(|naps| [naps; 3]);
    let counts =
        runs.map(|naps| counts_without_perf(&lab.plain, &format!("-n 20000000 -z {naps}")));
    Ok(counts.collect::<Result<Vec<_>>>()?.concat())
}

/// Three runs of four threads of different lengths on four vCPUs, where perf is forbidden.
pub fn threads_without_perf(arch: Arch) -> Result<Vec<Measured>> {
    let spec = GuestSpec {
        vcpus: 4,
        ..GuestSpec::default()
    };
    let (host, [guest]) = Host::boot_with(host_spec(arch, &PROGRAMS)?, [spec])?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let counts = [(); 3].map(|()| counts_without_perf(&guest, "-n 50000000 -t 4"));
    Ok(counts.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// The virtual time of 10 ms to 200 ms, of a thread that shares its vCPU while the host steals.
pub fn virtual_time_on_a_shared_vcpu(lab: &Places) -> Result<Vec<Measured>> {
    let _thief = lab.host.steal()?;
    let cases = [(10, "spin"), (10, "syscalls"), (50, "spin"), (200, "spin")];
    let time = |(ms, neighbour)| {
        let line = format!("virtual_time {ms}000000 1 {neighbour}");
        Ok(lab.measure(Place::Broker, &line)?.remove(0))
    };
    cases.into_iter().map(time).collect()
}

/// Counts of 10^7 instructions alone, and of 10^7 and 10^8 beside each neighbour, on a host where
/// marks do not trap (arm64) or switches do not exit (amd64).
pub fn with_fewer_exits(arch: Arch) -> Result<[Vec<Measured>; 2]> {
    let like = Some(match arch {
        Arch::Arm64 => Like::Graviton,
        Arch::Amd64 => Like::Apicv,
    });
    let spec = HostSpec {
        like,
        ..host_spec(arch, &PROGRAMS)?
    };
    let (host, [guest]) = Host::boot_with(spec, [GuestSpec::default()])?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let count =
        |options: String| Measured::first(&guest, command(&format!("count {options}")).brokered());
    // At the usual priority, one of the guest's kernel threads preempts nearly every other run.
    let alone = (1..=5).map(|seed| {
        let line = format!("./priority first $$; exec ./count -q -n 10000000 -s {seed}");
        Measured::first(&guest, Cmd::sh(line).brokered())
    });
    let beside = NEIGHBOURS.iter().flat_map(|neighbour| {
        [(7, 1), (7, 2), (8, 3)]
            .map(|(power, seed)| count(format!("-n {} -N {neighbour} -s {seed}", 10u64.pow(power))))
    });
    Ok([
        alone.collect::<Result<_>>()?,
        beside.collect::<Result<_>>()?,
    ])
}
