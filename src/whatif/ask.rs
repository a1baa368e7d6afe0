//! Answers a question about a job, by replaying each process on each of its GPUs.

use super::answer::{Answer, Gpu, Question, Summary};
use super::notes;
use super::replay::{Replay, Search};
use crate::allocator::Settings;
use crate::model::{Ending, Failed, Fate, Process};
use crate::units::seconds;

const SCHEMA: u32 = 1;
const TRIES: u32 = 16;

/// `problems` are what could not be read of the job.
pub fn ask<'a>(
    question: Question,
    processes: impl Iterator<Item = &'a mut Process>,
    problems: Vec<String>,
) -> Answer {
    let mut gpus = Vec::new();
    let mut cards = Vec::new();
    for process in processes {
        let last_request = last_request(process);
        let died_on = last_request.as_ref().and_then(|failed| failed.failure.device);
        let used = process.devices.iter().filter(|&(&ordinal, device)| {
            device.driver_allocations > 0 || device.tensor_allocations > 0 || died_on == Some(ordinal)
        });
        let used: Vec<_> = used.map(|(&ordinal, device)| (ordinal, device.card.clone())).collect();
        for (ordinal, card) in used {
            // A running job's size cap may cut the very chunk that the replay starts in.
            for tries_left in (0..TRIES).rev() {
                let gaps = process.gaps.len();
                let gpu = replay_gpu(question, process, ordinal, last_request.as_ref());
                if process.gaps.len() == gaps || tries_left == 0 {
                    gpus.push(gpu);
                    break;
                }
            }
            cards.extend(card.map(|card| card.uuid));
        }
    }
    Answer {
        schema: SCHEMA,
        question,
        summary: Summary::of(gpus.iter().map(|gpu| gpu.predictions.first())),
        whole_run: !gpus.is_empty() && gpus.iter().all(|gpu| gpu.whole_run),
        notes: notes::of_job(question, &gpus, cards).into_iter().chain(problems).collect(),
        gpus,
    }
}

/// The refusal that it died of, or that it caught and then did no more.
fn last_request(process: &Process) -> Option<Failed> {
    let gave_up =
        || process.failures.last_out_of_memory().filter(|it| process.failures.successes_after(it) == 0);
    process.fatal_failure().or_else(gave_up).cloned()
}

fn replay_gpu(question: Question, process: &mut Process, device: u32, last_request: Option<&Failed>) -> Gpu {
    let about = &process.devices[&device];
    let has_finished = last_request.is_none()
        && process.fate == Fate::DidNotFail
        && !matches!(process.ending, Ending::Running | Ending::Unknown)
        && !process.lacks_tail
        && process.stopped.is_none();
    let died_of = last_request.filter(|it| !it.is_attempt && it.failure.device.is_none_or(|on| on == device));
    let refused_pytorch = died_of.is_some_and(|it| it.failure.layer == vramwhy_format::Layer::Pool);
    let (in_environment, left_out) = Settings::from_environment(process.allocator_options());
    let mut gpu = Gpu {
        pid: process.identity.pid,
        rank: process.rank(),
        device,
        total_bytes: about.total(),
        uses_pytorch: about.torch_allocated || about.tensor_allocations > 0 || refused_pytorch,
        reproduced: false,
        reason: None,
        recorded_conf: in_environment,
        allocations: 0,
        whole_run: has_finished && process.gaps.is_empty(),
        from_seconds: process.gaps.last().map(|&(_, end)| seconds(end)),
        died_of_bytes: died_of.and_then(|failed| failed.failure.size),
        outside_bytes: 0,
        predictions: Vec::new(),
        notes: Vec::new(),
    };
    let about_recording = notes::of_recording(process, &gpu, has_finished);
    let outcome = Replay::validate(process, device, last_request).and_then(|mut replay| {
        let recorded = replay.recorded;
        let mut choices = vec![question.conf.unwrap_or(recorded)];
        if gpu.uses_pytorch {
            match question.conf {
                None => choices.extend(recorded.alternatives()),
                Some(asked) if asked != recorded => choices.push(recorded),
                Some(_) => {}
            }
        }
        let card = question.capacity_bytes.unwrap_or(replay.card());
        let search = if gpu.whole_run { Search::Firm } else { Search::LowerBound };
        gpu.predictions = replay.predict(&choices, card, search)?;
        gpu.recorded_conf = recorded;
        gpu.reproduced = true;
        gpu.allocations = replay.totals.allocations;
        gpu.outside_bytes = replay.totals.most_non_torch;
        gpu.notes = about_recording;
        gpu.notes.extend(notes::of_replay(&replay, &gpu.predictions, in_environment, &left_out));
        Ok(())
    });
    gpu.reason = outcome.err();
    gpu
}
