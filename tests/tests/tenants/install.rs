//! `make install`, each way of choosing our library, and the examples.

use anyhow::Result;
use vpapi_tests::{checkout, stdout};

use crate::support::*;

#[test]
fn an_installation_can_be_moved_and_builds_the_examples_in_every_way() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let output = |script| stdout(&mut shell(&folder, script)?);
    output(
        r#"make -C "$CHECKOUT" install PREFIX=/opt/tools DESTDIR="$PWD/packed"
           mv packed/opt/tools tools && rmdir packed/opt packed
           cp tools/share/doc/vpapi/examples/* ."#,
    )?;
    assert_says(
        &output("cat tools/lib/systemd/system/vpapi-agent.service")?,
        "ExecStart=/opt/tools/bin/vpapi-agent",
    );

    // Debian's libpapi is installed too, and it lacks the calls of `papi_virt.h`.
    let flags = "$(PKG_CONFIG_PATH=$PWD/tools/lib/pkgconfig pkg-config --cflags --libs vpapi)";
    let module = r#". /usr/share/modules/init/bash; module use "$PWD/tools/share/modules/modulefiles"
                    module load vpapi"#;
    for script in [
        format!("cc -Wall -Werror count.c {flags} -o count; ./count"),
        format!("gfortran count.F90 {flags} -o count; ./count"),
        r#"cmake -B build -DCMAKE_PREFIX_PATH="$PWD/tools"; cmake --build build; build/count"#
            .into(),
        format!("{module}; cc count.c -lpapi -o plain; ./plain"),
        "tools/bin/vpapi exec -- ./plain".into(),
        format!("{module}; vpapi stat -- /usr/bin/python3 count.py"),
    ] {
        assert_counts(&folder, &script)?;
    }
    assert_ne!(run(&mut shell(&folder, "./plain")?)?.status, 0);

    assert_says(
        &output("cat tools/share/man/man1/vpapi-compare.1")?,
        r"fail\-above",
    );
    assert_says(
        &output("cat tools/share/man/man1/vpapi-agent.1")?,
        "selftest",
    );
    let complete = "set +e; . tools/share/bash-completion/completions/vpapi
                    COMP_WORDS=(vpapi stat --rep) COMP_CWORD=2; _vpapi vpapi --rep stat; echo ${COMPREPLY[@]}";
    assert_eq!(output(complete)?, "--repeats\n");
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_home_installation_has_man_pages_and_completes_in_each_shell() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let install = r#"make -C "$CHECKOUT" install PREFIX="$PWD/.local""#;
    stdout(&mut shell(&folder, install)?)?;
    let output = |line: &str| {
        let home = "unset MANPATH ${!XDG_*}; export HOME=$PWD PATH=$PWD/.local/bin:$PATH";
        stdout(&mut shell(&folder, &format!("{home}; {line}"))?)
    };
    assert_says(&output("man vpapi-stat")?, "--repeats");
    let zsh = r#"timeout 60 zsh "$CHECKOUT/tests/programs/complete.zsh" ~/.local/share/zsh/site-functions"#;
    for (typed, word) in [
        ("vpapi stat --rep", "--repeats"),
        ("vpapi-agent --vers", "--version"),
    ] {
        assert_says(&output(&format!("{zsh} '{typed}'"))?, word);
        assert_says(
            &output(&format!("fish -c 'complete -C \"{typed}\"'"))?,
            word,
        );
    }
    assert!(!output("fish -c 'complete -C \"vpapi \"'")?.contains("manuals"));
    let bash = r#"source ~/.local/share/bash-completion/completions/vpapi-agent
                  COMP_WORDS=(vpapi-agent check --con) COMP_CWORD=2
                  $(complete -p vpapi-agent | grep -o '_vpapi[^ ]*') vpapi-agent --con check
                  echo "${COMPREPLY[@]}""#;
    assert_says(&output(bash)?, "--config");
    Ok(())
}

#[test]
fn the_python_package_has_the_workspaces_version() -> Result<()> {
    let project = std::fs::read_to_string(checkout().join("guest-lib/python/pyproject.toml"))?;
    assert_says(
        &project,
        concat!("version = \"", env!("CARGO_PKG_VERSION"), "\""),
    );
    Ok(())
}

/// Both take the last commit, and reuse what the checkout has compiled.
#[test]
#[ignore = "slow: run by make test-slow"]
fn cargo_installs_the_command_and_builds_on_the_crate_by_git_url() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let start = r#"git init -q repo && git -C repo fetch -q "$CHECKOUT" HEAD && git -C repo reset -q --hard FETCH_HEAD
                   export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CHECKOUT/target} URL=file://$PWD/repo"#;
    let install = format!(
        r#"{start}
           flock "$CHECKOUT/target/stage.lock" cargo install --locked --git "$URL" --root . vpapi-cli
           bin/vpapi stat -- true 2>&1"#
    );
    assert_says(&stdout(&mut shell(&folder, &install)?)?, "real time");
    let depend = format!(
        r#"{start}
           cargo new -q --vcs none by_git_url && cd by_git_url
           cp ../repo/Cargo.lock . && cp ../repo/examples/count.rs src/main.rs
           cargo add vpapi --git "$URL"
           cargo run"#
    );
    assert_counts(&folder, &depend)
}
