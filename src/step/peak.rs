//! A whole step as a few quantities, and the most that they come to at once.

use super::parts::Parts;
use crate::frameworks::Category::{self, Gradients, KvCache, Logits, OptimizerTemporaries, Temporaries};

/// With the allocator's default settings, holes typically come to this share of the tensors, and this share
/// of the largest one, whose segment smaller ones have split.
const SMALL_HOLES: f64 = 0.02;
const LARGE_HOLE: f64 = 0.4;
/// Going back through a layer takes this many tensors like its largest.
pub(super) const BACKWARD_COPIES: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Work {
    Training,
    #[default]
    Inference,
    /// It ends at this length, if no sequence ends sooner.
    Generation {
        prompt: u64,
        length: u64,
    },
}

/// What an estimate rests on, the best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Evidence {
    EarlierStep,
    WholeForward,
    PartOfForward,
    /// Too little to give a figure, though enough to choose a cautious batch.
    #[default]
    Rough,
}

/// When a step has the gradients of the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum GradientsKept {
    #[default]
    Never,
    InForward,
    /// They are accumulated.
    Always,
}

/// A model's repeated blocks, which checkpointing would run twice.
#[derive(Debug, Clone, Default)]
pub struct Layers {
    /// In the tree of modules.
    pub places: Vec<usize>,
    /// What they keep that scales with the batch, and the most that one does.
    pub kept: Parts,
    pub largest: f64,
    pub outputs: f64,
}

impl Layers {
    /// The activations of each, if they are alike.
    pub fn of_each(&self) -> Option<u64> {
        let count = self.places.len() as f64;
        (self.largest < 1.3 * self.kept.total() / count)
            .then_some((self.kept[Category::Activations] / count) as u64)
    }
}

/// Sizes are in bytes.
#[derive(Debug, Clone, Default)]
pub struct Step {
    pub work: Work,
    pub evidence: Evidence,
    /// The context, other libraries and other processes.
    pub outside: f64,
    /// What is there all through the step.
    pub resident: Parts,
    /// The batch's own tensors, which are there too.
    pub inputs: f64,
    /// What the forward pass has built up by its end, less the logits.
    pub kept: Parts,
    pub layers: Option<Layers>,
    pub forward_temporaries: f64,
    pub largest_activation: f64,
    pub largest_score: f64,
    /// The most by which backward's temporaries pass what it has freed.
    pub backward_rise: f64,
    /// What backward saves again for a checkpointed layer.
    pub recomputed: f64,
    /// The logits and their copies, at their most in each pass, and once the loss is done with them.
    pub logits_in_forward: f64,
    pub logits_in_backward: f64,
    pub logits_left: f64,
    /// Their tokens and vocabulary, if they have yet to go through the loss.
    pub logits_shape: Option<[u64; 2]>,
    pub gradients: f64,
    pub largest_gradient: f64,
    /// Two modules each make a gradient for a weight that they share, and then the two are added.
    pub largest_tied: f64,
    pub gradients_kept: GradientsKept,
    pub optimizer_temporaries: f64,
    /// What one token adds to the KV cache of the whole batch, and to the temporaries of decoding.
    pub cache_per_token: f64,
    pub temporaries_per_token: f64,
    /// What was seen in use, beyond all that the other fields account for.
    pub unexplained: f64,
    /// How far the cache went past the peak at the error, with its holes, as a share of the peak.
    pub waste: f64,
}

impl Step {
    /// What is live at the step's highest point, with its batch multiplied by `batch`.
    pub fn peak(&self, batch: f64) -> Parts {
        let highest = self.stages().into_iter().map(|stage| stage.at_batch(batch)).reduce(Parts::larger);
        highest
            .unwrap_or_default()
            .with(Temporaries, self.unexplained * batch)
            .with(Category::Other, self.inputs * batch)
    }

