//! Ranks and threads that use a GPU which is not theirs.

use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::wrong_gpu::{ThreadOnFirstGpu, WrongGpu};
use crate::units::{ranges, size};

pub fn ranks(diagnosis: &Diagnosis, evidence: &WrongGpu) -> Wording {
    let WrongGpu { allocated, context } = evidence;
    let strays = &diagnosis.neighbours;
    let mut words = Wording::titled("ranks are using another rank's GPU");
    let ranks = ranges(strays.iter().filter_map(|it| it.rank));
    let meant = ranges(strays.iter().filter_map(|it| it.meant_device));
    let who = match strays.len() {
        1 => format!("Rank {ranks}, whose own GPU is {meant}, has"),
        _ => format!("Ranks {ranks}, whose own GPUs are {meant}, have"),
    };
    let cost = if *context > 0 { format!(" of about {}", size(*context)) } else { String::new() };
    let each = if strays.len() > 1 { " each" } else { "" };
    let device = diagnosis.device.unwrap_or(0);
    words.say(match allocated {
        0 => format!("{who} a CUDA context{cost}{each} on GPU {device}."),
        _ => format!("{who} {} on GPU {device}, and a context{cost}{each} besides.", size(*allocated)),
    });
    words.with_fix(if strays.first().is_some_and(|first| first.is_loaded) {
        "Pass map_location=\"cpu\", or the rank's own GPU, when loading. A checkpoint goes back to the GPU \
         that it was saved from."
    } else {
        "Call torch.cuda.set_device(local_rank) before anything else uses CUDA, and name no other device."
    })
}

pub fn thread(diagnosis: &Diagnosis, evidence: &ThreadOnFirstGpu) -> Wording {
    let chosen = evidence.chosen;
    let mut words = Wording::titled("a thread is probably on the wrong GPU");
    words.say(format!(
        "One thread called torch.cuda.set_device({chosen}), but that holds only for the thread that calls \
         it. Another wanted {} on GPU 0, where each thread starts, and has never used GPU {chosen}.",
        size(diagnosis.bytes)
    ));
    words.with_fix(format!(
        "Call torch.cuda.set_device({chosen}) at the start of that thread too, or name the device: \
         .to(\"cuda:{chosen}\")."
    ))
}
