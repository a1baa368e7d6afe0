//! The rows for the driver, NVML and each GPU, and the choice of a GPU to test on.

use anyhow::Result;

use super::checklist::{Checklist, Status};
use super::probe::{Card, Driver, Gpu, NvmlInfo, Probe};
use super::runner::Runner;
use crate::units::{cuda_version, size};

const NO_DEVICE: u32 = 100;
/// cudarc asks every device about memory pools, which older drivers lack.
const OLDEST_TESTABLE_DRIVER: u32 = 11_020;
/// A context takes hundreds of MiB, and must not be what makes someone's job run out.
const ROOM_FOR_A_TEST: u64 = 1 << 30;

pub struct Hardware {
    pub gpu_count: usize,
    pub test_gpu: Option<u32>,
}

pub fn check(runner: &Runner, list: &mut Checklist) -> Result<Hardware> {
    let Some((version, gpus)) = check_driver(runner, list)? else {
        return Ok(Hardware { gpu_count: 0, test_gpu: None });
    };
    let cards = check_nvml(runner, &gpus, list)?;
    let free: Vec<Option<u64>> = gpus.iter().map(|gpu| free_bytes(gpu, &cards)).collect();
    for (index, (gpu, free)) in gpus.iter().zip(&free).enumerate() {
        let free = free.map(|bytes| format!(", {} free", size(bytes))).unwrap_or_default();
        let about = format!("{}, {}{free}", gpu.name, size(gpu.total));
        list.add(Status::Works, &format!("GPU {index}"), &about)?;
    }

    let has_room = |&index: &usize| free[index].is_none_or(|bytes| bytes >= ROOM_FOR_A_TEST);
    let emptiest = (0..gpus.len()).rev().filter(has_room).max_by_key(|&index| free[index]);
    let obstacle = if version.is_some_and(|version| version < OLDEST_TESTABLE_DRIVER) {
        format!("the test needs a driver for CUDA {} or later", cuda_version(OLDEST_TESTABLE_DRIVER))
    } else if let Some(index) = emptiest {
        return Ok(Hardware { gpu_count: gpus.len(), test_gpu: Some(index as u32) });
    } else {
        format!("no GPU has {} free, and a job may need the rest", size(ROOM_FOR_A_TEST))
    };
    list.add(Status::Absent, "Tracing", &format!("not tested: {obstacle}"))?;
    Ok(Hardware { gpu_count: gpus.len(), test_gpu: None })
}

/// The driver's CUDA version and its GPUs, if it has any.
fn check_driver(runner: &Runner, list: &mut Checklist) -> Result<Option<(Option<u32>, Vec<Gpu>)>> {
    let driver = match runner.probe::<Option<Driver>>(&Probe::Driver, None)? {
        Ok(Some(driver)) => driver,
        Ok(None) => {
            let text = "none: NVIDIA's libcuda.so.1 was not found\n\
                        If this is a container, it may have been started without --gpus or --nv.";
            return list.add(Status::Absent, "Driver", text).map(|()| None);
        }
        Err(why) => return list.add(Status::Failed, "Driver", &why).map(|()| None),
    };
    let supports = driver.cuda_version.map(|it| format!("supports CUDA {}\n", cuda_version(it)));
    let about = supports.unwrap_or_default() + &driver.file;
    let gpus = match driver.gpus {
        Err(error) if error.code != NO_DEVICE => {
            let text =
                format!("CUDA does not start, even without vramwhy: {}\n{}", error.message, driver.file);
            return list.add(Status::Failed, "Driver", &text).map(|()| None);
        }
        gpus => gpus.unwrap_or_default(),
    };
    list.add(Status::Works, "Driver", &about)?;
    if gpus.is_empty() {
        let mask = std::env::var_os("CUDA_VISIBLE_DEVICES");
        let mask =
            mask.map(|it| format!(", and CUDA_VISIBLE_DEVICES is \"{}\"", it.display())).unwrap_or_default();
        list.add(Status::Absent, "GPU", &format!("none: the driver finds no device{mask}"))?;
        return Ok(None);
    }
    Ok(Some((driver.cuda_version, gpus)))
}

fn check_nvml(runner: &Runner, gpus: &[Gpu], list: &mut Checklist) -> Result<Vec<Card>> {
    let (problem, cards) = match runner.probe::<Option<NvmlInfo>>(&Probe::Nvml, None)? {
        Ok(Some(NvmlInfo { driver_release, cards })) => {
            let is_listed =
                |gpu: &Gpu| cards.iter().any(|card| card.uuid == gpu.uuid && card.lists_processes);
            if gpus.iter().all(is_listed) {
                let release = driver_release.map(|it| format!(" (driver {it})")).unwrap_or_default();
                list.add(Status::Works, "NVML", &format!("lists the processes on each GPU{release}"))?;
                return Ok(cards);
            }
            ("it does not list the processes on every GPU".to_owned(), cards)
        }
        Ok(None) => ("libnvidia-ml.so.1 was not found".to_owned(), Vec::new()),
        Err(why) => (why, Vec::new()),
    };
    list.add(Status::Limited, "NVML", &format!("{problem}\nReports may not say who else is on a card."))?;
    Ok(cards)
}

fn free_bytes(gpu: &Gpu, cards: &[Card]) -> Option<u64> {
    let (total, free) = cards.iter().find(|card| card.uuid == gpu.uuid)?.total_and_free?;
    // A MIG instance has the UUID of its whole card, whose figures are not its own.
    (total.abs_diff(gpu.total) < total / 8).then_some(free)
}
