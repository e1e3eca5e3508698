//! `vpapi top`.

mod batch;
mod column;
mod details;
mod keys;
mod screen;
mod state;
mod table;

use std::{
    io::{IsTerminal, Write, stdout},
    process::ExitCode,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use state::State;
use vpapi_snapshot::Answer;

use crate::agent::{self, Agent};

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    agent: Agent,
    /// Time between updates
    #[arg(short = 'd', long, default_value = "2", value_name = "SECONDS", value_parser = seconds)]
    interval: Duration,
    /// Show rates over the last TIME, such as 10m [default: since the previous update]
    #[arg(long, value_name = "TIME", value_parser = agent::window)]
    since: Option<Duration>,
    /// Print each update as plain text, for a log or a pipe
    #[arg(short, long)]
    batch: bool,
    /// In batch mode, stop after so many updates
    #[arg(short = 'n', long, value_name = "COUNT", requires = "batch")]
    iterations: Option<usize>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .trim()
        .parse()
        .ok()
        .filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give a number from 0.1 to 3600")
}

enum Input {
    Terminal(std::io::Result<Event>),
    Agent(Result<Box<Answer>>),
}

/// Shows the VMs until the user quits.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        arguments.batch || stdout().is_terminal(),
        "top needs a terminal, or --batch"
    );
    let since = arguments.since;
    let mut state = State::new(arguments.agent.ask(None, false)?.now);
    if arguments.batch {
        for update in 0..arguments.iterations.unwrap_or(usize::MAX) {
            if update > 0 || since.is_none() {
                thread::sleep(arguments.interval);
            }
            state.update(arguments.agent.ask(since, false)?);
            writeln!(stdout(), "{}", batch::text(&state))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut terminal = ratatui::try_init()?;

    // Keys and snapshots are read in separate threads, so that a hung agent does not block keys.
    let (keys, inputs) = mpsc::channel();
    let snapshots = keys.clone();
    let agent = arguments.agent.clone();
    let interval = arguments.interval;
    thread::spawn(move || while keys.send(Input::Terminal(event::read())).is_ok() {});
    thread::spawn(move || {
        // Rates need a second snapshot, so that one comes soon.
        thread::sleep(interval.min(Duration::from_millis(500)));
        while snapshots
            .send(Input::Agent(agent.ask(since, false).map(Box::new)))
            .is_ok()
        {
            thread::sleep(interval);
        }
    });
    let outcome = show(&mut terminal, state, &inputs);
    ratatui::restore();
    outcome.map(|()| ExitCode::SUCCESS)
}

fn show(terminal: &mut DefaultTerminal, mut state: State, inputs: &Receiver<Input>) -> Result<()> {
    while !state.quit {
        terminal.draw(|frame| screen::draw(frame, &mut state))?;
        match inputs.recv()? {
            Input::Agent(Ok(answer)) => state.update(*answer),
            Input::Agent(Err(error)) => state.error = Some(format!("{error:#}")),
            Input::Terminal(event) => {
                if let Event::Key(key) = event? {
                    state.press(key);
                }
            }
        }
    }
    Ok(())
}
