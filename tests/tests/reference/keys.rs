//! The keys of `agent.toml`, from the comments of the fields that hold them.

use anyhow::{Context, Result};
use regex::Regex;
use vpapi_agent::config::Config;
use vpapi_snapshot::Identity;

use crate::markdown::{assert_current, source, table};

/// A file with only this line in this table must mean the same as one without the line.
fn assert_is_default(table: &str, line: &str) -> Result<()> {
    let parse = |line| {
        let mut config = Config::parse(&format!("version = 1\n[{table}]\n{line}\n"))?;
        let policy = std::mem::take(&mut config.policy);
        anyhow::Ok((
            config,
            policy.permissions(&Identity::default()),
            policy.reserved_for_vpmu,
        ))
    };
    assert_eq!(parse(line)?, parse("")?, "{line}");
    Ok(())
}

#[test]
fn every_key_is_listed_with_its_true_default() -> Result<()> {
    let code =
        source("host-agent/src/config/mod.rs")? + &source("host-agent/src/config/policy.rs")?;
    let shipped: toml::Table = source("deploy/agent.toml")?.parse()?;
    let tables = Regex::new(r"(?s)/// `(\[+([a-z.]+)\]+)`[.:] ?([^\n]*)\n#.*?\{\n(.*?)\n\}")?;
    let fields = Regex::new(r"(?m)((?:^ +///.*\n)*) +(?:pub )?(\w+): ")?;
    let mut page = String::from(
        "# The keys of agent.toml\n\nThe file begins with `version = 1`. The agent listens only where the file or its options say: \
         `[operator]`, `[metrics]` and `[blame]` are off unless their table is there. \"Shipped\" is what the package's file sets.\n",
    );
    for found in tables.captures_iter(&code) {
        let [heading, name, intro, body] = found.extract().1;
        let mut rows = Vec::new();
        for field in fields.captures_iter(body) {
            let [comment, key] = field.extract().1;
            // Tables within a table have their own lists, and a rule repeats the keys of `[policy]`.
            if ["vm", "rule"].contains(&key) || (name == "policy.rule" && comment.is_empty()) {
                continue;
            }
            let comment = Vec::from_iter(comment.split("///").map(str::trim)).join(" ");
            let (meaning, default) = comment.split_once("Default: ").unwrap_or((&comment, ""));
            let default = default.trim_end_matches('.');
            if let Some(value) = default.strip_prefix('`') {
                assert_is_default(name, &format!("{key} = {}", value.trim_end_matches('`')))?;
            }
            let set = shipped.get(name).and_then(|table| table.get(key));
            let meaning = Some(meaning.trim()).filter(|meaning| !meaning.is_empty());
            rows.push([
                format!("`{key}`"),
                default.into(),
                set.map_or(String::new(), |value| format!("`{value}`")),
                meaning
                    .with_context(|| format!("{name}.{key} has no comment"))?
                    .into(),
            ]);
        }
        let intro = if intro.is_empty() {
            String::new()
        } else {
            format!("{intro}\n\n")
        };
        page += &format!(
            "\n## `{heading}`\n\n{intro}{}",
            table(["Key", "Default", "Shipped", "Meaning"], &rows)
        );
    }
    assert_current("keys", &page)
}
