//! The files that `compare` and the library read, as people really save them.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use vpapi_lab::Output;
use vpapi_tests::{native, skip, stdout};

use crate::support::*;

/// In the form of perf 6.1's `stat -x ';'`.
const PERF_CSV: &str = "\
# started on Thu Jan  1 00:00:00 1970

1250.50;msec;task-clock;1250500000;100.00;0.625;CPUs utilized
2000000000;ns;duration_time;2000000000;100.00;1.599;G/sec
<not supported>;;cycles;0;100.00;;
3000000;;instructions:u;625250000;50.00;;
";

/// The same run without `-x`.
const PERF_TABLE: &str = "
 Performance counter stats for './app':

          1,250.50 msec task-clock       #    0.625 CPUs utilized
   <not supported>      cycles
         3,000,000      instructions:u                             (50.00%)

       2.000000000 seconds time elapsed
";

/// Compares `content` with itself, in a file of the same name every time.
fn compare(content: impl AsRef<[u8]>) -> Result<Output> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("input"), content)?;
    run(&mut vpapi_in(&folder, "compare input input --json")?)
}

fn as_saved(clean: &str) -> [String; 4] {
    let blank_lines = format!("\n \n{}\n", clean.replace('\n', "\n\n"));
    let everything = format!("\u{feff}{}", blank_lines.replace('\n', "\r\n"));
    [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        blank_lines,
        everything,
    ]
}

fn baseline(output: &Output, figure: &str) -> Result<Value> {
    assert_eq!(output.status, 0, "{output}");
    let whole = &serde_json::from_str::<Value>(&output.stdout)?["comparisons"][0]["whole"];
    Ok(whole.get(figure).unwrap_or(&whole["figures"][figure])["baseline"].clone())
}

#[test]
fn records_and_perfs_csv_read_alike_however_they_were_saved() -> Result<()> {
    let record = constructed_record(2_000_000_000, 3_000_000);
    let mut forms = vec![PERF_CSV.replace('.', ",")];
    for separator in [",", "\t", "|", " "] {
        forms.push(PERF_CSV.replace(';', separator));
        forms.push(PERF_CSV.replace('.', ",").replace(';', separator));
    }
    for (clean, more) in [
        (&*record, Vec::new()),
        (PERF_CSV, forms),
        (PERF_TABLE, vec![PERF_TABLE.replace("    ", "\t")]),
    ] {
        let expected = compare(clean)?;
        assert_eq!(baseline(&expected, "wall_ns")?, 2e9);
        assert_eq!(baseline(&expected, "instructions")?, 3e6);
        assert_eq!(baseline(&expected, "cycles")?, Value::Null);
        for form in as_saved(clean).into_iter().chain(more) {
            assert_eq!(compare(&form)?, expected, "{form:?}");
        }
    }
    assert_eq!(baseline(&compare(PERF_CSV)?, "task_clock_ns")?, 1250.5e6);
    Ok(())
}

#[test]
fn an_event_that_repeats_in_one_run_makes_no_second_run() -> Result<()> {
    let twice = format!("{PERF_CSV}1250.50;msec;task-clock;1250500000;100.00;;\n");
    let bare = &twice[twice.find("1250").unwrap()..];
    for (text, runs) in [
        (&*twice, 1),
        (bare, 1),
        (&twice.repeat(2), 2),
        (&bare.repeat(3), 3),
    ] {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("input"), text)?;
        let output = stdout(&mut vpapi_in(&folder, "compare input input")?)?;
        assert_says(&output, &format!("({runs} and {runs} runs)"));
    }
    Ok(())
}

#[test]
fn the_guests_configuration_reads_alike_however_it_was_saved() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("absent.sock");
    let clean = format!("version = 1\nbroker = \"unix://{}\"\n", socket.display());
    for form in as_saved(&clean) {
        fs::write(folder.path().join("guest.toml"), form)?;
        let mut doctor = vpapi_in(&folder, "doctor")?;
        doctor
            .env("VPAPI_CONFIG", "guest.toml")
            .env_remove("VPAPI_BROKER");
        assert_says(
            &stdout(&mut doctor)?,
            &format!("unix://{}", socket.display()),
        );
    }
    Ok(())
}

