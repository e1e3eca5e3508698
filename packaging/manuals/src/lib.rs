//! The hidden subcommand `manuals`, with which each program documents itself for installation.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Write the man pages and the shell completions
#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to fill, such as /usr/local/share
    share: PathBuf,
}

impl Arguments {
    /// Writes the files for `command`, where man and the shells look for them.
    pub fn write(&self, command: clap::Command) -> Result<()> {
        self.fill(command)
            .with_context(|| format!("cannot write to {}", self.share.display()))
    }

    fn fill(&self, mut command: clap::Command) -> std::io::Result<()> {
        let folder = |name| {
            let folder = self.share.join(name);
            fs::create_dir_all(&folder).map(|()| folder)
        };
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        let name = command.get_name().to_owned();
        for (shell, place, file) in [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
            (
                Shell::Fish,
                "fish/vendor_completions.d",
                format!("{name}.fish"),
            ),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            fs::write(folder(place)?.join(file), script)?;
        }
        Ok(())
    }
}
