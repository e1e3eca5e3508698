//! `vpapi report`: the hot functions of a recording, or how two differ.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::stacks::Profile;
use super::{DEFAULT_FILE, flame, text};
use crate::output::Output;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording by `vpapi record`, PAPI_sample_init or `perf record`
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Show how each function's share has changed since this recording
    #[arg(long, value_name = "BEFORE")]
    diff: Option<PathBuf>,
    /// How many functions to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print each stack on a line, with its events, in place of the list
    #[arg(long)]
    folded: bool,
    /// Also draw a flame graph, as SVG
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
    /// Look for programs and libraries under this folder
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    root: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let drawing = arguments
        .flamegraph
        .as_deref()
        .map(Output::new)
        .transpose()?;
    let read = |path: &PathBuf| Profile::read(path, &arguments.root);
    let (before, profile) = (
        arguments.diff.as_ref().map(read).transpose()?,
        read(&arguments.file)?,
    );
    if let Some(before) = &before {
        for own in [before, &profile] {
            ensure!(
                own.total.events > 0,
                "{} has no samples",
                own.path.display()
            );
        }
    }
    let headings: String = before.iter().chain([&profile]).map(text::heading).collect();
    let headings = headings
        + &before
            .as_ref()
            .map(|own| text::mismatch(own, &profile))
            .unwrap_or_default();
    let shown = if arguments.folded {
        say(&headings);
        flame::folded(before.as_ref(), &profile).concat()
    } else {
        let table = match &before {
            Some(before) => text::difference(before, &profile, arguments.top),
            None => text::top(&profile, arguments.top),
        };
        format!("{headings}\n{table}")
    };
    if let Some(drawing) = drawing {
        drawing.write(&flame::draw(before.as_ref(), &profile)?)?;
    }
    io::stdout().write_all(shown.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
