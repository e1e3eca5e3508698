//! `vpapi-lab`: runs a command on an emulated KVM host, or in one of its guests.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::{Args, Parser, ValueEnum};
use vpapi_lab::{
    AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, HostSpec, Kernel, Like, Machine, SEED_VARIABLE,
    WORK_DIR, default_stage, shell_status,
};

/// The status when the lab fails rather than the command, as with `env` and `timeout`.
const LAB_FAILED: i32 = 125;

/// An emulated KVM host with a PMU, and its guests, on a machine that has neither
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// Run a command in the lab, and pass on its output and exit status
    Run(Run),
}

#[derive(Args)]
struct Run {
    /// The lab's architecture
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    /// Where the command runs
    #[arg(long, value_enum)]
    place: Place,
    /// The kernel of the host and its guest
    #[arg(long, value_enum, default_value_t)]
    kernel: Kernel,
    /// Another kernel for the guest
    #[arg(long, value_enum, value_name = "KERNEL")]
    guest_kernel: Option<Kernel>,
    /// Decides all that is left to chance: the same seed gives the same run
    #[arg(long, value_name = "N", env = SEED_VARIABLE, default_value_t = 0)]
    seed: u32,
    /// The day on which its clocks start, in UTC [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = day, default_value_t = today(), hide_default_value = true)]
    date: String,
    /// Act like this kind of host
    #[arg(long, value_enum, value_name = "HOST")]
    like: Option<Like>,
    /// Run the NMI watchdog on the host, where it holds a counter (amd64)
    #[arg(long)]
    watchdog: bool,
    /// Give a brokered guest no shared page (amd64 with --kernel latest has one)
    #[arg(long)]
    no_page: bool,
    /// Run a busy neighbour on the host
    #[arg(long)]
    steal: bool,
    /// CPUs of the machine that runs the command
    #[arg(long, value_name = "N", default_value_t = 1)]
    vcpus: u32,
    /// A file or folder to copy into the command's folder; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Afterwards, copy the command's folder into DIR
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The folder with vpapi's bin and lib [default: the checkout's target/lab/ARCH]
    #[arg(long, value_name = "DIR", env = "VPAPI_STAGE")]
    stage: Option<PathBuf>,
    /// Kill the command after this long [default: never]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    /// On the host itself
    Bare,
    /// In a guest with a virtual PMU
    Vpmu,
    /// In a guest without one, with vpapi-agent on the host
    Broker,
    /// In a guest with neither
    Alone,
}

fn day(text: &str) -> Result<String, humantime::TimestampError> {
    humantime::parse_rfc3339(&format!("{text}T00:00:00Z"))?;
    Ok(text.to_owned())
}

fn today() -> String {
    let mut now = humantime::format_rfc3339(SystemTime::now()).to_string();
    now.truncate("YYYY-MM-DD".len());
    now
}

impl Run {
    /// The options that repeat this run.
    fn options_to_repeat(&self) -> String {
        format!("--seed {} --date {}", self.seed, self.date)
    }

    fn boot_and_run(&self) -> Result<i32> {
        let stage = self.stage.clone();
        let mut spec = HostSpec {
            arch: self.arch,
            like: self.like,
            kernel: self.kernel,
            guest_kernel: self.guest_kernel,
            seed: Some(self.seed),
            watchdog: self.watchdog,
            stage: Some(stage.map_or_else(|| default_stage(self.arch), Ok)?),
            files: self.files.clone(),
            ..HostSpec::default()
        };
        if self.place == Place::Bare {
            spec.cpus = self.vcpus;
            let host = Host::boot(spec)?;
            return self.run_on(&host, &host);
        }
        let guest = GuestSpec {
            vcpus: self.vcpus,
            pmu: self.place == Place::Vpmu,
            page: !self.no_page,
            ..GuestSpec::default()
        };
        let (host, [guest]) = Host::boot_with(spec, [guest])?;
        self.run_on(&host, &guest)
    }

    fn run_on(&self, host: &Host, machine: &Machine) -> Result<i32> {
        let set_date = || Cmd::new("date").args(["-us", &format!("{} 00:00:00", self.date)]);
        host.check(set_date())?;
        if self.place != Place::Bare {
            machine.check(set_date())?;
        }
        let mut cmd = Cmd::new(&self.command[0])
            .args(&self.command[1..])
            .timeout(self.timeout.map_or(Duration::MAX, Duration::from_secs));
        let mut agent = None;
        if self.place == Place::Broker {
            agent = Some(host.start_agent(AGENT_CONFIG).context("no broker")?);
            cmd = cmd.brokered();
        }
        let neighbour = self.steal.then(|| host.steal()).transpose()?;
        let output = machine.run_raw(cmd)?;
        drop(neighbour);
        if let Some(agent) = &mut agent
            && !agent.is_running()?
        {
            eprint!("vpapi-lab: the agent ended early:\n{}", agent.wait()?);
        }

        if let Some(dir) = &self.output {
            machine.get(WORK_DIR, dir)?;
        }
        if !output.status.success() {
            eprintln!(
                "vpapi-lab: the command failed, with {}",
                self.options_to_repeat()
            );
        }
        pass_on(&output.stdout, io::stdout())?;
        pass_on(&output.stderr, io::stderr())?;
        Ok(shell_status(output.status))
    }
}

fn pass_on(bytes: &[u8], mut to: impl Write) -> Result<()> {
    match to.write_all(bytes).and_then(|()| to.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the command's output"),
    }
}

fn main() {
    let Cli::Run(run) = Cli::parse();
    process::exit(run.boot_and_run().unwrap_or_else(|error| {
        eprintln!("vpapi-lab: with {}: {error:#}", run.options_to_repeat());
        LAB_FAILED
    }));
}
