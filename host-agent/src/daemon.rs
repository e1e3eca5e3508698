//! Starts the agent, reloads its configuration and stops it.

use std::{
    fs::DirBuilder,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tracing::{error, info, warn};
use vpapi_protocol::Address;

use crate::{
    agent::Agent,
    config::{self, Config, Listen},
    energy::EnergyAccounting,
    report, runtime,
    separation::BrokerProcess,
    serve::{Forwarded, GuestListener, MetricsListener, OperatorListener},
};

/// They only accept connections and wait: the work is done on blocking threads.
const WORKERS: usize = 2;

/// Where the configuration comes from: a file, and flags that go on top.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The configuration [default: /etc/vpapi/agent.toml, if it exists]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Serve guests at vsock://any:PORT or unix://PATH, in place of broker.listen
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Vec<Address>,
    /// Serve Prometheus at this address, in place of metrics.listen
    #[arg(long, value_name = "IP:PORT", num_args = 0..=1, default_missing_value = config::DEFAULT_METRICS)]
    pub metrics: Option<SocketAddr>,
    /// Serve `vpapi top` at this Unix socket, in place of operator.socket
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = vpapi_snapshot::DEFAULT_SOCKET)]
    pub operator: Option<PathBuf>,
}

impl Settings {
    /// Reads the file and applies the flags.
    pub fn load(&self) -> Result<Config> {
        let usual = Some(PathBuf::from(config::DEFAULT_PATH)).filter(|path| path.exists());
        let mut config = match self.config.clone().or(usual) {
            Some(path) => Config::load(&path).with_context(|| path.display().to_string())?,
            None => Config::default(),
        };
        if !self.listen.is_empty() {
            config.broker.listen = self.listen.iter().cloned().map(Listen).collect();
        }
        if let Some(address) = self.metrics {
            config.metrics.get_or_insert_default().listen = address;
        }
        if let Some(socket) = &self.operator {
            config
                .operator
                .get_or_insert_default()
                .socket
                .clone_from(socket);
        }
        Ok(config)
    }
}

/// Runs the agent until it is told to stop.
pub fn run(settings: &Settings) -> Result<()> {
    let config = settings.load()?;
    raise_limits();
    // Each socket and file is given its own mode.
    rustix::process::umask(rustix::fs::Mode::empty());
    let runtime = runtime::start(WORKERS)?;
    let result = runtime.block_on(serve(settings, config));
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

async fn serve(settings: &Settings, config: Config) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut tasks = JoinSet::new();
    let accounting = EnergyAccounting::open(&config.energy);
    let (broker, mut child) = BrokerProcess::start().context("cannot start the broker")?;
    let (broker_ends, mut broker_has_ended) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || broker_ends.send(child.wait()))?;
    let agent = Agent::new(
        config,
        accounting.totals(),
        Box::new(Forwarded::default()),
        broker,
    );
    let places = listen(&agent, &mut tasks).await?;
    let mut periodic = JoinSet::new();
    periodic.spawn(agent.clone().refresh_periodically());
    periodic.spawn(agent.clone().read_energy_periodically(accounting));
    periodic.spawn(report::keep_history(agent.clone()));
    let tracer = agent.clone();
    std::thread::Builder::new().spawn(move || tracer.trace())?;
    info!("listening on {}", places.join(", "));
    loop {
        tokio::select! {
            _ = hangup.recv() => reload(settings, &agent),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            status = &mut broker_has_ended => bail!("the broker has ended: {}", status??),
            Some(Err(error)) = tasks.join_next() => bail!("a task of the agent failed: {error}"),
            Some(ended) = periodic.join_next() => ended.and_then(|result| result).context("a task of the agent failed")?,
        }
    }
    tasks.shutdown().await;
    Ok(())
}

/// Opens every configured socket, and says where they are.
async fn listen(agent: &Arc<Agent>, tasks: &mut JoinSet<()>) -> Result<Vec<String>> {
    let config = agent.config();
    let mut places = Vec::new();
    for Listen(address) in &config.broker.listen {
        let listener =
            GuestListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let agent = agent.clone();
        tasks.spawn(async move { listener.serve(&agent).await });
        places.push(format!("{address} for guests"));
    }
    places.extend(
        config
            .broker
            .forwarded_port
            .map(|port| format!("forwarded vsock port {port} for guests")),
    );
    if let Some(operator) = &config.operator {
        let path = operator.socket.display();
        if let Some(folder) = operator.socket.parent() {
            // If this fails, binding the socket fails too, with a more useful error.
            DirBuilder::new().mode(0o755).create(folder).ok();
        }
        let listener = OperatorListener::bind(&operator.socket)
            .with_context(|| format!("cannot listen on {path}"))?;
        tasks.spawn(listener.serve(agent.clone()));
        places.push(format!("{path} for operators"));
    }
    if let Some(metrics) = &config.metrics {
        let listener = MetricsListener::bind(metrics.listen)
            .await
            .with_context(|| format!("cannot listen on {}", metrics.listen))?;
        places.push(format!("http://{}/metrics", listener.address()?));
        tasks.spawn(listener.serve(agent.clone()));
    }
    if places.is_empty() {
        bail!("there is nothing to serve: give --listen, --operator, --metrics or a configuration");
    }
    Ok(places)
}

fn reload(settings: &Settings, agent: &Arc<Agent>) {
    let loaded = settings.load();
    agent.reload_failed.store(loaded.is_err(), Relaxed);
    match loaded {
        Ok(new) => {
            let old = agent.config();
            let fixed = |config: &Config| {
                let metrics = config.metrics.as_ref().map(|metrics| metrics.listen);
                let meters = (
                    config.energy.enabled,
                    config.energy.nvml,
                    config.energy.root.clone(),
                );
                (
                    config.broker.listen.clone(),
                    config.operator.clone(),
                    metrics,
                    meters,
                    config.blame,
                )
            };
            if fixed(&old) != fixed(&new) {
                warn!("sockets, blame and the choice of energy meters change only at a restart");
            }
            agent.reconfigure(new);
            let agent = agent.clone();
            tokio::task::spawn_blocking(move || agent.refresh());
            info!("reloaded the configuration");
        }
        Err(cause) => error!("the old configuration stays in force: {cause:#}"),
    }
}

/// Takes all the descriptors and locked memory that the hard limits allow.
fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        if let Err(error) = setrlimit(resource, limit) {
            warn!("cannot raise the limit {resource:?}: {error}");
        }
    }
}
