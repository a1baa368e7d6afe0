//! Measures a forward pass, or as much of one as ran.

use rustc_hash::FxHashMap;

use super::parts::Parts;
use super::pass::most_at_once;
use super::peak::{BACKWARD_COPIES, Layers};
use super::stop::Stop;
use crate::frameworks::{ADAPTER_CLASS, Category, Task};
use crate::model::{Lifetime, ModuleTree};

/// The share of what a layer allocates that it saves for backward, once checkpointing runs it again.
const SAVED_SHARE: f64 = 0.55;
/// An adapter makes several temporaries for each output.
const SAVED_SHARE_WITH_ADAPTERS: f64 = 0.3;
/// With no finished layer to measure, its output is taken as this share of what it saves.
const OUTPUT_SHARE: f64 = 0.08;

/// What one module made itself, and not in its children.
#[derive(Clone, Copy, Default)]
pub struct Made {
    pub kept: Parts,
    pub largest: f64,
    pub is_seen: bool,
}

#[derive(Default)]
struct MadeInLayer {
    checkpointed: f64,
    /// A norm makes its statistics after its output.
    last_three: [f64; 3],
}

impl MadeInLayer {
    fn output(&self) -> f64 {
        const SMALL_PART: f64 = 32.0;
        let largest = self.last_three.into_iter().fold(0.0, f64::max);
        self.last_three.into_iter().rfind(|&size| size >= largest / SMALL_PART).unwrap_or(0.0)
    }
}

#[derive(Default)]
pub struct Forward {
    /// By place in the tree of modules. The logits are left out.
    pub by_module: Vec<Made>,
    pub outside_modules: Parts,
    by_layer: FxHashMap<usize, MadeInLayer>,
    /// The most that was live at once beside what is kept, less the logits.
    pub temporaries: f64,
    pub largest_activation: f64,
    pub largest_score: f64,
    /// The head's own output, and the largest copy of it.
    pub head_output: f64,
    pub largest_logits: f64,
    pub logits_kept: f64,
    pub logits_peak: f64,
    pub has_autocast: bool,
}

impl Forward {
    /// Without `saves`, only caches are kept, and the rest is a temporary even if it is still live.
    pub fn measure(stop: &Stop<'_>, tree: &ModuleTree, blocks: &[Lifetime], saves: bool) -> Self {
        let scopes = stop.classifier.scopes;
        let end = blocks.last().map_or(0, |last| last.tensor.serial);
        let mut forward = Self { by_module: vec![Made::default(); tree.count()], ..Self::default() };
        let (mut temporaries, mut logits) = (Vec::new(), Vec::new());
        for (block, category) in blocks.iter().zip(stop.classifier.of_all(blocks.iter().map(|it| &it.tensor)))
        {
            let size = block.tensor.size as f64;
            let is_live = block.freed.is_none_or(|freed| freed > end);
            let module = tree.running_in(scopes, block.tensor.scope).next();
            let mut made = module.map(|place| &mut forward.by_module[place]);
            if let Some(made) = &mut made {
                made.is_seen = true;
            }
            forward.has_autocast |= scopes.modes(block.tensor.scope).is_some_and(|modes| modes.autocast);
            if category.is_model_state() {
                continue;
            }
            if category == Category::Logits {
                // Under autocast the head casts its input first.
                let vocabulary = module.and_then(|place| tree.vocabulary_of_head(place));
                if vocabulary.is_some_and(|words| block.tensor.requested_size() % words == 0) {
                    forward.head_output = forward.head_output.max(size);
                }
                forward.largest_logits = forward.largest_logits.max(size);
                forward.logits_kept += if is_live { size } else { 0.0 };
                logits.push(block);
                continue;
            }
            let is_cache = matches!(category, Category::KvCache | Category::AutocastCopies);
            if is_live && (saves || is_cache) {
                let kept = made.as_mut().map_or(&mut forward.outside_modules, |made| &mut made.kept);
                kept[if category == Category::Other { Category::Activations } else { category }] += size;
            } else if category != Category::AutocastCopies {
                temporaries.push(block);
            }
            match category {
                Category::AutocastCopies => continue,
                Category::AttentionScores => forward.largest_score = forward.largest_score.max(size),
                _ => forward.largest_activation = forward.largest_activation.max(size),
            }
            if let Some(made) = made {
                made.largest = made.largest.max(size);
            }
            if let Some(layer) = module.and_then(|place| tree.layer_of(place)) {
                let in_layer = forward.by_layer.entry(layer).or_default();
                in_layer.last_three = [in_layer.last_three[1], in_layer.last_three[2], size];
                if stop.activity_of(&block.tensor).is_in(Task::Checkpointing) {
                    in_layer.checkpointed += size;
                }
            }
        }
        forward.temporaries = most_at_once(temporaries.into_iter());
        forward.logits_peak = most_at_once(logits.into_iter());
        forward
    }

    pub fn kept(&self) -> Parts {
        self.by_module.iter().fold(self.outside_modules, |sum, made| sum + made.kept)
    }

    /// What backward will save again for one layer, if the layers are checkpointed.
    pub fn recomputed(&self, tree: &ModuleTree) -> f64 {
        let share = if tree.has_class(ADAPTER_CLASS) { SAVED_SHARE_WITH_ADAPTERS } else { SAVED_SHARE };
        self.by_layer.values().map(|layer| layer.checkpointed * share).fold(0.0, f64::max)
    }

    /// The most by which backward passes the end of the forward pass. It makes a few tensors like each
    /// module's largest, having freed what the later modules kept.
    pub fn backward_rise(&self) -> f64 {
        let (mut freed, mut rise) = (0.0, 0.0);
        for made in self.by_module.iter().rev() {
            rise = f64::max(rise, BACKWARD_COPIES * made.largest - freed);
            freed += made.kept.only(Category::scales_with_batch).total();
        }
        rise
    }

    /// `running` are the modules that have not finished.
    pub fn layers(&self, tree: &ModuleTree, running: &[usize]) -> Option<Layers> {
        let mut layers = Layers::default();
        let (mut finished, mut outputs) = (0.0, 0.0);
        for layer in
            (0..tree.count()).filter(|&place| tree.is_layer(place) && tree.layer_of(place) == Some(place))
        {
            let kept =
                self.by_module[tree.subtree(layer)].iter().fold(Parts::default(), |sum, it| sum + it.kept);
            let scaling = kept.only(Category::scales_with_batch).total();
            if scaling == 0.0 {
                continue;
            }
            layers.places.push(layer);
            layers.kept = layers.kept + kept.only(Category::scales_with_batch);
            layers.largest = layers.largest.max(scaling);
            if let Some(made) = self.by_layer.get(&layer).filter(|_| !running.contains(&layer)) {
                finished += scaling;
                outputs += made.output();
            }
        }
        layers.outputs =
            layers.kept.total() * if finished > 0.0 { (outputs / finished).min(1.0) } else { OUTPUT_SHARE };
        (layers.places.len() > 1).then_some(layers)
    }
}
