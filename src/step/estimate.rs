//! Builds a [`Step`] from what ran.

use super::batch::Batch;
use super::forward::Forward;
use super::parts::Parts;
use super::pass::{Pass, this_call};
use super::peak::{Evidence, GradientsKept, Step, Work};
use super::projection::{Projection, model_of, project};
use super::stop::Stop;
use crate::frameworks::{Category, OptimizerCost, Phase, Task, upcasts_logits};
use crate::model::{Holders, Lifetime, ModuleTree, Use};
use crate::trace::Tensor;

/// An optimizer that goes one parameter at a time makes about this many copies of it.
const COPIES_OF_ONE_PARAMETER: f64 = 2.0;
/// If the running model has less than this share of the trained weights, other models have yet to run.
const MOST_OF_THE_WEIGHTS: f64 = 0.8;
const FLOAT32: f64 = 4.0;

fn bytes<'a>(blocks: impl IntoIterator<Item = &'a Tensor>) -> f64 {
    blocks.into_iter().map(|block| block.size as f64).sum()
}

/// Whether the modules that have run hold most of the trained weights.
fn has_run_most(stop: &Stop<'_>, tree: &ModuleTree, forward: &Forward, blocks: &[Lifetime]) -> bool {
    let trained = stop.trained_weights(blocks.iter().map(|it| &it.tensor));
    // Attention uses its output projection's weight without calling that module.
    let has_run = |block: &&Tensor| {
        tree.owner_of(block.serial)
            .is_some_and(|owner| tree.lineage(owner).take(2).any(|it| forward.by_module[it].is_seen))
    };
    bytes(trained.iter().copied().filter(has_run)) > MOST_OF_THE_WEIGHTS * bytes(trained.iter().copied())
}

impl Step {
    /// `None` where there are no grounds: no census, no model that is running, or a step that is not one pass.
    pub fn estimate(stop: &Stop<'_>) -> Option<Self> {
        let holders = stop.holders().filter(|holders| holders.module_tree.count() > 0)?;
        let tree = &holders.module_tree;
        if stop.activity().is_setting_up() {
            return None;
        }
        let is_training = stop.is_training();
        let saves = is_training || stop.modes().is_some_and(|modes| modes.grad);
        let pass = Pass::current(stop, saves)?;
        let start = pass.start();
        let older = stop.live().filter(|(block, category)| block.serial < start || category.is_model_state());
        let from_driver = stop.breakdown.groups.iter().filter(|group| group.what != Use::Tensors);
        let mut step = Self {
            work: if is_training { Work::Training } else { Work::Inference },
            outside: (stop.breakdown.outside.unwrap_or(0) + from_driver.map(|group| group.bytes).sum::<u64>())
                as f64,
            resident: older.map(|(block, category)| (category, block.size as f64)).collect(),
            ..Self::default()
        };
        if let Some(batch) = Batch::of(stop) {
            let is_input = |&(block, category): &(&Tensor, Category)| {
                // A dataset that the batch is a slice of has a longer view too.
                let mut views =
                    holders.views(block.serial).iter().filter_map(|view| view.shape.as_ref()).peekable();
                block.serial < start
                    && category == Category::Other
                    && views.peek().is_some()
                    && views.all(|shape| shape.first() == Some(&batch.size))
            };
            step.inputs = bytes(stop.live().filter(is_input).map(|(block, _)| block));
            step.resident[Category::Other] -= step.inputs;
        }
        let earlier = Pass::previous(stop).filter(|_| is_training && pass.backward.is_none());
        match earlier.and_then(|earlier| Some((earlier, pass.size_against(&earlier, stop)?))) {
            Some((earlier, scale)) => {
                step.take_forward(&Forward::measure(stop, tree, earlier.forward, true), tree, &[], scale);
                step.evidence = Evidence::EarlierStep;
            }
            None if pass.backward.is_some() => {
                step.take_forward(&Forward::measure(stop, tree, pass.forward, true), tree, &[], 1.0);
                step.evidence = Evidence::WholeForward;
            }
            None => step.take_unfinished_forward(stop, holders, pass.forward, saves)?,
        }
        if is_training {
            step.add_training(stop, holders, &pass)?;
        } else if stop.activity().is_in(Task::Generate) {
            step.add_generation(stop, holders)?;
        }
        let seen = bytes(stop.tensors) + stop.request() as f64;
        step.unexplained = (seen - step.peak(1.0).total()).max(0.0);
        let with_holes = seen + (stop.breakdown.idle_cache + stop.breakdown.graph_pools) as f64;
        step.waste = with_holes / step.peak(1.0).total() - 1.0;
        Some(step)
    }

