//! `vpapi why` names a planted cause first, and its command removes that cause.

use anyhow::{Context, Result};
use serde_json::Value;
use vpapi_lab::{Arch, Cmd, Host, HostSpec, Job, Like};
use vpapi_tests::{command, host_spec};

use crate::support::{AS_QEMU, count, snapshot, vm};

const CONFIG: &str = "version = 1\n[operator]\n[metrics]\n[blame]
[metering]\nevents = ['PAPI_TOT_INS', 'PAPI_TOT_CYC']\nmodes = ['guest_user', 'guest_kernel']";

/// `vm NAME CPUS OPTIONS` starts a VM in a control group of its own, as libvirt does.
const START_VM: &str = "groups=/sys/fs/cgroup/machine
vm() {
  mkdir -p $groups/$1; name=$1 cpus=$2; shift 2
  sh -c 'echo $$ > $0/cgroup.procs; exec \"$@\"' $groups/$name taskset -c $cpus ./qemu-kvm -name $name \"$@\" > /tmp/$name &
  until grep -qs ready /tmp/$name; do sleep 0.01; done
}";

/// The victim, `web`, works on CPU 2. CPU 3 is on the same core, and CPUs 4 to 7 on the other socket.
const WEB: &str = "vm web 2 -loop load";

struct Situation {
    /// How `web` starts.
    calm: &'static str,
    trouble: &'static str,
    id: &'static str,
    culprit: Option<&'static str>,
    /// Whether this host can carry out the advice.
    has_command: bool,
}

const fn situation(id: &'static str, calm: &'static str, trouble: &'static str) -> Situation {
    Situation {
        calm,
        trouble,
        id,
        culprit: None,
        has_command: true,
    }
}

fn situations() -> [Situation; 11] {
    let by = |culprit, situation| Situation {
        culprit: Some(culprit),
        ..situation
    };
    let in_words = |situation| Situation {
        has_command: false,
        ..situation
    };
    [
        by(
            "batch",
            situation("other_vm", WEB, "vm batch 2 -loop pause"),
        ),
        by(
            "pausing",
            situation("host_process", WEB, "taskset -c 2 ./pausing &"),
        ),
        situation("quota", WEB, "echo 10000 25000 > $groups/web/cpu.max"),
        situation("own_threads", "", "vm web 2 -smp 2"),
        in_words(situation(
            "overcommitted",
            "vm web 0-7 -smp 4",
            "for name in a b c; do vm $name 0-7 -smp 4; done",
        )),
        situation(
            "memory",
            "mkdir $groups/web; echo 8M > $groups/web/memory.high",
            "vm web 2 -memory 12",
        ),
        situation(
            "io",
            "mkdir $groups/web; echo 1:0 riops=20 > $groups/web/io.max",
            "vm web 2 -disk /dev/ram0",
        ),
        // On another CPU than the agent's, it would keep the emulator from the others for seconds,
        // while the kernel waits for all of them to enable a tracepoint.
        in_words(situation("exits", "", "vm web 7 -loop cpuid")),
        by(
            "stream",
            situation("memory_bandwidth", WEB, "vm stream 1 -loop stream"),
        ),
        // The emulator runs two busy CPUs in turn, so a sibling that comes later costs no IPC.
        by(
            "batch",
            situation(
                "shared_core",
                "",
                "vm batch 3 -loop pause; vm web 2 -loop load",
            ),
        ),
        situation(
            "remote_memory",
            "mkdir $groups/web; echo 1 > $groups/web/cpuset.mems",
            "vm web 2 -memory 8",
        ),
    ]
}

/// The agent and the test's commands have CPU 7.
fn boot(programs: &[&str]) -> Result<(Host, Job)> {
    let host = Host::boot(HostSpec {
        like: Some(Like::TwoSockets),
        cpus: 8,
        ..host_spec(Arch::Amd64, programs)?
    })?;
    host.check(Cmd::sh(format!(
        "set -e; {AS_QEMU}; taskset -cp 7 1; mount -t resctrl resctrl /sys/fs/resctrl; cd /sys/fs/cgroup; mkdir machine
         for group in . machine; do echo +cpu +cpuset +memory +io > $group/cgroup.subtree_control; done"
    )))?;
    let agent = host.start_agent(CONFIG)?;
    Ok((host, agent))
}

/// Runs `script`, and leaves what it has started running.
fn start(host: &Host, script: &str) -> Result<Job> {
    let script =
        format!("set -e; {START_VM}\n{script}\nvpapi-agent resctrl --once; echo started; wait");
    let mut job = host.spawn(Cmd::sh(script))?;
    job.wait_for("started")?;
    Ok(job)
}

