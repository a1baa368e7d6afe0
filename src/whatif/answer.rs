//! A question about a whole job, and its answer. The fields are those of the JSON.

use serde::Serialize;

use super::{Prediction, Verdict};
use crate::allocator::Settings;
use crate::step::CardNeed;

/// What is left out stays as it was in the recording.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Question {
    pub conf: Option<Settings>,
    pub capacity_bytes: Option<u64>,
}

/// The worst of several GPUs' predictions.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Summary {
    pub fits: Option<bool>,
    pub verdict: Option<Verdict>,
    pub peak_reserved_bytes: Option<u64>,
    pub smallest_card_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    pub schema: u32,
    #[serde(flatten)]
    pub question: Question,
    #[serde(flatten)]
    pub summary: Summary,
    pub whole_run: bool,
    pub gpus: Vec<Gpu>,
    pub notes: Vec<String>,
}

/// One process on one GPU.
#[derive(Debug, Default, Serialize)]
pub struct Gpu {
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: u32,
    pub total_bytes: Option<u64>,
    pub uses_pytorch: bool,
    pub reproduced: bool,
    /// Why it was not reproduced.
    pub reason: Option<String>,
    pub recorded_conf: Settings,
    pub allocations: u64,
    /// Whether the replay runs from the program's start to a good end.
    pub whole_run: bool,
    /// Where the replay starts, if that is after a gap.
    pub from_seconds: Option<f64>,
    pub died_of_bytes: Option<u64>,
    /// That of the step that it died in.
    pub need: Option<CardNeed>,
    pub outside_bytes: u64,
    /// The first answers the question, and the others are for comparison.
    pub predictions: Vec<Prediction>,
    pub notes: Vec<String>,
}

impl Summary {
    /// `None` stands for a GPU with no prediction, which leaves only a failure elsewhere certain.
    pub fn of<'a>(predictions: impl Iterator<Item = Option<&'a Prediction>> + Clone) -> Self {
        let known = || predictions.clone().flatten();
        let worst = known().map(|it| it.verdict).max();
        if predictions.clone().any(|it| it.is_none()) {
            if worst != Some(Verdict::DoesNotFit) {
                return Self::default();
            }
            return Self { fits: Some(false), verdict: worst, ..Self::default() };
        }
        let cards: Option<Vec<u64>> = known().map(|it| it.smallest_card_bytes).collect();
        let is_judged = worst == Some(Verdict::DoesNotFit) || known().all(|it| it.card().is_some());
        Self {
            fits: if is_judged { known().map(|it| it.fits).min() } else { None },
            verdict: if is_judged { worst } else { None },
            peak_reserved_bytes: known().map(|it| it.peak_reserved_bytes).max(),
            smallest_card_bytes: cards.and_then(|cards| cards.into_iter().max()),
        }
    }
}