    fn take_forward(&mut self, forward: &Forward, tree: &ModuleTree, running: &[usize], scale: f64) {
        self.kept = forward.kept().at_batch(scale);
        self.layers = forward.layers(tree, running);
        if let Some(layers) = &mut self.layers {
            layers.kept = layers.kept.times(scale);
            layers.largest *= scale;
            layers.outputs *= scale;
        }
        self.forward_temporaries = forward.temporaries * scale;
        self.largest_activation = forward.largest_activation * scale;
        self.largest_score = forward.largest_score * scale;
        self.recomputed = forward.recomputed(tree) * scale;
        self.backward_rise = forward.backward_rise() * scale;
        self.logits_in_forward = forward.logits_peak * scale;
        // The loss has saved one copy, and makes two gradients like it.
        self.logits_in_backward = (forward.logits_kept + 2.0 * forward.largest_logits) * scale;
        self.logits_left = (forward.logits_kept - forward.largest_logits).max(0.0) * scale;
    }

    fn take_unfinished_forward(
        &mut self,
        stop: &Stop<'_>,
        holders: &Holders,
        blocks: &[Lifetime],
        saves: bool,
    ) -> Option<()> {
        let tree = &holders.module_tree;
        let running = stop.running();
        let mut forward = Forward::measure(stop, tree, blocks, saves);
        let has_returned =
            running.is_empty() && holders.passes <= 2 && has_run_most(stop, tree, &forward, blocks);
        let is_in_loss = stop.activity().is_in(Task::Loss) || forward.head_output > 0.0 || has_returned;
        let mut projection = Projection::default();
        if !is_in_loss {
            // A step that calls its model again and again may do so any number of times more.
            if holders.passes > 2 || stop.activity().is_in(Task::Compiled) {
                return None;
            }
            let mut call = Forward::measure(stop, tree, this_call(stop, blocks), saves);
            let before = forward.kept().total() - call.kept().total();
            projection = project(stop, tree, &mut call, saves)?;
            call.outside_modules[Category::Activations] += before;
            forward = call;
        }
        self.take_forward(&forward, tree, &running, 1.0);
        self.evidence = match projection.is_rough {
            true => Evidence::Rough,
            false if is_in_loss => Evidence::WholeForward,
            false => Evidence::PartOfForward,
        };
        self.largest_activation = self.largest_activation.max(projection.widest);
        if !saves && !is_in_loss {
            let live = blocks.iter().filter(|it| it.freed.is_none()).map(|it| &it.tensor);
            let now = bytes(live) + stop.request() as f64 - self.kept.total();
            self.forward_temporaries = self.forward_temporaries.max(now);
            if stop.layer().is_none_or(|(_, position, _)| position == 0) {
                self.forward_temporaries = self.forward_temporaries.max(projection.around_widest);
            }
        }
        // Generation makes logits for the last token alone.
        if !stop.activity().is_in(Task::Generate) && !stop.activity().is_in(Task::ChunkedLoss) {
            self.add_loss(stop, holders, &forward, projection.head)?;
        }
        Some(())
    }

    /// The loss is taken to be a cross-entropy.
    fn add_loss(
        &mut self,
        stop: &Stop<'_>,
        holders: &Holders,
        forward: &Forward,
        to_come: Option<(usize, f64)>,
    ) -> Option<()> {
        let (tree, training_loop) = (&holders.module_tree, &holders.training_loop);
        let has_run =
            |&place: &usize| tree.vocabulary_of_head(place).is_some() && forward.by_module[place].is_seen;
        let head = to_come.map(|(head, _)| head).or_else(|| (0..tree.count()).find(has_run));
        let of_weights = head.and_then(|head| tree.get(head).numbers.count("element_size"));
        let element = if forward.has_autocast { 2.0 } else { of_weights.map_or(FLOAT32, |size| size as f64) };
        let output = match to_come {
            Some((_, per_sample)) => {
                per_sample * Batch::leading_size(&training_loop.inputs)? as f64 * element
            }
            None if head.is_some() => forward.head_output,
            None if stop.activity().is_in(Task::Loss) => stop.request() as f64,
            None => return Some(()),
        };
        let is_upcast = forward.has_autocast
            || head.is_some_and(|head| tree.lineage(head).any(|it| upcasts_logits(&tree.get(it).class)));
        let copy = if is_upcast && head.is_some() { output / element * FLOAT32 } else { output };
        let has_loss = self.work == Work::Training
            || stop.activity().is_in(Task::Loss)
            || training_loop.inputs.iter().any(|input| input.name == "labels");
        let vocabulary = head.and_then(|head| tree.vocabulary_of_head(head));
        self.logits_shape = vocabulary.map(|words| [(output / element) as u64 / words, words]);
        let upcast = if copy > output { copy } else { 0.0 };
        self.logits_in_forward = if has_loss { output + upcast + copy } else { output };
        // Outside any module, the program has the logits in hand.
        self.logits_left = if training_loop.keeps_output || stop.running().is_empty() { output } else { 0.0 };
        self.logits_in_backward = self.logits_left + 3.0 * copy;
        Some(())
    }

