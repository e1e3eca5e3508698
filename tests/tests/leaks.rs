//! Threads, and rounds of init and shutdown, leave nothing behind.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, Output};
use vpapi_tests::{Program, Target, host_spec, native};

#[test]
fn valgrind_finds_no_leak_and_no_growth() -> Result<()> {
    let program = Program::new("churn").build(Target::Native)?;
    let in_use_after = |rounds: &str| -> Result<String> {
        let mut valgrind = native("valgrind")?;
        valgrind.args([
            "--leak-check=full",
            "--error-exitcode=9",
            "--errors-for-leak-kinds=definite,indirect,possible",
        ]);
        let output = Output::from(valgrind.arg(&program).arg(rounds).output()?);
        assert_eq!(output.status, 0, "{output}");
        let descriptors: Vec<&str> = output.stdout.lines().collect();
        assert_eq!(descriptors, [descriptors[0]; 3]);
        let in_use = output
            .stderr
            .lines()
            .find_map(|line| line.split_once("in use at exit:"));
        Ok(in_use.expect(&output.stderr).1.to_owned())
    };
    let (after_one, after_many) = (in_use_after("1")?, in_use_after("1000")?);
    println!("still reachable:{after_many}");
    assert_eq!(after_many, after_one);
    Ok(())
}

#[test]
fn a_brokered_program_closes_its_descriptors() -> Result<()> {
    let (host, [guest]) =
        Host::boot_with(host_spec(Arch::Arm64, &["churn"])?, [GuestSpec::default()])?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let output = guest.check(Cmd::new("churn").arg("10").brokered())?;
    let descriptors: Vec<&str> = output.lines().collect();
    assert_eq!(descriptors, [descriptors[0]; 3]);
    Ok(())
}
