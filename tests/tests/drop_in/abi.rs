//! Our headers and symbols against those of the installed PAPI, and each way of linking.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use vpapi_tests::{Program, Target, checkout, native, stage, stdout};

fn ours(folder: &str) -> Result<PathBuf> {
    Ok(stage(Target::Native)?.join(folder))
}

fn upstream_header(flags: &[&str]) -> Result<String> {
    // Without line markers' help, system headers cannot be told from PAPI's.
    let text = stdout(
        Command::new("gcc")
            .arg("-E")
            .args(flags)
            .arg("/usr/include/papi.h"),
    )?;
    let mut inside = false;
    let own = text.lines().filter(|line| {
        if line.starts_with("# ") {
            inside = line.contains("\"/usr/include/papi");
        }
        inside && !line.starts_with("# ")
    });
    Ok(own.collect::<Vec<_>>().join("\n"))
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

/// Compiles `source` with the papi.h of `include`, runs it, and gives its output.
fn output_with(include: &Path, source: &str) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let (file, program) = (folder.path().join("main.c"), folder.path().join("main"));
    let header = include.join("papi.h");
    fs::write(
        &file,
        format!("#include <stddef.h>\n#include <stdio.h>\n#include {header:?}\n{source}"),
    )?;
    stdout(Command::new("gcc").arg(file).arg("-o").arg(&program))?;
    stdout(&mut Command::new(program))
}

fn assert_same_values(expressions: &[String]) -> Result<()> {
    let prints = expressions
        .iter()
        .map(|e| format!("printf(\"%s = %lld\\n\", \"{e}\", (long long)({e}));\n"));
    let source = format!("int main(void) {{\n{}}}\n", prints.collect::<String>());
    let (ours, theirs) = (
        output_with(&ours("include")?, &source)?,
        output_with("/usr/include".as_ref(), &source)?,
    );
    assert_eq!(ours.lines().count(), expressions.len());
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        assert_eq!(ours, theirs);
    }
    println!("{} values are equal", expressions.len());
    Ok(())
}

#[test]
fn every_constant_has_upstreams_value() -> Result<()> {
    let mut names = captures(r"(?m)^#define ([A-Z]\w+) +\S", &upstream_header(&["-dD"])?);
    for body in captures(r"enum\s*\{([^}]*)\}", &upstream_header(&[])?) {
        names.extend(captures(r"(?:^|,)\s*(\w+)", &body));
    }
    assert!(
        names.len() > 450,
        "only {} constants were found",
        names.len()
    );
    assert_same_values(&names)
}

#[test]
fn every_structure_has_upstreams_layout() -> Result<()> {
    let structure = Regex::new(r"typedef\s+(?:struct|union)\s*\w*\s*\{([^}]*)\}\s*(\w+)")?;
    let mut expressions = Vec::new();
    for found in structure.captures_iter(&upstream_header(&[])?) {
        let (body, name) = (&found[1], &found[2]);
        expressions.push(format!("sizeof({name})"));
        for field in captures(r"[\s*]([A-Za-z_]\w*)(?:\s*\[[^;]*)?\s*;", body) {
            expressions.push(format!("offsetof({name}, {field})"));
            expressions.push(format!("sizeof((({name} *)0)->{field})"));
        }
        for bit in captures(r"(\w+)\s*:\s*\d+\s*;", body) {
            expressions.push(format!("((unsigned *)(&({name}){{.{bit} = 1}} + 1))[-2]"));
        }
    }
    assert!(
        expressions.len() > 350,
        "only {} were found",
        expressions.len()
    );
    assert_same_values(&expressions)
}

#[test]
fn every_function_has_upstreams_type() -> Result<()> {
    let pattern = r"(?m)^\s*((?:const |unsigned |long )*\w+ +\**PAPI_\w+\s*\([^;]*;)";
    let declarations = captures(pattern, &upstream_header(&[])?);
    assert_eq!(declarations.len(), 89);
    // Each name must be declared by our header, and C refuses a second declaration that differs.
    let names = captures(r"(PAPI_\w+)\s*\([^;]*;", &declarations.concat());
    let uses: String = names
        .iter()
        .map(|name| format!("extern __typeof__({name}) {name};\n"))
        .collect();
    output_with(
        &ours("include")?,
        &format!("{uses}{}\nint main(void) {{}}", declarations.join("\n")),
    )?;
    Ok(())
}

