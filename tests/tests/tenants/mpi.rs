//! Real MPI jobs of four ranks, on this machine's loopback and shared memory.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;
use vpapi_tests::{Target, checkout, native, stage, stdout};

use crate::support::*;

/// Calls and bytes over all ranks, worked out from `mpi_job.c`.
const TRAFFIC: [(&str, u64, u64); 9] = [
    ("MPI_Allgatherv", 4, (1 + 2 + 3 + 4) * 8),
    ("MPI_Allreduce", 20, 20 * 3 * 8),
    ("MPI_Alltoall", 4, 4 * 4 * 2 * 8),
    ("MPI_Barrier", 4, 0),
    ("MPI_Bcast", 4, 7 * 3 * 8),
    ("MPI_Irecv", 20, 0),
    ("MPI_Send", 20, 20 * 100 * 8),
    ("MPI_Ssend", 4, 0),
    ("MPI_Wait", 20, 0),
];

/// One of Debian's MPIs, with the profiler built for it.
struct Mpi {
    name: &'static str,
    folder: TempDir,
}

impl Mpi {
    fn new(name: &'static str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut build = native(stage(Target::Native)?.join("bin/vpapi-mpi-build"))?;
        let output = run(build
            .current_dir(&folder)
            .env("MPICC", format!("mpicc.{name}")))?;
        assert_eq!((output.status, &*output.stderr), (0, ""));
        Ok(Self { name, folder })
    }