#[test]
fn truncated_and_foreign_files_are_refused_by_name() -> Result<()> {
    let record = constructed_record(1000, 1000);
    let later = record.replace("\"version\": 1", "\"version\": 2");
    let cases: [(&[u8], &str); 7] = [
        (&record.as_bytes()[..record.len() / 2], "truncated"),
        (&PERF_CSV.as_bytes()[..PERF_CSV.len() - 12], "truncated"),
        (later.as_bytes(), "version 2"),
        (b"{\"name\": \"left-pad\"}", "not a run record"),
        (b"name,age\nAda,36\n", "not a run record"),
        (b"\x7fELF\x02\x01\x01\0\0", "not text"),
        (b"", "empty"),
    ];
    for (content, cause) in cases {
        let output = compare(content)?;
        assert_eq!((output.status, &*output.stdout), (1, ""), "{output}");
        assert_says(&output.stderr, "cannot read input");
        assert_says(&output.stderr, cause);
    }
    Ok(())
}

#[test]
fn what_the_real_perf_writes_is_read() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for format in ["-x,", "-x;", "-j", "--big-num", "--table"] {
        let mut perf = native("perf")?;
        perf.current_dir(&folder).args(["stat", format]);
        let events = "task-clock,duration_time,page-faults,cycles";
        let output = run(perf.args(["-r2", "-o", "out", "-e", events, "sleep", "0.05"]))?;
        if output.status != 0 {
            skip("perf stat is not allowed here");
            return Ok(());
        }
        let written = fs::read_to_string(folder.path().join("out"))?;
        // perf starts its clock after the command, so on a busy machine this can be under 50 ms.
        let row = written.lines().find(|line| line.contains("duration_time"));
        let before_unit = row.and_then(|row| row.split(['.', 's']).next());
        let digits = String::from_iter(before_unit.unwrap_or("").matches(char::is_numeric));
        let output = compare(&written)?;
        assert_eq!(
            baseline(&output, "wall_ns")?,
            digits.parse::<f64>()?,
            "{written}"
        );
        assert!(number(&baseline(&output, "task_clock_ns")?) > 0.0);
    }
    Ok(())
}

/// A report of PAPI's, in which each thread has one region of so many milliseconds.
fn report(threads: &[u64]) -> String {
    let thread = |(id, ms): (usize, &u64)| {
        let ns = (ms * 1_000_000).to_string();
        let region = json!({"name": "solve", "parent_region_id": "-1", "real_time_nsec": ns});
        (id.to_string(), json!({"regions": {"0": region}}))
    };
    json!({"threads": Value::from_iter(threads.iter().enumerate().map(thread))}).to_string()
}

#[test]
fn more_threads_or_ranks_are_not_taken_for_more_time() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (path, threads) in [
        ("two/rank_0.json", &[800, 700][..]),
        ("six/rank_0.json", &[300, 400, 300]),
        ("six/rank_1.json", &[300, 300, 300]),
        ("late/rank_0.json", &[100, 100, 1000]),
    ] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, report(threads))?;
    }
    let faster = stdout(&mut vpapi_in(&folder, "compare two six --fail-above 5")?)?;
    for scope in ["Whole run", "Region solve"] {
        assert_says(&faster, &format!("{scope}: 800.0 ms to 400.0 ms, -50.0%"));
    }
    assert_says(&faster, "by the longest of 2 and of 6 threads");
    let slower = run(&mut vpapi_in(&folder, "compare two late --fail-above 5")?)?;
    assert_eq!(slower.status, 3, "{slower}");
    Ok(())
}

#[test]
fn a_run_that_failed_or_was_killed_does_not_pass_the_gate() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let good = constructed_record(2_000_000_000, 1);
    let failed =
        constructed_record(1_000_000, 1).replacen("\"values\"", "\"status\": 139, \"values\"", 1);
    let killed = report(&[1]).replacen('{', "{\"vpapi_incomplete\": \"\",", 1);
    for (name, text) in [("good", good), ("failed", failed), ("killed", killed)] {
        fs::write(folder.path().join(name), text)?;
    }
    for (sides, cause) in [
        ("good failed", "with status 139"),
        ("failed failed", "with status 139"),
        ("good killed", "did not finish"),
    ] {
        let line = format!("compare {sides} --fail-above 5");
        let output = run(&mut vpapi_in(&folder, &line)?)?;
        assert_eq!(output.status, 3, "{output}");
        assert_says(&output.stderr, cause);
    }
    Ok(())
}
