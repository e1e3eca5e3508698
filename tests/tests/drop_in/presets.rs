//! Each family's presets, against the encodings that PAPI gives under `LIBPFM_FORCE_PMU`.
//!
//! A preset that PAPI has must be the same sum here, or be in the table of `counters/src/catalog/presets/differences.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use vpapi_counters::catalog::Catalog;
use vpapi_lab::{Arch, Cmd, Host};
use vpapi_tests::{Exceptions, checkout, host_spec, stdout};

use vpapi_tests::conda;

#[derive(Clone, Copy)]
enum Model {
    Intel(u32),
    Amd(u32, u32),
    Arm(u32),
}
use Model::{Amd, Arm, Intel};

/// The manual's name for a CPU, libpfm4's, and the kernel's.
type Cpu = (&'static str, &'static str, Model);

const KNOWN_TO_7_0: [Cpu; 6] = [
    ("Skylake", "skl", Intel(0x5e)),
    ("Skylake", "skx", Intel(0x55)),
    ("Skylake", "clx", Intel(0x55)),
    ("Ice Lake", "icx", Intel(0x6a)),
    ("Zen 2", "amd64_fam17h_zen2", Amd(0x17, 0x31)),
    ("Zen 3", "amd64_fam19h_zen3", Amd(0x19, 0x01)),
];
const NEWER: [Cpu; 4] = [
    ("Ice Lake", "icl", Intel(0x7e)),
    ("Sapphire Rapids", "spr", Intel(0x8f)),
    ("Zen 4", "amd64_fam19h_zen4", Amd(0x19, 0x11)),
    ("Zen 5", "amd64_fam1ah_zen5", Amd(0x1a, 0x02)),
];
const NEOVERSE: [Cpu; 3] = [
    ("N1", "arm_n1", Arm(0xd0c)),
    ("N2", "arm_n2", Arm(0xd49)),
    ("V1", "arm_v1", Arm(0xd40)),
];

/// Weights, by raw event code.
type Sum = BTreeMap<u64, i64>;

impl Model {
    fn cpuinfo(self) -> String {
        match self {
            Intel(model) => format!("vendor_id: GenuineIntel\ncpu family: 6\nmodel: {model}\n"),
            Amd(family, model) => {
                format!("vendor_id: AuthenticAMD\ncpu family: {family}\nmodel: {model}\n")
            }
            Arm(part) => format!("CPU implementer: 0x41\nCPU part: {part:#x}\n"),
        }
    }

    /// One form for all spellings of an event. The kernel's drivers map its generic events.
    fn sum(self, kind: u32, config: u64) -> Sum {
        let code = match (self, kind, config) {
            (Intel(_), 0, 0) => 0x3c,
            (Intel(_) | Amd(..), 0, 1) => 0xc0,
            (Intel(_), 0, 4) => 0xc4,
            (Intel(_), 0, 9) => 0x300,
            (Amd(..), 0, 0) => 0x76,
            (Amd(..), 0, 4) => 0xc2,
            (Amd(..), 0, 5) => 0xc3,
            (Arm(_), 0, 0) => 0x11,
            (Arm(_), 0, 1) => 0x08,
            (_, 0, _) => panic!("the generic event {config} has no raw code here"),
            _ => config,
        };
        match self {
            // Each mask bit of FP_ARITH_INST_RETIRED is a different kind of instruction.
            Intel(_) if code & 0xff == 0xc7 => by_mask_bit(code),
            // And each of L2CacheReqStat a different outcome.
            Amd(..) if code & 0xff == 0x64 => by_mask_bit(code),
            _ => Sum::from([(code, 1)]),
        }
    }
}

fn by_mask_bit(code: u64) -> Sum {
    let bits = (8..16).filter(|bit| code >> bit & 1 == 1);
    bits.map(|bit| (1 << bit | code & !0xff00, 1)).collect()
}

fn add(mut sum: Sum, weight: i64, other: &Sum) -> Sum {
    for (code, times) in other {
        *sum.entry(*code).or_default() += weight * times;
    }
    sum.retain(|_, weight| *weight != 0);
    sum
}

