//! The side of the doctor that runs in its child processes, and talks to the driver and to NVML.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use cudarc::driver::{CudaContext, DriverError, result as cuda};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use crate::sys;

/// The subcommand that runs [`answer`]. It is not for users.
pub const SUBCOMMAND: &str = "internal-probe";
/// Tells the answer from whatever else a library prints. `check.py` uses it too.
pub const ANSWER_PREFIX: &str = "vramwhy answer: ";
/// Allocated in this order. The middle one is freed before the last is made.
pub const ALLOCATIONS: [u64; 3] = [4 << 20, 8 << 20, 2 << 20];
const DRIVER_LINK_FOLDER: &str = "VRAMWHY_INTERNAL_DRIVER_LINK";
const NO_SUCH_FILE: &str = "No such file or directory";

/// What a child found, or in words why it found nothing.
pub type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub enum Probe {
    IsShimLoaded,
    /// Answered with a [`Driver`], if there is one.
    Driver,
    /// Answered with an [`NvmlInfo`], if there is one.
    Nvml,
    /// Answered with what the driver refused, if anything.
    Allocate {
        gpu: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Driver {
    pub file: String,
    pub cuda_version: Option<u32>,
    pub gpus: Result<Vec<Gpu>, CudaError>,
}

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    /// Its 32 hexadecimal digits.
    pub uuid: String,
    pub total: u64,
}

#[derive(Serialize, Deserialize)]
pub struct CudaError {
    pub code: u32,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
pub struct NvmlInfo {
    pub driver_release: Option<String>,
    pub cards: Vec<Card>,
}

#[derive(Serialize, Deserialize)]
pub struct Card {
    pub uuid: String,
    pub total_and_free: Option<(u64, u64)>,
    pub lists_processes: bool,
}

pub fn answer(probe: &str) -> Result<()> {
    fn say(answer: Answer<impl Serialize>) {
        println!("{ANSWER_PREFIX}{}", serde_json::to_string(&answer).unwrap_or_default());
    }
    // cudarc panics when a function is missing. Unwinding would call the driver again, to clean up.
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("the check panicked");
        say(Err::<(), _>(match message.strip_prefix("Missing symbol ").and_then(|it| it.split_once(':')) {
            Some((function, _)) => {
                format!("libcuda.so.1 has no {function}. It is too old, or is not NVIDIA's.")
            }
            None => message.to_owned(),
        }));
        std::process::exit(1);
    }));
    match serde_json::from_str(probe)? {
        Probe::IsShimLoaded => say(is_shim_loaded()),
        Probe::Driver => say(describe_driver()),
        Probe::Nvml => say(describe_nvml()),
        Probe::Allocate { gpu } => say(load_driver().map(|_| allocate(gpu).err().map(CudaError::from))),
    }
    Ok(())
}

fn is_shim_loaded() -> Answer<()> {
    let maps =
        fs::read("/proc/self/maps").map_err(|error| format!("cannot read /proc/self/maps: {error}"))?;
    let is_loaded = String::from_utf8_lossy(&maps).contains("/libvramwhy.so");
    if is_loaded { Ok(()) } else { Err("the loader would not preload libvramwhy.so".to_owned()) }
}

/// cudarc tries `libcuda.so` first, which is often the toolkit's stub, while CUDA programs load
/// `libcuda.so.1`. So the child makes the one a link to the other, in a folder that is searched first.
pub fn reserve_driver_name(child: &mut Command, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let others = env::var_os("LD_LIBRARY_PATH").filter(|others| !others.is_empty());
    let search = [folder.to_owned()].into_iter().chain(others.iter().flat_map(env::split_paths));
    if let Ok(search) = env::join_paths(search) {
        child.env("LD_LIBRARY_PATH", search).env(DRIVER_LINK_FOLDER, folder);
    }
    Ok(())
}

/// `None` if there is no driver.
fn load_driver() -> Answer<Option<PathBuf>> {
    match sys::cuda::load_driver() {
        Ok(file) => {
            if let Some(folder) = env::var_os(DRIVER_LINK_FOLDER) {
                let _ = std::os::unix::fs::symlink(&file, Path::new(&folder).join("libcuda.so"));
            }
            Ok(Some(file))
        }
        Err(why) if why.starts_with("libcuda.so.1:") && why.ends_with(NO_SUCH_FILE) => Ok(None),
        Err(why) => Err(format!("it cannot be loaded: {why}")),
    }
}

fn describe_driver() -> Answer<Option<Driver>> {
    let describe = |ordinal| {
        let device = cuda::device::get(ordinal)?;
        let uuid = cuda::device::get_uuid(device)?.bytes.map(|byte| format!("{byte:02x}")).concat();
        Ok(Gpu { name: cuda::device::get_name(device)?, uuid, total: sys::cuda::total_bytes(ordinal)? })
    };
    let gpus = || CudaContext::device_count().and_then(|count| (0..count).map(describe).collect());
    Ok(load_driver()?.map(|file| Driver {
        file: file.canonicalize().unwrap_or(file).display().to_string(),
        cuda_version: sys::cuda::driver_version().ok(),
        gpus: gpus().map_err(CudaError::from),
    }))
}

fn describe_nvml() -> Answer<Option<NvmlInfo>> {
    let nvml = match Nvml::init() {
        Err(NvmlError::LibloadingError(why)) if why.to_string().ends_with(NO_SUCH_FILE) => return Ok(None),
        started => started.map_err(|error| error.to_string())?,
    };
    let count = nvml.device_count().map_err(|error| error.to_string())?;
    let card = |index| {
        let device = nvml.device_by_index(index).ok()?;
        Some(Card {
            uuid: device.uuid().ok()?.trim_start_matches("GPU-").replace('-', ""),
            total_and_free: device.memory_info().ok().map(|memory| (memory.total, memory.free)),
            lists_processes: device.running_compute_processes_v2().is_ok()
                || device.running_compute_processes().is_ok(),
        })
    };
    let cards = (0..count).filter_map(card).collect();
    Ok(Some(NvmlInfo { driver_release: nvml.sys_driver_version().ok(), cards }))
}

fn allocate(gpu: u32) -> Result<(), DriverError> {
    let stream = CudaContext::new(gpu as usize)?.default_stream();
    let [first, freed, last] = ALLOCATIONS.map(|bytes| bytes as usize);
    std::mem::forget(stream.alloc_zeros::<u8>(first)?);
    drop(stream.alloc_zeros::<u8>(freed)?);
    std::mem::forget(stream.alloc_zeros::<u8>(last)?);
    stream.synchronize()
}

impl From<DriverError> for CudaError {
    /// By number, since a newer driver has codes that cudarc has no name for.
    fn from(error: DriverError) -> Self {
        let code = error.0 as u32;
        let message = match error.error_string() {
            Ok(meaning) => format!("{} (CUDA error {code})", meaning.to_string_lossy()),
            Err(_) => format!("CUDA error {code}"),
        };
        Self { code, message }
    }
}
