//! `vramwhy diff`

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<std::process::ExitCode> {
    todo!()
}
