//! Too much of the same work at once.

use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::concurrency::Concurrency;
use crate::units::{counted, size};

pub fn words(diagnosis: &Diagnosis, evidence: &Concurrency) -> Wording {
    let worker = if evidence.are_threads { "other thread" } else { "other coroutine" };
    let mut words = Wording::titled("too much work was running at once");
    let others = counted(evidence.others, worker);
    let held = size(diagnosis.bytes);
    let each = size(diagnosis.bytes / evidence.others);
    words.say(format!("{others} had the same work in progress, with {held} of tensors: about {each} each."));
    let fix = if evidence.are_threads {
        "use fewer worker threads, or put a threading.Semaphore around this work"
    } else {
        "put an asyncio.Semaphore around this work, or queue it for one worker"
    };
    words.with_fix(format!("Let fewer run at a time: {fix}."))
}
