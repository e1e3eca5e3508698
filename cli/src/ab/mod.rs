//! `vpapi ab`: runs two commands in turn until it is clear how they differ.

mod verdict;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use vpapi_counters::machine::Machine;

use self::verdict::{MIN_PAIRS, Verdict};
use crate::child::{self, Signals};
use crate::compare::{NOT_PASSED, percentage};
use crate::output::Output;
use crate::record::{Description, Record, Run, names, whole};
use crate::stat::{Count, Figures, Measurer, Plan};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// The baseline, as a command for sh. It gets no input, and its output is dropped
    a: String,
    /// The command to compare with it
    b: String,
    /// What to compare: real, cpu, or an event such as PAPI_TOT_INS
    #[arg(long, value_name = "WHAT", default_value = "real")]
    on: String,
    /// Stop once the difference is known to within PCT percent
    #[arg(long, value_name = "PCT", default_value = "1", value_parser = percentage)]
    within: f64,
    /// Stop after this time at the latest, though not before 10 pairs
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration)]
    max_time: Duration,
    /// Exit with 3 if B takes more than PCT percent more, beyond the noise
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Write each side's run record, for `vpapi compare`
    #[arg(short, long, value_names = ["A", "B"], num_args = 2)]
    output: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What is compared.
struct Quantity {
    label: String,
    /// It is the sum of these figures of a run.
    figures: Vec<String>,
    events: Vec<String>,
}

impl Quantity {
    fn named(name: &str) -> Self {
        let name = name.trim();
        let (label, figures, events): (_, &[&str], &[&str]) = match &*name.to_ascii_lowercase() {
            "real" => ("real time", &[names::WALL], &[]),
            "cpu" => ("CPU time", &[names::USER, names::SYSTEM], &[]),
            _ => (name, &[name], &[name]),
        };
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Self {
            label: label.into(),
            figures: owned(figures),
            events: owned(events),
        }
    }

    fn of(&self, run: &Run) -> Result<f64> {
        let mut sum = 0.0;
        for name in &self.figures {
            let value = run.values.get(name);
            let cause = run
                .unknown
                .get(name)
                .or(value.and_then(|value| value.gap.as_ref()));
            if let Some(cause) = cause {
                bail!("{} cannot be measured: {cause}", self.label);
            }
            sum += value
                .with_context(|| format!("{} was not measured", self.label))?
                .number();
        }
        ensure!(
            sum > 0.0,
            "a run's {} is 0, so there is no ratio",
            self.label
        );
        Ok(sum)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    vpapi::Config::get()?;
    let outputs = arguments.output.iter().map(|path| Output::new(path));
    let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    let quantity = Quantity::named(&arguments.on);
    let commands = [&arguments.a, &arguments.b];
    let plans = commands.map(|command| Plan {
        command: vec!["sh".into(), "-c".into(), command.into()],
        events: quantity.events.clone(),
        figures: Figures::of(&Machine::this()),
        count: Count::Threads,
        interval: None,
        keeps_timeline: false,
        keeps_profile: false,
        is_silent: true,
        rank: None,
    });
    child::raise_descriptor_limit();
    child::adopt_orphans();
    let mut runs = [Vec::new(), Vec::new()];
    let pairs = measure(arguments, &plans, &quantity, &mut runs);
    // The runs so far are kept even if a command has failed.
    for ((output, runs), command) in outputs.into_iter().zip(runs).zip(commands) {
        if !runs.is_empty() {
            let record = Record {
                command: vec![command.clone()],
                machine: Some(Description::read("/".as_ref())),
                ..Record::of(runs)
            };
            output.write(&serde_json::to_string(&record)?)?;
        }
    }
    let verdict =
        Verdict::of(&pairs?).context("it was interrupted before there were enough runs")?;
    let shown = if arguments.json {
        verdict.json(commands, &quantity.label)?
    } else {
        verdict.text(
            commands,
            &quantity.label,
            &quantity.figures[0],
            arguments.within,
        )
    };
    let printed = io::stdout().write_all(shown.as_bytes());
    if let Some(limit) = arguments
        .fail_above
        .filter(|&limit| verdict.is_above(limit))
    {
        say(format_args!("vpapi: B is above the limit of {limit}%\n"));
        return Ok(NOT_PASSED.into());
    }
    Ok(printed.map(|()| ExitCode::SUCCESS)?)
}

/// The quantity in each pair of runs. A neighbour that comes and goes slows both runs of most pairs alike.
fn measure(
    arguments: &Arguments,
    plans: &[Plan; 2],
    quantity: &Quantity,
    runs: &mut [Vec<Run>; 2],
) -> Result<Vec<[f64; 2]>> {
    let mut signals = Signals::block();
    let mut measurers = plans.each_ref().map(Measurer::new);
    let style = ProgressStyle::with_template("{bar:30} {elapsed} {msg}")?;
    let progress = ProgressBar::new(100)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let start = Instant::now();
    let mut pairs = Vec::new();
    loop {
        let mut order = [0, 1];
        fastrand::shuffle(&mut order);
        let mut pair = [0.0; 2];
        for side in order {
            let run = measurers[side].measure(&mut signals)?;
            if signals.ending.is_some() {
                return Ok(pairs);
            }
            let command = plans[side].command[2].display();
            ensure!(
                run.status == 0,
                "`{command}` failed with status {}; run it alone to see why",
                run.status
            );
            pair[side] = quantity.of(&run)?;
            runs[side].push(run);
        }
        pairs.push(pair);
        let mut done = start.elapsed().div_duration_f64(arguments.max_time);
        let mut message = format!("{} pairs", pairs.len());
        if let Some(verdict) = Verdict::of(&pairs) {
            if verdict.margin() <= arguments.within || done >= 1.0 {
                return Ok(pairs);
            }
            // An interval narrows with the root of the number of pairs.
            done = done.max((arguments.within / verdict.margin()).powi(2));
            message += &format!(
                ", {:+.1}% ± {:.1}%",
                verdict.percent.value,
                verdict.margin()
            );
        }
        done = done.min(pairs.len() as f64 / MIN_PAIRS as f64);
        progress.set_position(whole(100.0 * done).unsigned_abs());
        progress.set_message(message);
    }
}
