//! The figures of a verdict on work that does not fit.

use super::search::{self, Remedy};
use super::setup::{InUse, Setup};
use crate::frameworks::Category;
use crate::step::{Batch, CardNeed, Parts, Step, Stop, Work};

/// The whole step, and what would make it fit.
#[derive(Debug)]
pub struct Sizing {
    pub work: Work,
    pub estimate: Option<u64>,
    pub peak: Parts,
    /// All of the card that was not free at the error.
    pub taken: u64,
    pub of_one_layer: Option<u64>,
    pub logits_layout: Option<String>,
    pub need_at_batch_1: Option<u64>,
    pub batch_that_fits: Option<u64>,
    pub setup: Setup,
    pub remedies: Vec<Remedy>,
}

impl Sizing {
    pub fn of(
        stop: &Stop<'_>,
        step: &Step,
        batch: Option<Batch>,
        in_use: &InUse,
        card: u64,
        free: u64,
    ) -> Option<Self> {
        let holders = stop.holders()?;
        let setup = Setup::of(stop, holders, step, batch, in_use);
        let remedies = search::find(step, &setup, batch, card);
        let estimate = CardNeed::of(stop, Some(step)).estimate_bytes;
        let logits =
            stop.live().filter(|&(_, category)| category == Category::Logits).map(|(block, _)| block);
        let logits = logits.filter(|block| block.size as f64 >= step.logits_in_backward / 8.0);
        let layouts = logits.filter_map(|block| Some((block.size, holders.layout(block.serial)?)));
        log::debug!("{step:?}");
        Some(Self {
            work: step.work,
            estimate,
            peak: step.peak(1.0),
            taken: card.saturating_sub(free),
            of_one_layer: step
                .layers
                .as_ref()
                .filter(|_| step.recomputed == 0.0)
                .and_then(|layers| layers.of_each()),
            logits_layout: layouts
                .max()
                .map(|(_, (shape, dtype))| format!("{shape:?} {dtype}"))
                .or(step.logits_shape.map(|shape| format!("{shape:?}"))),
            need_at_batch_1: estimate.and(batch).map(|batch| step.need(1.0 / batch.size as f64)),
            batch_that_fits: remedies.batch_that_fits,
            setup,
            remedies: remedies.ranked,
        })
    }
}
