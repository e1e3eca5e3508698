//! The Debian packages, the RPMs, the tarball and the wheel outside the checkout, and the pages on setting up.

use std::env::consts::ARCH;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, HostSpec, Machine};
use vpapi_tests::{Program, checkout, host_spec, skip, stdout};

use crate::support::*;

/// Runs a script of `packaging`, and returns the paths of what it built.
fn build(script: &str, arch: &str) -> Result<Vec<String>> {
    let paths = stdout(Command::new(checkout().join("packaging").join(script)).arg(arch))?;
    Ok(paths.lines().map(str::to_owned).collect())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn this_machines_package_measures_a_command() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let packages = build("deb", ARCH)?;
    let script = format!(
        "dpkg-deb -x '{}' . && usr/bin/vpapi stat -- true 2>&1",
        packages[0]
    );
    assert_says(&stdout(&mut shell(&folder, &script)?)?, "real time");
    assert_counts(
        &folder,
        "cc usr/share/doc/vpapi/examples/count.c -Iusr/lib/vpapi/include -Lusr/lib/vpapi/lib -lpapi
         usr/bin/vpapi exec -- ./a.out",
    )
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_tarball_runs_on_glibc_2_28_and_the_wheel_counts() -> Result<()> {
    if run(&mut shell(".", "command -v micromamba")?)?.status != 0 {
        skip("micromamba is missing, so there is no glibc 2.28");
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let built = build("tarball", ARCH)?;
    // The old loader with the old glibc alone, and a libgcc_s that is built for it.
    let old = format!(
        r#"root=$(echo "$CHECKOUT"/target/sysroot/*/{ARCH}-conda-linux-gnu/sysroot)
           old() {{ "$root/lib64/ld-2.28.so" --inhibit-cache --library-path "$root/lib64:$PWD/gcc/lib" "$@"; }}"#
    );
    let script = format!(
        "{old}; micromamba create -qy -p \"$PWD/gcc\" -c conda-forge libgcc
         tar -xf '{}' --strip-components=1; old bin/vpapi stat -- true 2>&1",
        built[0]
    );
    assert_says(&stdout(&mut shell(&folder, &script)?)?, "real time");
    assert_counts(
        &folder,
        &format!(
            r#"{old}; cc share/doc/vpapi/examples/count.c -B"$root/usr/lib64" -L"$root/usr/lib64" --sysroot="$root" \
                 -Wl,--allow-shlib-undefined $(PKG_CONFIG_PATH=$PWD/lib/pkgconfig pkg-config --cflags --libs vpapi)
               old ./a.out"#
        ),
    )?;
    assert_counts(
        &folder,
        &format!(
            "/usr/bin/python3 -m pip -q install --no-index --target site '{}'
             PYTHONPATH=site /usr/bin/python3 share/doc/vpapi/examples/count.py",
            built[1]
        ),
    )
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_rpms_install_into_an_empty_root_and_run_there_on_glibc_2_28() -> Result<()> {
    if run(&mut shell(
        ".",
        "command -v micromamba && unshare -rm true",
    )?)?
    .status
        != 0
    {
        skip("this needs micromamba for glibc 2.28, and a user namespace for a root of its own");
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let built = build("rpm", ARCH)?;
    let query = |what| stdout(Command::new("rpm").args(["-qp", what]).args(&built));
    // Another package that needs libpapi must not be given ours, which the loader does not find.
    assert!(!query("--provides")?.contains("libpapi"));
    assert_says(&query("--requires")?, "libc.so.6(GLIBC_2.28)");

    // The root has no packages, so glibc and libgcc come as files.
    let script = format!(
        r#"mkdir -p root/{{proc,dev,tmp}}; sysroot=$(echo "$CHECKOUT"/target/sysroot/*/{ARCH}-conda-linux-gnu/sysroot)
           unshare -r rpm --root "$PWD/root" --nodeps --noscripts -i '{}' '{}'
           unshare -r rpm --root "$PWD/root" --nodeps -V vpapi vpapi-host
           micromamba create -qy -p "$PWD/gcc" -c conda-forge libgcc
           cp -a "$sysroot/lib64" root; ln -s lib64 root/lib; cp gcc/lib/libgcc_s.so.1 root/lib64
           own=root/usr/lib/vpapi/versions/7.2
           cc root/usr/share/doc/vpapi/examples/count.c -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" --sysroot="$sysroot" \
             -Wl,--allow-shlib-undefined -I$own/include -L$own/lib -lpapi -o root/count
           unshare -rm sh -ec 'mount --rbind /proc root/proc; mount --rbind /dev root/dev
             chroot root /usr/bin/vpapi-agent --version; chroot root /usr/bin/vpapi exec -- /count'"#,
        built[0], built[1]
    );
    assert_counts(&folder, &script)
}

/// Gives a machine of the arm64 lab the files of these Debian packages.
fn unpack(machine: &Machine, packages: &[&str]) -> Result<()> {
    let name = format!("{}-arm64.tar", packages.join("-"));
    let archive = checkout().join("target").join(&name);
    let mut fetch = Command::new(checkout().join("tests/fetch-packages"));
    stdout(fetch.arg("arm64").arg(&archive).args(packages))?;
    machine.put(archive)?;
    machine.check(Cmd::sh(format!("busybox tar -xf {name} -C / && rm {name}")))?;
    Ok(())
}

/// The lines of the first block of shell commands after `heading` in a page of `docs`.
fn commands(page: &str, heading: &str) -> Result<Vec<String>> {
    let page = fs::read_to_string(checkout().join("docs").join(page))?;
    let block = || {
        page.split_once(heading)?
            .1
            .split_once("```sh\n")?
            .1
            .split_once("```")
    };
    Ok(block()
        .context(heading.to_owned())?
        .0
        .lines()
        .map(str::to_owned)
        .collect())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_arm64_packages_and_the_operators_page_give_a_brokered_count() -> Result<()> {
    let mut spec = HostSpec::default();
    spec.files
        .extend(build("deb", "arm64")?.into_iter().map(Into::into));
    spec.files.push(Program::new("loop").build(Arch::Arm64)?);
    spec.files.push(checkout().join("tests/debian"));
    let (host, [guest]) = Host::boot_with(spec, [GuestSpec::default()])?;
    let sh = |line: &str| Cmd::sh(format!(". debian/profile; {line}")).upstream();

    unpack(&host, &["dpkg", "procps", "systemd"])?;
    unpack(&guest, &["dpkg"])?;
    let mut systemd = host.spawn(sh("debian/start-systemd"))?;
    host.check(sh("sleep 5; systemctl daemon-reload"))
        .with_context(|| format!("systemd said: {:?}", systemd.peek()))?;
    for (machine, heading) in [
        (&*host, "## Install"),
        (&*host, "### On the host"),
        (&*guest, "### In each guest"),
    ] {
        for line in commands("operators.md", heading)? {
            let output = machine.run(sh(&line))?;
            println!("$ {line}\n{output}");
            assert_eq!(output.status, 0, "systemd said:\n{}", systemd.peek()?);
        }
    }

    let output = guest.run(sh("vpapi stat -o run.json -- loop 100000000").unprivileged())?;
    println!("{output}");
    let record: Value = serde_json::from_slice(&guest.read("run.json")?)?;
    let count = &record["runs"][0]["values"]["PAPI_TOT_INS"];
    assert_eq!(count["source"], "broker");
    assert_near(number(&count["value"]), 1e8, 1.0);
    // The unit's confinement is in force.
    let status = host.check(sh("cat /proc/$(pidof vpapi-broker)/status"))?;
    assert!(
        status.contains("Seccomp:\t2")
            && status.contains("CapPrm:\t0000004000000000")
            && !status.contains("Uid:\t0"),
        "{status}"
    );

    // Debian's libpapi is still the default, and ours is a choice.
    let added =
        |line| Ok::<_, anyhow::Error>(guest.run(sh(line))?.stdout.contains("Successfully added"));
    assert!(!added("papi_command_line PAPI_TOT_INS")?);
    assert!(added("vpapi exec -- papi_command_line PAPI_TOT_INS")?);
    host.check(sh(
        "systemctl reload vpapi-agent && /usr/bin/dpkg --force-bad-path --purge vpapi-host && ! pidof vpapi-agent",
    ))?;
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_set_up_pages_smbios_tag_leads_an_ordinary_user_to_the_broker() -> Result<()> {
    // The lab gives each guest the first line's device.
    let smbios = &commands("setup.md", "## QEMU")?[1];
    assert_says(&commands("setup.md", "## Proxmox")?[0], smbios);
    let host = Host::boot(host_spec(Arch::Amd64, &[])?)?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let guest = host.start_guest(GuestSpec {
        qemu_args: smbios.split(' ').map(str::to_owned).collect(),
        ..GuestSpec::default()
    })?;
    assert_says(
        &guest.check(Cmd::new("vpapi").arg("doctor").unprivileged())?,
        "answers at vsock://2:7274, from the SMBIOS chassis asset tag",
    );
    Ok(())
}