    fn add_training(&mut self, stop: &Stop<'_>, holders: &Holders, pass: &Pass<'_>) -> Option<()> {
        let tree = &holders.module_tree;
        let trained = stop.trained_weights(pass.forward.iter().map(|it| &it.tensor));
        if let (Some(&outermost), Evidence::PartOfForward | Evidence::Rough) =
            (stop.running().last(), self.evidence)
        {
            let model = tree.subtree(model_of(tree, outermost));
            let is_inside =
                |block: &&Tensor| tree.owner_of(block.serial).is_none_or(|it| model.contains(&it));
            if bytes(trained.iter().copied().filter(is_inside))
                < MOST_OF_THE_WEIGHTS * bytes(trained.iter().copied())
            {
                return None;
            }
        }
        let live_gradients = std::mem::take(&mut self.resident[Category::Gradients]);
        let is_in_optimizer = stop.activity().phase == Phase::Optimizer;
        self.gradients =
            if is_in_optimizer { live_gradients } else { bytes(trained.iter().copied()).max(live_gradients) };
        self.largest_gradient = trained.iter().map(|block| block.size).max().unwrap_or(0) as f64;
        let tied = trained.iter().filter(|block| tree.is_shared(block.serial));
        self.largest_tied = tied.map(|block| block.size).max().unwrap_or(0) as f64;

        let has_old_gradients = stop
            .live()
            .any(|(block, category)| category == Category::Gradients && block.serial < pass.start());
        self.gradients_kept = match () {
            _ if Batch::accumulation(holders) > 1 => GradientsKept::Always,
            _ if holders.training_loop.zeroes_late => GradientsKept::InForward,
            _ if has_old_gradients => GradientsKept::Always,
            _ => GradientsKept::Never,
        };

        let costs = holders.settings("Optimizer").filter_map(OptimizerCost::of);
        let live_temporaries = std::mem::take(&mut self.resident[Category::OptimizerTemporaries]);
        let state = &mut self.resident[Category::OptimizerState];
        match costs.max_by_key(|cost| cost.state) {
            Some(cost) => {
                *state = state.max(cost.state as f64 * self.gradients);
                self.optimizer_temporaries = match cost.temporaries {
                    0 if cost.can_fuse => 0.0,
                    0 => COPIES_OF_ONE_PARAMETER * self.largest_gradient,
                    copies => copies as f64 * self.gradients,
                };
            }
            None if holders.settings("Optimizer").next().is_none() => {}
            // An optimizer that is not known has shown its state once it has finished a step.
            None if *state > 0.0 && !is_in_optimizer => {}
            None => {
                *state = state.max(2.0 * self.gradients);
                self.evidence = Evidence::Rough;
            }
        }
        self.optimizer_temporaries = self.optimizer_temporaries.max(live_temporaries);

        // The logits that the last step left are counted with this step's.
        let of_last_step = std::mem::take(&mut self.resident[Category::Logits]);
        self.logits_left = self.logits_left.max(of_last_step);
        Some(())
    }

    fn add_generation(&mut self, stop: &Stop<'_>, holders: &Holders) -> Option<()> {
        let tree = &holders.module_tree;
        let asked = &holders.settings("generate").last()?.numbers;
        let (prompt, length) = (asked.count("input_ids_length")?, asked.count("max_length")?);
        let sampled = holders.settings("_sample").find_map(|it| it.numbers.all("input_ids").get(1).copied());
        let searched = holders.settings("_beam_search").find_map(|it| it.numbers.count("cur_len"));
        let so_far = sampled.or(searched.map(|it| it as f64)).unwrap_or(prompt as f64).max(1.0);
        // The cache of an encoder's output does not grow.
        let model = tree.root_of(*stop.running().first()?);
        if tree.subtree(model).any(|place| {
            tree.get(place).name == "encoder" && tree.subtree(model).any(|it| tree.get(it).name == "decoder")
        }) {
            return None;
        }
        self.resident[Category::KvCache] = 0.0;
        let live: Vec<&Tensor> =
            stop.live().filter(|&(_, it)| it == Category::KvCache).map(|(block, _)| block).collect();
        let one_tensor = match live.iter().map(|block| block.size).max() {
            Some(size) => size as f64,
            // It stopped before the first layer's keys, which are at most as wide as the model.
            None => {
                let embedding = tree
                    .subtree(model)
                    .map(|place| tree.get(place))
                    .find(|it| it.numbers.count("embedding_dim").is_some())?;
                let of_a_token = embedding.numbers.count("embedding_dim")? as f64
                    * embedding.numbers.count("element_size")? as f64;
                let keys = of_a_token * Batch::leading_size(&holders.training_loop.inputs)? as f64 * so_far;
                let layers = tree.subtree(model).filter(|&place| tree.layer_of(place) == Some(place)).count();
                self.kept[Category::KvCache] = 2.0 * keys * layers as f64;
                self.evidence = Evidence::Rough;
                keys
            }
        };
        let is_decoding = so_far > prompt as f64;
        let cache = if is_decoding { bytes(live) } else { self.kept[Category::KvCache] };
        self.cache_per_token = cache / so_far;
        // A layer's keys and values are copied to add a token to them.
        self.temporaries_per_token = 2.0 * one_tensor / so_far;
        if is_decoding {
            self.temporaries_per_token = self.temporaries_per_token.max(self.forward_temporaries / so_far);
            self.kept = Parts::default();
        }
        self.work = Work::Generation { prompt, length };
        Some(())
    }
}
