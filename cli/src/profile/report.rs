//! `vpapi report`: the hot functions of a recording, or how two differ.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::code::Classifier;
use super::firefox::Timeline;
use super::heading::{heading, mismatch};
use super::replay::{Group, Replay};
use super::stacks::Profile;
use super::symbols::{Detail, Symbols};
use super::{DEFAULT_FILE, difference, flame, text};
use crate::destination::is_of_a_rank;
use crate::output::Output;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings by `vpapi record`, PAPI_sample_init or `perf record`, which are summed; - is standard input
    #[arg(default_value = DEFAULT_FILE, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Show how each function's time or events have changed since this recording
    #[arg(long, value_name = "BEFORE")]
    diff: Option<PathBuf>,
    /// The event by which to sort, and to weigh flame graphs and --diff [default: the first]
    #[arg(short, long)]
    event: Option<String>,
    /// How many functions to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// List threads, processes or ranks instead of functions. For ranks, the other ranks' files are read too
    #[arg(long, value_name = "GROUP", conflicts_with = "diff")]
    by: Option<Group>,
    /// Show the kinds of code: floating point by its width, memory accesses, branches, spinning
    #[arg(long, conflicts_with_all = ["diff", "by", "json"])]
    code: bool,
    /// List inlined functions separately
    #[arg(long)]
    inline: bool,
    /// List each source line separately, and inlined functions too
    #[arg(long)]
    lines: bool,
    /// Print each stack on a line, with its events, in place of the list
    #[arg(long)]
    folded: bool,
    /// Print JSON, with every function
    #[arg(long, conflicts_with_all = ["folded", "by"])]
    json: bool,
    /// Also draw a flame graph, as SVG
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
    /// Also write a timeline for the Firefox Profiler, as JSON
    #[arg(long, value_name = "FILE")]
    firefox: Option<PathBuf>,
    /// Look for programs and libraries under this folder
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    root: PathBuf,
}

/// A recording, and those that the other ranks of its job wrote beside it.
fn of_all_ranks(first: &Path) -> Vec<PathBuf> {
    let folder = first.parent().filter(|folder| *folder != Path::new(""));
    let entries = folder
        .unwrap_or(".".as_ref())
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let others = entries
        .map(|entry| entry.file_name())
        .filter(|name| is_of_a_rank(first, name));
    let mut paths = vec![first.to_owned()];
    paths.extend(others.map(|name| first.with_file_name(name)));
    paths[1..].sort();
    paths
}

fn read(arguments: &Arguments, paths: &[PathBuf], export: Option<Output>) -> Result<Profile> {
    let mut replay = Replay::new(Symbols::new(&arguments.root));
    replay.group = arguments.by;
    replay.classifier = arguments.code.then(Classifier::default);
    replay.symbols.detail = match (arguments.lines, arguments.inline) {
        (true, _) => Detail::Lines,
        (_, true) => Detail::Inlined,
        _ => Detail::Symbols,
    };
    replay.timeline = (export.as_ref()).map(|_| Timeline::new(arguments.event.as_deref()));
    paths.iter().try_for_each(|path| replay.read(path))?;
    let timeline = replay.timeline.take();
    let mut profile = replay.finish();
    arguments
        .event
        .iter()
        .try_for_each(|name| profile.choose(name))?;
    if let Some((export, timeline)) = export.zip(timeline) {
        export.write(&timeline.json()?)?;
    }
    Ok(profile)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    crate::child::raise_descriptor_limit();
    let output = |path: &Option<PathBuf>| path.as_deref().map(Output::new).transpose();
    let drawing = output(&arguments.flamegraph)?;
    let export = output(&arguments.firefox)?;
    let paths = match (&arguments.files[..], arguments.by) {
        ([first], Some(Group::Rank)) => of_all_ranks(first),
        (files, _) => files.to_vec(),
    };
    let before = (arguments.diff.clone()).map(|path| read(arguments, &[path], None));
    let before = before.transpose()?;
    let profile = read(arguments, &paths, export)?;
    if let Some(before) = &before {
        for side in [before, &profile] {
            ensure!(
                side.whole().events > 0,
                "{} has no samples",
                side.paths[0].display()
            );
        }
    }
    let headings: String = before.iter().chain([&profile]).map(heading).collect();
    let headings = headings
        + before
            .as_ref()
            .map_or("", |before| mismatch(before, &profile));
    let shown = if arguments.json {
        say(&headings);
        super::json::profile(before.as_ref(), &profile)?
    } else if arguments.folded {
        say(&headings);
        flame::folded(before.as_ref(), &profile).concat()
    } else {
        let table = match (&before, arguments.by) {
            (Some(before), _) => difference::table(before, &profile, arguments.top),
            (_, Some(Group::Thread)) => text::groups(&profile, "thread", arguments.top),
            (_, Some(Group::Process)) => text::groups(&profile, "process", arguments.top),
            (_, Some(Group::Rank)) => text::groups(&profile, "rank", arguments.top),
            (_, None) if arguments.code => text::code(&profile, arguments.top),
            (_, None) => text::top(&profile, arguments.top),
        };
        format!("{headings}\n{table}")
    };
    if let Some(drawing) = drawing {
        drawing.write(&flame::draw(before.as_ref(), &profile)?)?;
    }
    io::stdout().write_all(shown.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