    /// The card that it needs.
    pub fn need(&self, batch: f64) -> u64 {
        (self.outside + self.with_holes(batch, LARGE_HOLE)) as u64
    }

    /// The card on which it can be relied on to finish, given how far off an estimate may be.
    pub fn safe_need(&self, batch: f64) -> u64 {
        const OF_THE_REST: f64 = 0.02;
        let of_the_batch = match self.evidence {
            Evidence::EarlierStep | Evidence::WholeForward => 0.12,
            Evidence::PartOfForward => 0.18,
            Evidence::Rough => 0.5,
        };
        let fixed = self.peak(batch).only(|it| !it.scales_with_batch()).total();
        let with_margin = self.with_holes(batch * (1.0 + of_the_batch), 2.0 * LARGE_HOLE);
        (self.outside + with_margin + fixed * OF_THE_REST) as u64
    }

    fn with_holes(&self, batch: f64, large_hole: f64) -> f64 {
        let copies_of_logits = if self.work == Work::Training { self.logits_in_backward / 3.0 } else { 0.0 };
        let largest = self.largest_activation.max(self.largest_score).max(copies_of_logits) * batch;
        // Where nothing is saved, the large tensors come and go among the smaller ones.
        let large_hole = large_hole + if self.work == Work::Training { 0.0 } else { LARGE_HOLE };
        let tensors = self.peak(batch).total();
        tensors + f64::max(tensors * self.waste, tensors * SMALL_HOLES + largest * large_hole)
    }

    /// The points at which a step may be highest. Between them it changes steadily.
    fn stages(&self) -> Vec<Parts> {
        let after_layers = self.resident + self.kept;
        let forward = |base: Parts| {
            [base.with(Temporaries, self.forward_temporaries), base.with(Logits, self.logits_in_forward)]
        };
        match self.work {
            Work::Inference => forward(after_layers).to_vec(),
            Work::Generation { length, .. } => {
                let last_token = self.resident.with(KvCache, self.cache_per_token * length as f64);
                let last_token = last_token.with(Temporaries, self.temporaries_per_token * length as f64);
                [forward(after_layers).as_slice(), &[last_token]].concat()
            }
            Work::Training => {
                let old_gradients = |from| if self.gradients_kept >= from { self.gradients } else { 0.0 };
                let in_forward = after_layers.with(Gradients, old_gradients(GradientsKept::InForward));
                let in_backward = after_layers.with(Gradients, old_gradients(GradientsKept::Always));
                let at_the_end = self.resident.with(Gradients, self.gradients).with(Logits, self.logits_left);
                let is_accumulated = self.gradients_kept == GradientsKept::Always;
                let to_be_added = f64::max(
                    2.0 * self.largest_tied,
                    if is_accumulated { self.largest_gradient } else { 0.0 },
                );
                let of_one_layer = self.layers.as_ref().map_or(0.0, |layers| layers.largest);
                let [in_a_layer, in_the_loss] = forward(in_forward.with(Logits, self.logits_left));
                vec![
                    in_a_layer,
                    in_the_loss,
                    in_backward.with(Logits, self.logits_in_backward),
                    self.with_backward_temporaries(
                        in_backward.with(Gradients, self.largest_gradient),
                        self.backward_rise,
                    )
                    .with(Logits, self.logits_left),
                    self.with_backward_temporaries(
                        at_the_end.with(Gradients, to_be_added),
                        self.most_in_backward(),
                    )
                    .with(Category::Activations, of_one_layer),
                    at_the_end.with(OptimizerTemporaries, self.optimizer_temporaries),
                ]
            }
        }
    }

    pub fn most_in_backward(&self) -> f64 {
        BACKWARD_COPIES * self.largest_activation.max(self.largest_score)
    }

    fn with_backward_temporaries(&self, base: Parts, temporaries: f64) -> Parts {
        base.with(Temporaries, temporaries).with(Category::Activations, self.recomputed)
    }
}
