//! What a prediction rests on, and what it could not take into account.

use super::verdict::MARGIN;
use super::{Gpu, Prediction, Question, Replay, Summary};
use crate::allocator::Settings;
use crate::cards::CARD_MODELS;
use crate::model::{Device, Ending, Process};
use crate::units::{counted, duration, size};

pub fn of_job(question: Question, gpus: &[Gpu], mut cards: Vec<String>) -> Vec<String> {
    let mut notes = Vec::new();
    if question.conf.is_some() && !gpus.is_empty() && gpus.iter().all(|gpu| !gpu.uses_pytorch) {
        notes.push("PyTorch's allocator was not used, so its settings change nothing.");
    }
    if question.conf.is_some_and(|conf| conf.expandable && conf.max_split_mb.is_some()) {
        notes.push(
            "PyTorch 2.4 fails an internal assertion when it runs short with both expandable_segments and \
             max_split_size_mb. Use one of them.",
        );
    }
    cards.sort();
    if cards.windows(2).any(|pair| pair[0] == pair[1]) {
        notes.push(
            "Processes that shared a card are replayed one at a time, each beside the others as they were \
             recorded.",
        );
    }
    notes.into_iter().map(str::to_owned).collect()
}

/// A round size is usually the one that a card is sold with, which is more than it has.
pub fn of_advertised_size(question: Question, summary: Summary) -> Option<String> {
    let asked = question.capacity_bytes?;
    let smallest = summary.smallest_card_bytes.filter(|&smallest| smallest <= asked)?;
    let mut too_small = Vec::new();
    let mut too_close = Vec::new();
    for model in CARD_MODELS.iter().filter(|model| model.advertised_gb << 30 == asked) {
        let name = format!("{} ({})", model.name, size(model.capacity));
        if model.capacity < smallest {
            too_small.push(name);
        } else if model.capacity as f64 * (1.0 - MARGIN) < smallest as f64 {
            too_close.push(name);
        }
    }
    if too_small.is_empty() && too_close.is_empty() {
        return None;
    }
    let mut note = format!("A card that is sold as {} GB has less than that.", asked >> 30);
    for (label, names) in [("Too small", too_small), ("Too close to call", too_close)] {
        if !names.is_empty() {
            note += &format!(" {label}: {}.", names.join(", "));
        }
    }
    Some(note + " Give --capacity a card's name to replay it.")
}

pub fn of_recording(process: &Process, gpu: &Gpu, has_finished: bool) -> Vec<String> {
    let mut notes = Vec::new();
    let mut say = |note: &str| notes.push(note.to_owned());
    if gpu.died_of_bytes.is_some() {
        say("The replay ends at the request that failed, so each card in its table is a lower bound.");
    } else if process.ending == Ending::Running {
        say("It is still running. This covers the run so far, so each card is a lower bound.");
    } else if process.is_snapshot() {
        say("A snapshot covers only its trace, so each card is a lower bound.");
    } else if !has_finished {
        say("It was not seen to finish. This covers what was recorded, so each card is a lower bound.");
    }
    if process.is_snapshot() && gpu.from_seconds.is_some() {
        say(
            "The trace begins with memory already in use. Other settings start there from a cache with no holes, which flatters them.",
        );
    } else if let Some(start) = gpu.from_seconds {
        let cause = if process.losses.is_empty() { "VRAMWHY_MAX_SIZE" } else { "damage" };
        say(&format!(
            "Events were lost to {cause}, so the replay starts after the last gap, {} into the run. Other \
             settings start there from a cache with no holes, which flatters them. Of the time before, \
             only the peak in use is counted.",
            duration(start)
        ));
    }
    if process.is_snapshot() {
        say(
            "A snapshot has only PyTorch's cache, so each size here is room for that. A card also needs room for the CUDA context, other libraries and other processes.",
        );
    } else if process.devices.get(&gpu.device).is_some_and(|device| device.reading.is_none()) {
        say("Free memory was never measured, so contexts and other processes are not counted.");
    }
    if let spilled @ 1.. = process.devices.get(&gpu.device).map_or(0, Device::spilled) {
        say(&format!(
            "The driver granted it {} more than the card has, as it does on WSL. Each prediction is for a \
             driver that refuses.",
            size(spilled)
        ));
    }
    if !gpu.uses_pytorch {
        say("Its requests to the driver are taken as fixed. A library that fills its own pool may need \
             less than it took.");
    }
    notes
}

pub fn of_replay(
    replay: &Replay<'_>,
    predictions: &[Prediction],
    in_environment: Settings,
    left_out: &[String],
) -> Vec<String> {
    let mut notes = Vec::new();
    let totals = &replay.totals;
    if replay.recorded != in_environment {
        notes.push(
            "The allocator's settings were not those in its environment, so the program probably sets them \
             in code, or sets the variable too late."
                .to_owned(),
        );
    }
    if !left_out.is_empty() {
        let options = left_out.join(" and ");
        notes.push(format!("It ran with {options}, which had no effect here and is left out."));
    }
    if let Some(limit) = replay.fraction_in_code {
        let share = format!("{:.1}% of the card", limit.fraction * 100.0);
        notes.push(if limit.is_stated {
            format!("The program limits itself to {share}, and does so in every replay.")
        } else {
            format!(
                "The program limits itself to {share} or more. Every replay assumes the least, and so may \
                 ask for too large a card."
            )
        });
    }
    if totals.caught > 0 {
        let granted = if predictions.iter().any(|it| it.grants_caught_request) {
            " With more room it is granted what it was refused, and would go another way."
        } else {
            ""
        };
        notes.push(format!(
            "The program caught {}, so it may adapt to the memory that it finds. The replay follows the \
             path that it took.{granted}",
            counted(totals.caught, "out-of-memory error")
        ));
    }
    if totals.most_in_private_pools > 0 {
        let most = size(totals.most_in_private_pools);
        notes.push(format!(
            "The private pools of CUDA graphs or pluggable allocators, up to {most}, are taken as recorded."
        ));
    }
    if totals.most_delayed > 0 {
        notes.push(format!(
            "Up to {} of freed blocks waited for other streams, as record_stream() asks. Each waits as long as \
             it did, or until memory runs short. On another GPU the waits, and so the peak, may differ.",
            size(totals.most_delayed)
        ));
    }
    if totals.waits_cut_short > 0 {
        notes.push(
            "The run was short of memory, which ended some of those waits early. Their full lengths are \
             estimated, and so is any peak with more room."
                .to_owned(),
        );
    }
    if totals.largest_workspace > 0 {
        notes.push(format!(
            "cuDNN's benchmark took a workspace of up to {}. A replay takes it only where there is room. With \
             less room cuDNN may take a smaller one, and choose a slower algorithm.",
            size(totals.largest_workspace)
        ));
    }
    if totals.inexact > 0 {
        let tensors = counted(totals.inexact, "tensor");
        notes.push(format!(
            "The requested size of {tensors} was not seen, and the size of the block stands in for it."
        ));
    }
    let fails_on_more = |it: &Prediction| {
        !it.fits && it.smallest_card_bytes.is_some_and(|smallest| smallest < it.capacity_bytes)
    };
    if predictions.iter().any(fails_on_more) {
        notes.push(
            "A smaller card can fit where a larger one does not, since it makes PyTorch empty its cache \
             sooner."
                .to_owned(),
        );
    }
    notes
}
