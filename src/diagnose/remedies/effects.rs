//! What each setting does to a step.

use super::setup::Setup;
use crate::frameworks::{Category, Setting};
use crate::step::Step;

/// Beside its scores, eager attention makes copies that fused attention does too.
const LEFT_OF_ATTENTION: f64 = 0.15;
/// Norms, softmax and the residual stream stay in float32.
const LEFT_BY_AUTOCAST: f64 = 0.7;
/// Adapters are a small share of the weights, and save their own inputs in float32.
const ADAPTERS_SHARE: f64 = 0.02;
const ADDED_BY_ADAPTERS: f64 = 1.5;
/// Adafactor works on one parameter at a time, with a few copies of it.
const ADAFACTOR_COPIES: f64 = 3.0;

/// The batch and the length have numbers, and are searched for apart. The rest are applied in their order.
pub fn apply(setting: Setting, step: &mut Step, setup: &Setup) {
    match setting {
        Setting::TrainingMode | Setting::Checkpointing => checkpoint(step),
        Setting::FusedOptimizer => step.optimizer_temporaries = 0.0,
        Setting::BucketView => step.resident[Category::DdpBuckets] = 0.0,
        Setting::Sdpa => {
            let saved = step.kept[Category::AttentionScores] * (1.0 - LEFT_OF_ATTENTION);
            step.kept[Category::AttentionScores] -= saved;
            if let Some(layers) = &mut step.layers {
                layers.largest *= 1.0 - (saved / layers.kept.total()).min(1.0);
                layers.kept[Category::AttentionScores] *= LEFT_OF_ATTENTION;
            }
            if step.largest_score > step.largest_activation {
                step.forward_temporaries = step.forward_temporaries.min(4.0 * step.largest_activation);
                step.recomputed = step.recomputed.min(8.0 * step.largest_activation);
                step.unexplained = 0.0;
            }
            step.largest_score = 0.0;
            step.backward_rise = step.backward_rise.min(step.most_in_backward());
        }
        Setting::VaeSlicing => scale_activations(step, 1.0 / setup.batch as f64),
        Setting::MixedPrecision => {
            scale_activations(step, LEFT_BY_AUTOCAST);
            step.kept[Category::AutocastCopies] = step.resident[Category::Weights] / 2.0;
        }
        Setting::Adafactor => {
            step.resident[Category::OptimizerState] = 0.0;
            step.optimizer_temporaries = ADAFACTOR_COPIES * step.largest_gradient;
        }
        Setting::Lora => {
            step.resident[Category::OptimizerState] *= ADAPTERS_SHARE;
            step.resident[Category::DdpBuckets] *= ADAPTERS_SHARE;
            step.gradients *= ADAPTERS_SHARE;
            step.largest_gradient *= ADAPTERS_SHARE;
            step.largest_tied = 0.0;
            step.optimizer_temporaries *= ADAPTERS_SHARE;
            scale_activations(step, ADDED_BY_ADAPTERS);
        }
        Setting::Batch | Setting::Accumulation | Setting::NewTokens | Setting::Length => {}
    }
}

/// Each layer keeps only its input, and backward runs one at a time again.
fn checkpoint(step: &mut Step) {
    let Some(layers) = &mut step.layers else { return };
    step.kept = (step.kept + layers.kept.times(-1.0)).with(Category::Activations, layers.outputs);
    step.recomputed = std::mem::take(&mut layers.largest);
    step.backward_rise = step.most_in_backward();
    step.forward_temporaries =
        step.forward_temporaries.max(3.0 * step.largest_activation.max(step.largest_score));
}

fn scale_activations(step: &mut Step, factor: f64) {
    step.kept = step.kept.at_batch(factor);
    for bytes in [
        &mut step.forward_temporaries,
        &mut step.largest_activation,
        &mut step.backward_rise,
        &mut step.recomputed,
        &mut step.unexplained,
    ] {
        *bytes *= factor;
    }
    if let Some(layers) = &mut step.layers {
        layers.largest *= factor;
    }
}
