//! Which libraries a program uses, what it calls its objects, and which settings are not yet on.

use crate::frameworks::{ADAPTER_CLASS, Api, Category, MODEL_CLASSES, OptimizerCost, Setting, Task};
use crate::model::{Holders, ModuleTree};
use crate::step::{Batch, Step, Stop, Work};
use crate::trace::Edge;

/// More lists of layers than this are too many to name.
const MOST_LISTS: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Setup {
    pub apis: Vec<Api>,
    /// In their order.
    pub available: Vec<Setting>,
    pub batch: u64,
    /// Expressions for the library's model, or else the whole one, and for its lists of layers.
    pub model: String,
    pub layers: Vec<String>,
    /// The classes of the optimizer, and of `Trainer`'s arguments.
    pub optimizer: String,
    pub arguments: String,
}

/// What the other rules have seen to be on already.
pub struct InUse {
    pub checkpointing: bool,
    pub idle_checkpointing: bool,
    pub mixed_precision: bool,
    pub has_float32_weights: bool,
}

/// What one would type to reach a module.
fn expression(holders: &Holders, place: usize) -> String {
    let tree = &holders.module_tree;
    let root = holders.module_at(tree.get(tree.root_of(place)).address).map(|node| holders.path_to(node));
    let is_plain = |name: &str| name != "self" && name != "func";
    let named = root.filter(|path| matches!(path.root(), Some(Edge::Global { name, .. } | Edge::Variable { name, .. }) if is_plain(name)));
    let mut text = named.map_or("model".to_owned(), |path| path.expression());
    for name in tree.path(place).split('.').filter(|name| !name.is_empty()) {
        text += &if name.parse::<u32>().is_ok() { format!("[{name}]") } else { format!(".{name}") };
    }
    text
}

/// The outermost module above `inner` that is a library's model, its API, and whether it can checkpoint.
fn library_model(tree: &ModuleTree, inner: usize) -> Option<(usize, Api, bool)> {
    let models = tree.lineage(inner).filter_map(|place| {
        let &(_, api, flag) = MODEL_CLASSES.iter().find(|(class, ..)| tree.derives_from(place, class))?;
        Some((place, api, tree.get(place).numbers.is_on(flag)))
    });
    models.last()
}

impl Setup {
    pub fn of(stop: &Stop<'_>, holders: &Holders, step: &Step, batch: Option<Batch>, in_use: &InUse) -> Self {
        let tree = &holders.module_tree;
        let activity = stop.activity();
        let is_training = step.work == Work::Training;
        let layers = step.layers.as_ref().map_or(&[][..], |layers| &layers.places);
        let inner = layers.first().copied().or(stop.running().first().copied()).unwrap_or(0);
        let library = library_model(tree, inner);
        let model = library.map_or(tree.root_of(inner), |(place, ..)| place);
        let mut lists: Vec<usize> = layers.iter().filter_map(|&layer| tree.get(layer).parent).collect();
        lists.dedup();

        let arguments =
            holders.settings("TrainingArguments").next().filter(|_| activity.is_in(Task::HuggingFaceTrainer));
        let uses = [
            (if is_training { Api::Trainer } else { Api::TrainerEvaluation }, arguments.is_some()),
            (Api::SftTrainer, arguments.is_some_and(|it| it.class == "SFTConfig")),
            (Api::Lightning, activity.is_in(Task::Lightning)),
            (Api::Generate, activity.is_in(Task::Generate)),
            (Api::Pipeline, holders.settings("__call__").next().is_some()),
            (Api::PyTorch, true),
        ];
        let mut apis: Vec<Api> =
            uses.into_iter().filter(|&(_, is_used)| is_used).map(|(api, _)| api).collect();
        apis.extend(library.map(|(_, api, _)| api));

        let optimizer = holders.settings("Optimizer").find_map(|it| Some((it, OptimizerCost::of(it)?)));
        let can_fuse =
            optimizer.is_some_and(|(it, cost)| cost.can_fuse && (arguments.is_none() || it.class == "AdamW"));
        let can_checkpoint = match library {
            Some((.., is_supported)) => is_supported,
            None => arguments.is_none() && lists.len() <= MOST_LISTS,
        };
        let is_any = |test: &dyn Fn(usize) -> bool| tree.subtree(tree.root_of(inner)).any(test);
        let has_own_buckets =
            is_any(&|it| tree.get(it).numbers.flag("gradient_as_bucket_view") == Some(false));
        let is_sharded = stop.classifier.activities.iter().any(|it| it.is_in(Task::Fsdp));
        let has_state = step.resident[Category::OptimizerState] > 0.0;
        let has_scores = step.largest_score > 0.0 && tree.get(model).numbers.is_on("_supports_sdpa");
        let is_decoding =
            tree.get(model).numbers.flag("use_slicing") == Some(false) && batch.is_some_and(|it| it.size > 1);
        let settings = [
            (Setting::TrainingMode, is_training && in_use.idle_checkpointing),
            (Setting::FusedOptimizer, can_fuse && step.optimizer_temporaries > 0.0),
            (Setting::BucketView, is_training && has_own_buckets && arguments.is_none()),
            (Setting::Sdpa, has_scores),
            (Setting::VaeSlicing, is_decoding),
            (
                Setting::Checkpointing,
                is_training
                    && can_checkpoint
                    && !layers.is_empty()
                    && !in_use.checkpointing
                    && !in_use.idle_checkpointing,
            ),
            (Setting::MixedPrecision, is_training && in_use.has_float32_weights && !in_use.mixed_precision),
            (Setting::Adafactor, is_training && has_state && !is_sharded),
            (Setting::Lora, is_training && !tree.has_class(ADAPTER_CLASS)),
        ];
        let is_available =
            |&(setting, applies): &(Setting, bool)| applies && setting.spelling(&apis).is_some();
        Self {
            available: settings.into_iter().filter(is_available).map(|(setting, _)| setting).collect(),
            apis,
            batch: batch.map_or(1, |batch| batch.size),
            model: expression(holders, model),
            layers: lists.into_iter().map(|list| expression(holders, list)).collect(),
            optimizer: optimizer.map(|(it, _)| it.class.clone()).unwrap_or_default(),
            arguments: arguments.map(|it| it.class.clone()).unwrap_or_default(),
        }
    }
}