/// Works out one of PAPI's formulas, all of which are linear.
fn evaluate(formula: &str, events: &[Sum]) -> Result<Sum> {
    let rest = |weight| (events[1..].iter()).fold(events[0].clone(), |a, b| add(a, weight, b));
    match formula {
        "NOT_DERIVED" | "DERIVED_CMPD" => return Ok(events[0].clone()),
        "DERIVED_ADD" => return Ok(rest(1)),
        "DERIVED_SUB" => return Ok(rest(-1)),
        _ => {}
    }
    // An operand is a sum or a constant.
    let mut stack: Vec<(Sum, i64)> = Vec::new();
    for word in formula.split_terminator('|') {
        let operand = if let Some(index) = word.strip_prefix('N') {
            (events[index.parse::<usize>()?].clone(), 0)
        } else if let Ok(constant) = word.parse() {
            (Sum::new(), constant)
        } else {
            let (b, a) = stack.pop().zip(stack.pop()).context(formula.to_owned())?;
            let sum = match word {
                "+" => add(a.0, 1, &b.0),
                "-" => add(a.0, -1, &b.0),
                "*" => add(add(Sum::new(), b.1, &a.0), a.1, &b.0),
                _ => bail!("{formula} is not linear"),
            };
            (sum, 0)
        };
        stack.push(operand);
    }
    Ok(stack.pop().context(formula.to_owned())?.0)
}

/// Compares what `theirs` prints for each of libpfm4's PMUs.
fn compare(cpus: &[Cpu], theirs: impl Fn(&str) -> Result<String>) -> Result<()> {
    let exceptions = Exceptions::of("counters/src/catalog/presets/differences.md")?;
    let mut unexplained = Vec::new();
    for &(title, pmu, model) in cpus {
        let root = tempfile::tempdir()?;
        fs::create_dir(root.path().join("proc"))?;
        fs::write(root.path().join("proc/cpuinfo"), model.cpuinfo())?;
        let catalog = Catalog::at(&root);
        let table = theirs(pmu)?;
        let mut equal = 0;
        for line in table.lines() {
            let [name, formula, events @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
                bail!("{line}")
            };
            let event = |event: &&str| {
                let (kind, config) = event.split_once(':').context(line.to_owned())?;
                Ok(model.sum(kind.parse()?, u64::from_str_radix(config, 16)?))
            };
            let events: Vec<Sum> = events.iter().map(event).collect::<Result<_>>()?;
            let theirs = evaluate(formula, &events)?;
            let ours = catalog.resolve(name).ok().map(|event| {
                event.terms.iter().fold(Sum::new(), |sum, term| {
                    let encoding = term.native.encodings[0];
                    add(sum, term.weight, &model.sum(encoding.kind, encoding.config))
                })
            });
            if ours.as_ref() == Some(&theirs) {
                equal += 1;
            } else if !exceptions.has(name.trim_start_matches("PAPI_"), title) {
                unexplained.push(format!("{pmu} {name}: {ours:x?}, and PAPI has {theirs:x?}"));
            }
        }
        let all = table.lines().count();
        println!("{pmu}: {equal} of PAPI's {all} presets are the same sum");
        assert!(all > 10, "PAPI knows too little of {pmu}:\n{table}");
    }
    assert!(unexplained.is_empty(), "{}", unexplained.join("\n"));
    Ok(())
}

/// Against the PAPI that is installed under `prefix`.
fn compare_here(prefix: &Path, cpus: &[Cpu]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let program = scratch.path().join("presets");
    let lib = prefix.join("lib");
    let mut gcc = Command::new("gcc");
    gcc.arg(checkout().join("tests/programs/presets.c"));
    gcc.arg("-I")
        .arg(prefix.join("include"))
        .arg("-L")
        .arg(&lib);
    stdout(gcc.args(["-lpapi", "-o"]).arg(&program))?;
    compare(cpus, |pmu| {
        let mut presets = Command::new(&program);
        stdout(
            presets
                .env("LD_LIBRARY_PATH", &lib)
                .env("LIBPFM_FORCE_PMU", pmu),
        )
    })
}

#[test]
#[cfg(target_arch = "x86_64")]
fn x86_presets_are_those_of_papi_7_0() -> Result<()> {
    compare_here(Path::new("/usr"), &KNOWN_TO_7_0)
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "slow: run by make test-slow"]
fn x86_presets_are_those_of_papi_7_2() -> Result<()> {
    let cpus = [&KNOWN_TO_7_0[..], &NEWER].concat();
    conda::papi()?.map_or(Ok(()), |prefix| compare_here(&prefix, &cpus))
}

/// libpfm4 knows Arm's events only on Arm, and PAPI 7.0 has no Neoverse, so it gets 7.2's table.
#[test]
#[ignore = "slow: run by make test-slow"]
fn neoverse_presets_are_those_of_papi_7_2() -> Result<()> {
    let Some(prefix) = conda::papi()? else {
        return Ok(());
    };
    let mut spec = host_spec(Arch::Arm64, &["presets"])?;
    spec.files.push(prefix.join("share/papi/papi_events.csv"));
    let host = Host::boot(spec)?;
    compare(&NEOVERSE, |pmu| {
        let presets = Cmd::new("presets").upstream().env("LIBPFM_FORCE_PMU", pmu);
        Ok(host.check(presets.env("PAPI_CSV_EVENT_FILE", "papi_events.csv"))?)
    })
}
