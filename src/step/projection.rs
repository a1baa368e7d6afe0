//! Adds the modules that have yet to run to a forward pass. Each is taken to keep what the latest finished
//! module like it kept, scaled by their volumes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::Batch;
use super::forward::Forward;
use super::parts::Parts;
use super::stop::Stop;
use super::volumes::Volumes;
use crate::frameworks::{Category, Task, Transform};
use crate::model::{ModuleTree, cast_size};

/// The rest of a model is only guessed at before this share of it, or one of its layers, has run.
const ENOUGH_RUN: f64 = 0.08;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Finished,
    Running,
    ToCome,
    /// It is no part of this pass, as a model's vision tower is not for text.
    Skipped,
}

#[derive(Default)]
pub struct Projection {
    /// The bytes of the widest output that is still to come.
    pub widest: f64,
    /// All that is live while that is worked on, if nothing is saved.
    pub around_widest: f64,
    /// The head, if it has yet to make its output, and how many logits it makes for one sample.
    pub head: Option<(usize, f64)>,
    pub is_rough: bool,
}

/// The model that is running. A list of layers is never called itself.
pub fn model_of(tree: &ModuleTree, outermost: usize) -> usize {
    match tree.get(outermost).parent {
        Some(list) if tree.derives_from(list, "ModuleList") => list,
        _ => outermost,
    }
}

fn progress(tree: &ModuleTree, forward: &Forward, order: &[usize], innermost: usize) -> Vec<Progress> {
    let mut progress = vec![Progress::Skipped; tree.count()];
    tree.lineage(innermost).for_each(|place| progress[place] = Progress::Running);
    let mut has_passed_running = false;
    for &place in order {
        has_passed_running |= place == innermost;
        let Some(parent) = tree.get(place).parent.filter(|_| progress[place] != Progress::Running) else {
            continue;
        };
        progress[place] = match progress[parent] {
            Progress::Running if forward.by_module[tree.subtree(place)].iter().any(|it| it.is_seen) => {
                Progress::Finished
            }
            Progress::Running if !has_passed_running && tree.subtree(place).any(|it| tree.is_layer(it)) => {
                Progress::Skipped
            }
            Progress::Running => Progress::ToCome,
            inherited => inherited,
        };
    }
    progress
}

/// Ways to tell that two modules are alike, the best first.
fn likenesses(tree: &ModuleTree, place: usize) -> [[&str; 3]; 2] {
    let module = tree.get(place);
    let holder = module.parent.map(|it| tree.get(it));
    // PEFT puts each adapter in a dictionary, under the same name.
    let holder = holder.map_or("", |it| if it.class.starts_with("Module") { &it.name } else { &it.class });
    let name = if tree.is_layer(place) { "" } else { &module.name };
    [[&module.class, holder, name], [&module.class, "", "*"]]
}

/// The volume that is live around a wide output, where nothing is saved.
fn around(tree: &ModuleTree, place: usize, volumes: &[f64]) -> f64 {
    /// The model's input, the layer's, and what the residual connection keeps.
    const NARROW_TENSORS: f64 = 3.5;
    /// The input and output of a convolution, its norm's output, and a shortcut.
    const IN_A_CONVOLUTION: f64 = 3.5;
    let transform = Transform::of(tree.get(place));
    let Transform::Matrix { input, output } = transform else { return IN_A_CONVOLUTION * volumes[place] };
    // Each such matrix has its output, and the activation function another. A gated MLP has two matrices.
    let siblings = tree.get(place).parent.into_iter().flat_map(|parent| tree.children(parent));
    let alike = siblings.filter(|&other| Transform::of(tree.get(other)) == transform).count().clamp(1, 2);
    volumes[place] * (alike as f64 + 1.0 + NARROW_TENSORS * (input as f64 / output as f64).min(1.0))
}

