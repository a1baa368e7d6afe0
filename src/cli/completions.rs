//! `vramwhy completions`

use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(vramwhy completions bash)     in ~/.bashrc
  source <(vramwhy completions zsh)      in ~/.zshrc, after compinit
  vramwhy completions fish | source      in ~/.config/fish/config.fish")]
pub struct Arguments {
    /// The shell to complete in
    shell: Shell,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // The generators offer hidden subcommands like any other.
    let whole = super::Arguments::command();
    let mut public = Command::new(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    // They also panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public, env!("CARGO_PKG_NAME"), &mut script);
    super::print(|out| out.write_all(&script))
}
