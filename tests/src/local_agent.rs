//! An agent on this machine, with stand-in VMs. It uses Unix sockets and loopback alone.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use vpapi_snapshot::Snapshot;

use crate::{Program, Target, stage};

/// A child process that ends when this is dropped.
pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// `program`, finding our staged library.
pub fn staged_command(program: impl AsRef<Path>) -> Result<Command> {
    let stage = stage(Target::Native)?;
    let mut command = Command::new(stage.join("bin").join(program));
    command.env("LD_LIBRARY_PATH", stage.join("lib"));
    Ok(command)
}

/// The body of a successful HTTP GET.
pub fn http_get(address: &str, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response
        .split_once("\r\n\r\n")
        .context("no HTTP response")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{response}");
    Ok(body.to_owned())
}

/// A process with vCPU-like threads: `tests/programs/stand_in.c`.
pub struct StandIn {
    process: KillOnDrop,
    output: Lines<BufReader<ChildStdout>>,
    name: String,
}

impl StandIn {
    /// Starts one, and waits until its threads run.
    pub fn start(name: &str, threads: usize) -> Result<Self> {
        static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
        if PROGRAM.get().is_none() {
            PROGRAM
                .set(Program::new("stand_in").build(Target::Native)?)
                .ok();
        }
        let mut command = staged_command(PROGRAM.wait())?;
        command
            .arg(threads.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = KillOnDrop(command.spawn()?);
        let mut output = BufReader::new(process.0.stdout.take().context("no output")?).lines();
        output.next().context("the stand-in failed")??;
        Ok(Self {
            process,
            output,
            name: name.to_owned(),
        })
    }

    /// Sends it one line, such as `spin 100`, and waits until it has carried that out.
    pub fn send(&mut self, line: &str) -> Result<()> {
        writeln!(self.process.0.stdin.as_ref().context("no input")?, "{line}")?;
        self.output.next().context("the stand-in failed")??;
        Ok(())
    }
}

/// A running `vpapi-agent`.
pub struct LocalAgent {
    process: KillOnDrop,
    log: Lines<BufReader<ChildStderr>>,
    folder: TempDir,
    declarations: String,
    /// Where it serves `/metrics`.
    pub metrics: String,
}

impl LocalAgent {
    /// Starts one that knows `vms`, with `config` after the version, and these variables set.
    pub fn start(config: &str, vms: &[&StandIn], environment: &[(&str, &Path)]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        // With no users, it leaves any real VM of this machine alone.
        let mut declarations = String::from("[discovery]\nusers = []\n");
        for vm in vms {
            let pid = vm.process.0.id().to_string();
            let pid_file = folder.path().join(&pid);
            fs::write(&pid_file, pid)?;
            let name = serde_json::json!(vm.name);
            let pid_file = serde_json::json!(pid_file);
            declarations += &format!(
                "[[discovery.vm]]\nname = {name}\npid_file = {pid_file}\nvcpu_threads = 'vcpu*'\n"
            );
        }
        let path = |name| folder.path().join(name);
        fs::write(
            path("agent.toml"),
            format!("version = 1\n{config}\n{declarations}"),
        )?;
        let mut command = staged_command("vpapi-agent")?;
        command
            .arg("--config")
            .arg(path("agent.toml"))
            .arg("--operator")
            .arg(path("operator"));
        command.arg(format!("--listen=unix://{}", path("broker").display()));
        command
            .arg("--metrics=127.0.0.1:0")
            .envs(environment.iter().copied());
        let mut process = KillOnDrop(command.stderr(Stdio::piped()).spawn()?);
        let log = BufReader::new(process.0.stderr.take().context("no log")?).lines();
        let mut agent = Self {
            process,
            log,
            folder,
            declarations,
            metrics: String::new(),
        };
        let ready = agent.wait_for("listening")?;
        let address = ready
            .split("http://")
            .nth(1)
            .and_then(|url| url.split('/').next());
        agent.metrics = address.context("no address for metrics")?.to_owned();
        Ok(agent)
    }

    /// The next line of its log that holds `text`.
    pub fn wait_for(&mut self, text: &str) -> Result<String> {
        let mut earlier = String::new();
        for line in &mut self.log {
            let line = line?;
            if line.contains(text) {
                return Ok(line);
            }
            earlier += &line;
        }
        bail!("the agent ended without saying {text:?}: {earlier}")
    }

    /// A file in its folder, which holds the sockets `operator` and `broker`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// The id of its other process, which serves guests.
    pub fn broker_pid(&self) -> Result<u32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()))?;
        Ok(children.trim().parse()?)
    }

    /// Gives it another configuration, and returns what it logs about that.
    pub fn reload(&mut self, config: &str) -> Result<String> {
        fs::write(
            self.path("agent.toml"),
            format!("version = 1\n{config}\n{}", self.declarations),
        )?;
        let mut kill = Command::new("sh");
        ensure!(
            kill.arg("-c")
                .arg(format!("kill -HUP {}", self.pid()))
                .status()?
                .success()
        );
        self.wait_for("configuration")
    }

    /// What `vpapi` prints with these arguments.
    pub fn vpapi(&self, arguments: &[&str]) -> Result<String> {
        let mut command = staged_command("vpapi")?;
        let output = command
            .args(arguments)
            .env("VPAPI_OPERATOR", self.path("operator"))
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// What `vpapi vms --json` says.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::from_json(
            self.vpapi(&["vms", "--json"])?.as_bytes(),
        )?)
    }
}