pub fn project(stop: &Stop<'_>, tree: &ModuleTree, forward: &mut Forward, saves: bool) -> Option<Projection> {
    let running = stop.running();
    let model = model_of(tree, *running.last()?);
    // One model may call another that it does not own, of which the rest is then unknown.
    let innermost = *running.first().filter(|place| tree.subtree(model).contains(place))?;
    let training_loop = &stop.holders()?.training_loop;
    let Volumes { order, volumes, positions } = Volumes::of(tree, model, &training_loop.inputs);
    let progress = progress(tree, forward, &order, innermost);
    let is_leaf = |place: usize| tree.subtree(place).len() == 1;
    let has_weight = |place: usize| Transform::of(tree.get(place)).output().is_some();
    let is_head = |place: usize| tree.vocabulary_of_head(place).is_some();
    let leaves = |wanted: Progress| {
        let progress = &progress;
        order.iter().copied().filter(move |&it| progress[it] == wanted && has_weight(it) && !is_head(it))
    };

    // A model that is spread over several GPUs, or offloaded, does not run all its layers here.
    let here: FxHashSet<usize> =
        stop.tensors.iter().filter_map(|block| tree.owner_of(block.serial)).collect();
    if leaves(Progress::ToCome).filter(|place| !here.contains(place)).count()
        > leaves(Progress::ToCome).count() / 5
    {
        return None;
    }

    let mut units: Vec<f64> =
        leaves(Progress::Finished).map(|it| forward.by_module[it].largest / volumes[it]).collect();
    units.retain(|&unit| unit > 0.0);
    units.sort_by(f64::total_cmp);
    let element =
        |place| if forward.has_autocast { Some(2) } else { tree.get(place).numbers.count("element_size") };
    let by_batch = || {
        Some(
            Batch::leading_size(&training_loop.inputs)? as f64
                * element(leaves(Progress::ToCome).next()?)? as f64,
        )
    };
    // The bytes of an output for each unit of its volume.
    let unit = units.get(units.len() / 2).copied().or_else(by_batch)?;
    let unfinished = || leaves(Progress::ToCome).chain(leaves(Progress::Running));
    let widest = unfinished().max_by(|&one, &other| volumes[one].total_cmp(&volumes[other]));
    let run: f64 = leaves(Progress::Finished).map(|it| volumes[it]).sum();
    let to_come: f64 = leaves(Progress::ToCome).map(|it| volumes[it]).sum();
    let has_whole_layer =
        order.iter().any(|&it| progress[it] == Progress::Finished && tree.layer_of(it) == Some(it));
    let is_checkpointed = stop.activity().is_in(Task::Checkpointing);
    // Nothing says what a module's own code does next, unless it is small beside the weights still to come.
    let is_own_code = to_come == 0.0 && !has_weight(innermost) && !is_head(innermost) && !saves;
    let mut projection = Projection {
        widest: widest.map_or(0.0, |place| volumes[place] * unit),
        around_widest: widest.map_or(0.0, |place| around(tree, place, &volumes) * unit),
        head: None,
        is_rough: !has_whole_layer
            && (is_own_code || (saves && (is_checkpointed || run < ENOUGH_RUN * (run + to_come)))),
    };

    let before_layers =
        order.iter().filter(|&&it| progress[it] == Progress::Finished && tree.layer_of(it).is_none());
    let of_input = before_layers.map(|&it| forward.by_module[it].largest).fold(0.0, f64::max);
    let mut latest = FxHashMap::<[&str; 3], usize>::default();
    let mut finished: Vec<usize> =
        order.iter().copied().filter(|&it| progress[it] == Progress::Finished && !is_head(it)).collect();
    // The outputs inside the running layer are still live whether or not they are saved, so any other twin is better.
    finished.sort_by_key(|&it| tree.layer_of(it).is_none_or(|layer| progress[layer] == Progress::Finished));
    for place in finished {
        latest.extend(likenesses(tree, place).map(|likeness| (likeness, place)));
    }
    for &place in order.iter().filter(|&&it| matches!(progress[it], Progress::Running | Progress::ToCome)) {
        let likenesses = likenesses(tree, place);
        let twin = likenesses.iter().find_map(|likeness| latest.get(likeness).copied());
        let mut expected = match twin {
            _ if is_head(place) => Parts::default(),
            // What is live in the first checkpointed layer will not be kept. Only its output will.
            _ if is_checkpointed && !has_whole_layer => {
                let is_layer = tree.layer_of(place) == Some(place);
                Parts::default().with(Category::Activations, if is_layer { of_input } else { 0.0 })
            }
            Some(twin) if volumes[twin] > 0.0 => forward.by_module[twin]
                .kept
                .only(Category::scales_with_batch)
                .times(volumes[place] / volumes[twin]),
            // Something saves nearly every matrix's output.
            _ if saves && (has_weight(place) || is_leaf(place)) => {
                Parts::default().with(Category::Activations, volumes[place] * unit)
            }
            _ => Parts::default(),
        };
        if forward.has_autocast && saves {
            expected[Category::AutocastCopies] = cast_size(tree.get(place)) as f64;
        }
        if let Some(vocabulary) = tree.vocabulary_of_head(place).filter(|_| forward.head_output == 0.0) {
            projection.head = Some((place, positions[place] * vocabulary as f64));
        }
        // A narrow twin's largest tensor may be its input.
        let of_twin = twin
            .filter(|&it| volumes[it] >= volumes[place] / 4.0 && volumes[it] > 0.0)
            .map(|it| forward.by_module[it].largest / volumes[it]);
        let made = &mut forward.by_module[place];
        if !is_head(place) {
            made.largest = made
                .largest
                .max(volumes[place] * of_twin.unwrap_or(if has_weight(place) { unit } else { 0.0 }));
        }
        if twin.is_none() && place == innermost && saves && !is_checkpointed && !is_head(place) {
            let category = Category::of(None, stop.activity(), stop.modes(), false);
            made.kept[category] += stop.request() as f64;
        }
        // A running module's temporaries are live too, so a finished one is the better guide.
        made.kept = if twin.is_some() || is_checkpointed { expected } else { expected.larger(made.kept) };
        if !is_head(place) {
            latest.entry(likenesses[0]).or_insert(place);
        }
    }
    Some(projection)
}