/// The causes that `why` gives for the next half second.
fn causes(host: &Host, name: &str) -> Result<Vec<Value>> {
    let script = format!(
        "sleep 0.2; vpapi vms > /dev/null; sleep 0.4; vpapi why {name} --since 500ms --json"
    );
    let answer: Value = serde_json::from_str(&host.check(Cmd::sh(script))?)?;
    Ok(answer["causes"].as_array().context("no causes")?.clone())
}

fn check(situation: &Situation) -> Result<()> {
    let (host, _agent) = boot(&["tiny_vmm", "pausing"])?;
    let _calm = start(&host, situation.calm)?;
    if situation.calm.starts_with("vm") {
        assert_eq!(
            causes(&host, "web")?,
            [Value::Null; 0],
            "before {}",
            situation.id
        );
    }
    let _trouble = start(&host, situation.trouble)?;
    let found = causes(&host, "web")?;
    println!("{}", host.check(command("vpapi why web --since 500ms"))?);
    let first = found
        .first()
        .with_context(|| format!("{} was not found", situation.id))?;
    assert_eq!(
        (first["id"].as_str(), first["culprit"].as_str()),
        (Some(situation.id), situation.culprit)
    );
    assert_eq!(first["command"].is_string(), situation.has_command);
    if let Some(line) = first["command"].as_str() {
        // A thread that sleeps under a limit on memory does so for up to two seconds.
        let wait = if situation.id == "memory" { 2 } else { 0 };
        host.check(Cmd::sh(format!("set -e; {line}; sleep {wait}")))?;
        let mut left = causes(&host, "web")?;
        if ["memory", "io"].contains(&situation.id) {
            // The thread that was held back now runs, on its vCPU's CPU.
            left.retain(|cause| cause["id"] != "own_threads");
        }
        assert_eq!(left, [Value::Null; 0], "after {line}");
    }
    match situation.id {
        "exits" => assert!(first["text"].to_string().contains("cpuid")),
        "overcommitted" => {
            let mut of_host = causes(&host, "")?;
            println!("the host's causes: {of_host:?}");
            // The agent shares a CPU with the VMs here, and its snapshots fill much of so short a window.
            of_host.retain(|cause| cause["id"] != "agent");
            let ids = Vec::from_iter(of_host.iter().map(|cause| &cause["id"]));
            assert_eq!(ids, ["overcommitted"]);
        }
        _ => {}
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn each_planted_cause_comes_first_and_its_command_removes_it() -> Result<()> {
    let only = std::env::var("SITUATION").ok();
    let mut chosen = situations()
        .into_iter()
        .filter(|situation| only.as_deref().is_none_or(|id| id == situation.id));
    chosen.try_for_each(|situation| check(&situation))
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_group_of_libvirts_is_read_and_left_alone_and_a_tenant_learns_its_share() -> Result<()> {
    let (host, _agent) = boot(&["tiny_vmm", "figures", "forwarding_vmm"])?;
    let _vms = start(
        &host,
        "vm web 2 -loop load; mkdir /sys/fs/resctrl/mon_groups/qemu-1-web-vcpus_0
         for thread in /proc/$!/task/*; do echo ${thread##*/} > /sys/fs/resctrl/mon_groups/qemu-1-web-vcpus_0/tasks; done
         vm gone 5; vpapi-agent resctrl --once; kill $!; sleep 0.1
         cp forwarding_vmm firecracker; taskset -c 1 ./firecracker --id tenant v.sock 7274 guest &
         sleep 0.1",
    )?;
    let seen = snapshot(&host)?;
    let expected = format!(
        "qemu-1-web-vcpus_0\nvpapi-{}\n",
        vm(&seen, "tenant")?.unique_id
    );
    assert_eq!(
        host.check(command("ls /sys/fs/resctrl/mon_groups"))?,
        expected
    );
    assert!(vm(&seen, "web")?.traffic_bytes(|cache| cache == 0) > Some(0));

    host.write(
        "/etc/vpapi/agent.toml",
        format!("{CONFIG}\n[broker]\nforwarded_port = 7274"),
    )?;
    host.check(Cmd::sh("kill -HUP $(pidof vpapi-agent); sleep 0.3"))?;
    let events = [
        "vm:::memory_traffic_bytes",
        "vm:::others_memory_traffic_bytes",
    ];
    let figures = Cmd::new("./figures").arg("sleep 1.1").args(events);
    let output = host.check(figures.env("VPAPI_BROKER", "unix:///job/guest"))?;
    // Its vCPU sleeps. `web` loads a line of 64 bytes in every 12 ns, and shares the lab's one clock.
    assert_eq!(count(&output, events[0])?, 0);
    assert!(
        (3e9..7e9).contains(&(count(&output, events[1])? as f64)),
        "{output}"
    );
    Ok(())
}
