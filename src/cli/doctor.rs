//! `vramwhy doctor`

use std::process::ExitCode;
use std::time::Duration;

use super::values::parse_time;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vramwhy doctor                          with your Python environment active
  srun --gpus 1 vramwhy doctor            on a compute node
  CUDA_VISIBLE_DEVICES=2 vramwhy doctor   on one GPU of your choice

It exits with 1 if a check fails. Having no GPU is not a failure.")]
pub struct Arguments {
    /// How long to wait for each check, such as 30s or 5m
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_time)]
    timeout: u64,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let has_passed = crate::doctor::check_machine(Duration::from_micros(arguments.timeout))?;
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
