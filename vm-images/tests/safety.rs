//! The lab leaves the outer machine's hypervisor alone.

use std::fs;
use std::path::Path;
use std::process::Command;

use vpapi_lab::{Arch, Host, HostSpec, Output};

#[test]
fn the_outer_emulator_is_software_only() {
    for arch in [Arch::Arm64, Arch::Amd64] {
        let spec = HostSpec {
            arch,
            ..HostSpec::default()
        };
        let host = Host::boot(spec).unwrap();
        let process = format!("/proc/{}", host.emulator_pid());

        let command = fs::read_to_string(format!("{process}/cmdline")).unwrap();
        assert!(command.contains("\0-accel\0tcg\0"), "{command}");
        assert_eq!(command.matches("accel").count(), 1, "{command}");
        assert!(
            !command.contains("kvm") && !command.contains("vsock"),
            "{command}"
        );
        for fd in fs::read_dir(format!("{process}/fd")).unwrap() {
            let file = fs::read_link(fd.unwrap().path()).unwrap_or_default();
            assert!(
                !file.starts_with("/dev") || file == Path::new("/dev/null"),
                "{file:?}"
            );
        }

        drop(host);
        assert!(!Path::new(&process).exists());
    }
}

#[test]
fn the_labs_own_programs_refuse_to_run_outside() {
    let recipe = Path::new(env!("CARGO_MANIFEST_DIR")).join("recipe");
    let dir = tempfile::tempdir().unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args(["-Wall", "-Wextra", "-Werror", "-o"])
        .arg(dir.path().join("runner"));
    assert!(gcc.arg(recipe.join("runner.c")).status().unwrap().success());

    let runner = Command::new(dir.path().join("runner"));
    // Only the guard and one command after it: should the guard break, nothing gets mounted.
    let script = fs::read_to_string(recipe.join("init")).unwrap();
    let (guard, _) = script.split_once("\nset -e\n").unwrap();
    let mut init = Command::new("sh");
    init.arg("-c").arg(format!("{guard}\necho went on"));

    for mut program in [runner, init] {
        let output = Output::from(program.env("vpapi_lab", "host").output().unwrap());
        assert_eq!((output.status, &*output.stdout), (1, ""));
        assert!(output.stderr.contains("only inside the lab"), "{output}");
    }
}