    /// Builds a program without any part of vpapi, and returns its text and JSON summaries.
    fn profile(
        &self,
        compiler: &str,
        source: &str,
        flag: &str,
        argument: &str,
    ) -> Result<(String, Value)> {
        let folder = self.folder.path();
        let mut compiler = native(format!("{compiler}.{}", self.name))?;
        stdout(
            compiler
                .current_dir(folder)
                .arg(flag)
                .arg(checkout().join(source)),
        )?;
        let mut mpirun = native(format!("mpirun.{}", self.name))?;
        mpirun
            .current_dir(folder)
            .env_remove("LD_LIBRARY_PATH")
            .env("UCX_TLS", "self,sm");
        mpirun.args(match self.name {
            "mpich" => "-iface lo",
            _ => "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo",
        }.split(' '));
        mpirun.args([
            "-n",
            "4",
            "env",
            "LD_PRELOAD=./libvpapi-mpi.so",
            "VPAPI_MPI_OUTPUT=mpi.json",
        ]);
        let output = run(mpirun.args([
            "VPAPI_MPI_EVENTS=perf::PAGE-FAULTS,NO\"SUCH",
            "./a.out",
            argument,
        ]))?;
        println!("{}, {source} {flag}:{output}", self.name);
        assert_eq!(output.status, 0);
        assert_eq!(output.stderr.matches("vpapi-mpi:").count(), 1);
        let json = read_json(folder.join("mpi.json"))?;
        fs::remove_file(folder.join("mpi.json"))?;
        Ok((output.stderr, json))
    }
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn stat_gives_each_call_site_its_function_and_line() -> Result<()> {
    let mpi = Mpi::new("mpich")?;
    let script = "mpicc.mpich -g -O2 $CHECKOUT/examples/ring.c
        UCX_TLS=self,sm vpapi stat -- mpirun.mpich -iface lo -n 2 env LD_PRELOAD=./libvpapi-mpi.so ./a.out 2>&1";
    let output = stdout(&mut job(&mpi.folder, script)?)?;
    let source = fs::read_to_string(checkout().join("examples/ring.c"))?;
    let index = source
        .lines()
        .position(|line| line.contains("MPI_Sendrecv("));
    assert_says(
        &output,
        &format!("main at ring.c:{}", index.expect("a call") + 1),
    );
    Ok(())
}

fn check(name: &'static str) -> Result<()> {
    let mpi = Mpi::new(name)?;
    for (compiler, source, flag, slow) in [
        ("mpicc", "tests/programs/mpi_job.c", "-O2", 2),
        ("mpifort", "tests/programs/mpi_job.F90", "-O2", 0),
        ("mpifort", "tests/programs/mpi_job.F90", "-DF08", 3),
    ] {
        let began = Instant::now();
        let (text, json) = mpi.profile(compiler, source, flag, &slow.to_string())?;
        let functions = json["functions"].as_object().expect("functions").iter();
        let whole = |json: &Value| json.as_u64().expect("a count");
        let traffic = functions
            .map(|(name, tally)| (&**name, whole(&tally["calls"]), whole(&tally["bytes"])));
        assert_eq!(traffic.collect::<Vec<_>>(), TRAFFIC);

        let sizes = serde_json::json!([{"from_bytes": 512, "calls": 20}]);
        assert_eq!(json["functions"]["MPI_Send"]["sizes"], sizes);
        let site = &json["sites"][0];
        // MPICH's mpi_f08 reaches us only through its own library, for calls that have a buffer.
        let is_direct = (name, flag) != ("mpich", "-DF08");
        assert_eq!(
            (site["file"] == "a.out", &site["calls"]),
            (is_direct, &20.into())
        );

        assert_says(&text, &format!("The others waited for rank {slow}"));
        assert_eq!(json["waited_for"][0]["rank"], slow);
        assert_eq!(json["waited_for"][1], Value::Null);
        // It sleeps for 3 s in all. Nothing limits how long this machine takes for that.
        let delay_ns = number(&json["waited_for"][0]["delay_ns"]);
        assert!(
            (1.5e9..began.elapsed().as_secs_f64() * 1e9).contains(&delay_ns),
            "{json}"
        );
        for rank in 0..4 {
            let values = &json["ranks"][rank]["values"];
            assert!(number(&values["perf::PAGE-FAULTS"]["value"]) > 0.0);
            assert!(
                values["steal_ns"]["value"].is_i64() || values["steal_ns"]["unknown"].is_string()
            );
            assert!(values["NO\"SUCH"]["unknown"].is_string());
        }
    }
    let (_, json) = mpi.profile("mpicc", "examples/ring.c", "-O2", "")?;
    assert_eq!(json["functions"]["MPI_Sendrecv"]["calls"], 40);
    check_unusual_waits(&mpi)
}

fn check_unusual_waits(mpi: &Mpi) -> Result<()> {
    let source = "tests/programs/mpi_waits.c";
    let (_, json) = mpi.profile("mpicc", source, "-O2", "calls")?;
    let functions = &json["functions"];
    for name in ["MPI_Cart_create", "MPI_File_open", "MPI_Neighbor_allgather"] {
        assert_eq!(functions[name]["calls"], 4, "{name}");
    }
    assert_eq!(functions["MPI_File_write_ordered"]["bytes"], 4 * 5 * 8);
    assert_eq!(functions["MPI_Reduce_scatter"]["bytes"], 4 * 10 * 8);
    assert_eq!(json["waited_for"][0]["rank"], 0);

    let (text, json) = mpi.profile("mpicc", source, "-O2", "thread")?;
    assert_says(
        &text,
        "Who waited for whom is unknown: ranks wait in other threads",
    );
    assert!(json["unseen"].is_string() && json["waited_for"][0].is_null());

    for flag in ["-O2", "-DF08"] {
        let (_, json) = mpi.profile("mpifort", "tests/programs/mpi_file.F90", flag, "")?;
        assert_eq!(json["functions"]["MPI_File_open"]["calls"], 4);
        fs::remove_file(mpi.folder.path().join("from-fortran"))?;
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn open_mpi_jobs_give_exact_counts_and_name_the_slow_rank() -> Result<()> {
    check("openmpi")
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn mpich_jobs_give_exact_counts_and_name_the_slow_rank() -> Result<()> {
    check("mpich")
}
