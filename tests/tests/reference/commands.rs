//! The commands and their options, from each program's `--help`.

use anyhow::Result;
use vpapi_tests::{Target, native, stage, stdout};

use crate::markdown::assert_current;

fn help(words: &[&str]) -> Result<String> {
    let program = stage(Target::Native)?.join("bin").join(words[0]);
    let mut command = native(program)?;
    stdout(
        command
            .env_remove("VPAPI_BROKER")
            .args(&words[1..])
            .arg("--help"),
    )
}

#[test]
fn every_command_is_listed_with_its_options() -> Result<()> {
    let mut page = String::from("# Commands\n");
    for program in ["vpapi", "vpapi-agent", "vpapi-lab"] {
        let overview = help(&[program])?;
        page += &format!("\n## {program}\n\n```\n{overview}```\n");
        let listed = overview
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1);
        for name in listed.map_while(|line| line.split_whitespace().next()) {
            if name != "help" {
                page += &format!(
                    "\n### {program} {name}\n\n```\n{}```\n",
                    help(&[program, name])?
                );
            }
        }
    }
    let lines = page.lines().map(|line| line.trim_end().to_owned() + "\n");
    assert_current("commands", &lines.collect::<String>())
}