#[test]
fn fortran_constants_have_upstreams_values() -> Result<()> {
    let parameters = |path: PathBuf| -> Result<BTreeMap<String, String>> {
        let text = fs::read_to_string(path)?.replace([' ', '(', ')'], "");
        let pairs = captures(r"::(\w+=\S+)", &text);
        Ok(pairs
            .iter()
            .filter_map(|pair| pair.split_once('='))
            .map(|(a, b)| (a.into(), b.into()))
            .collect())
    };
    let (ours, theirs) = (
        parameters(ours("include/f90papi.h")?)?,
        parameters("/usr/include/f90papi.h".into())?,
    );
    assert!(theirs.len() > 250);
    for (name, value) in &theirs {
        assert_eq!(ours.get(name), Some(value), "{name}");
    }
    Ok(())
}

fn exports(library: &Path) -> Result<BTreeSet<String>> {
    let table = stdout(
        Command::new("nm")
            .args(["-D", "--defined-only"])
            .arg(library),
    )?;
    Ok(captures(r"(?m) (\w+)$", &table).into_iter().collect())
}

#[test]
fn each_soname_exports_upstreams_functions_and_nothing_foreign() -> Result<()> {
    let upstream = stdout(Command::new("gcc").arg("-print-file-name=libpapi.so"))?;
    let mut theirs = exports(upstream.trim().as_ref())?;
    theirs.retain(|name| !name.starts_with("papi_sde_"));
    assert_eq!(theirs.len(), 89 + 4 * 73);
    for version in ["6.0", "7.0", "7.1", "7.2"] {
        let ours = exports(&ours(&format!("lib/libpapi.so.{version}"))?)?;
        assert_eq!(
            theirs.difference(&ours).next(),
            None,
            "missing from {version}"
        );
        assert_eq!(
            ours.iter()
                .find(|name| !name.to_lowercase().starts_with("papi")),
            None
        );
    }
    Ok(())
}

#[test]
fn any_soname_serves_a_program_of_any_version() -> Result<()> {
    let program = Program::new("as_version").build(Target::Native)?;
    // From each version's own header: the size of PAPI_event_info_t, the offset of CmpIdx in
    // PAPI_component_info_t, and PAPI_PRESET_ENUM_AVAIL.
    let versions = [
        ("6.0", "06000000", 6680, "644", "2"),
        ("7.0", "07000000", 6680, "1544", "2"),
        ("7.1", "07010000", 6680, "1544", "2"),
        ("7.2", "07020000", 23068, "2572", "3"),
    ];
    for (soname, soname_number, ..) in versions {
        for (_, number, size, offset, available) in versions {
            let mut command = native(&program)?;
            command.env("LD_PRELOAD", format!("libpapi.so.{soname}"));
            let seen = stdout(command.args([number, offset, available]))?;
            assert_eq!(
                seen,
                format!("soname {soname_number}, event info {size}, component 1\n")
            );
        }
    }
    Ok(())
}

#[test]
fn the_static_library_links_with_what_papi_pc_says() -> Result<()> {
    let mut pkg_config = Command::new("pkg-config");
    pkg_config
        .env("PKG_CONFIG_PATH", "")
        .env("PKG_CONFIG_LIBDIR", ours("lib/pkgconfig")?);
    let flags = stdout(pkg_config.args(["--static", "--cflags", "--libs", "papi"]))?;
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("static");
    // Through a file, in which the compiler undoes pkg-config's quoting.
    fs::write(
        folder.path().join("flags"),
        flags.replace("-lpapi", "-l:libpapi.a"),
    )?;
    let mut gcc = Command::new("gcc");
    gcc.current_dir(&folder)
        .arg(checkout().join("tests/programs/as_version.c"));
    stdout(gcc.args(["@flags", "-o"]).arg(&program))?;

    ensure!(!stdout(Command::new("readelf").arg("-d").arg(&program))?.contains("[libpapi"));
    let seen = stdout(native(program)?.args(["07000000", "1544", "2"]))?;
    assert_eq!(seen, "soname 07000000, event info 6680, component 1\n");
    Ok(())
}

#[test]
fn fortran_works_with_each_header_and_spelling() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("bindings");
    for (header, spelling) in [
        ("fpapi.h", "-funderscoring"),
        ("f77papi.h", "-fno-underscoring"),
        ("f90papi.h", "-fsecond-underscore"),
    ] {
        let mut gfortran = Command::new("gfortran");
        gfortran
            .arg(format!("-DHEADER=\"{header}\""))
            .arg(spelling)
            .arg("-I")
            .arg(ours("include")?);
        gfortran.arg(checkout().join("tests/programs/bindings.F90"));
        stdout(
            gfortran
                .arg("-L")
                .arg(ours("lib")?)
                .args(["-lpapi", "-o"])
                .arg(&program),
        )
        .context(header)?;
        assert_eq!(
            stdout(&mut native(&program)?)?,
            "T\nT\nPAPI_L1_DCM 11\nPAPI_TOT 0\nT\nT\n"
        );
    }
    Ok(())
}
