//! `vramwhy completions`

use clap::Command;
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

pub fn main(arguments: Arguments, whole: &Command) -> anyhow::Result<()> {
    // The generators offer hidden subcommands like any other.
    let mut public = Command::new(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    // They also panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public, env!("CARGO_PKG_NAME"), &mut script);
    crate::output::print_text(script)
}
