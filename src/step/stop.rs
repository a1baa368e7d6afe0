//! What is known of the moment at which a pool refused a request.

use rustc_hash::FxHashSet;
use vramwhy_format::Modes;

use crate::frameworks::{Activity, Category, Phase, Task};
use crate::model::{Breakdown, Classifier, History, Holders, ModuleTree};
use crate::trace::census::{ModuleState, Sort};
use crate::trace::{Failure, Tensor};

/// Fewer modules side by side are not a stack of layers.
const FEWEST_LAYERS: usize = 3;

#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub failure: &'a Failure,
    pub history: &'a History,
    pub breakdown: &'a Breakdown,
    pub classifier: Classifier<'a>,
    /// The live tensors, oldest first, and the category of each.
    pub tensors: &'a [Tensor],
    pub categories: &'a [Category],
}

impl<'a> Stop<'a> {
    pub fn request(&self) -> u64 {
        self.failure.size.unwrap_or(0).min(1 << 60)
    }

    pub fn activity(&self) -> Activity {
        self.classifier.activities[self.failure.origin.python.index()]
    }

    pub fn activity_of(&self, block: &Tensor) -> Activity {
        self.classifier.activities[block.stack.index()]
    }

    pub fn modes(&self) -> Option<Modes> {
        self.classifier.scopes.modes(self.failure.scope)
    }

    pub fn holders(&self) -> Option<&'a Holders> {
        self.classifier.holders
    }

    pub fn tree(&self) -> Option<&'a ModuleTree> {
        Some(&self.holders()?.module_tree)
    }

    pub fn live(&self) -> impl Iterator<Item = (&'a Tensor, Category)> + Clone + use<'a> {
        self.tensors.iter().zip(self.categories.iter().copied())
    }

    /// The places of the modules that were being called, innermost first.
    pub fn running(&self) -> Vec<usize> {
        let running =
            |tree: &ModuleTree| tree.running_in(self.classifier.scopes, self.failure.scope).collect();
        self.tree().map(running).unwrap_or_default()
    }

    /// The layer that was running, its position from 0, and how many there are.
    pub fn layer(&self) -> Option<(usize, usize, usize)> {
        let tree = self.tree()?;
        self.running().into_iter().rev().filter(|&place| tree.is_layer(place)).find_map(|layer| {
            let is_alike = |&other: &usize| tree.get(other).class == tree.get(layer).class;
            let layers: Vec<usize> = tree.children(tree.get(layer).parent?).filter(is_alike).collect();
            let position = layers.iter().position(|&other| other == layer)?;
            (layers.len() >= FEWEST_LAYERS).then_some((layer, position, layers.len()))
        })
    }

    /// The states of the modules that were being called, innermost first.
    pub fn running_states(&self) -> impl Iterator<Item = ModuleState> {
        let calls = self.classifier.scopes.modules(self.failure.scope);
        calls.filter_map(|call| self.holders()?.module_state(call.address))
    }

    pub fn is_in_eval_mode(&self) -> bool {
        self.running_states().last().is_some_and(|model| !model.training)
    }

    pub fn is_past_forward(&self) -> bool {
        self.activity().phase == Phase::Optimizer || self.activity().is_in(Task::Backward)
    }

    /// Reading bytecode can miss a backward() that a library calls, so it takes a second sign to say no.
    pub fn is_training(&self) -> bool {
        if self.is_past_forward() {
            return true;
        }
        let has_grad = |modes: Option<Modes>| modes.is_none_or(|modes| modes.grad);
        let mut in_flight = self.live().filter(|(_, category)| category.is_in_flight());
        let is_saving = in_flight.any(|(block, _)| has_grad(self.classifier.scopes.modes(block.scope)));
        if !(has_grad(self.modes()) || is_saving || self.activity().is_in(Task::Checkpointing)) {
            return false;
        }
        let has_trained = !self.history.backward.is_empty();
        match self.holders().and_then(|holders| Some((holders, holders.is_backward_coming()?))) {
            Some((_, true)) => true,
            Some((holders, false)) => {
                !self.is_in_eval_mode() && (has_trained || holders.all_of(Sort::Optimizer).next().is_some())
            }
            None => has_trained || is_saving,
        }
    }

    /// The weights that get gradients, in the models that `blocks` were made in with gradients on.
    /// A teacher's weights may want gradients too, but it is not run so.
    pub fn trained_weights<'b>(&self, blocks: impl Iterator<Item = &'b Tensor>) -> Vec<&'a Tensor> {
        let Some(holders) = self.holders() else { return Vec::new() };
        let (scopes, tree) = (self.classifier.scopes, &holders.module_tree);
        let with_grad = blocks.map(|block| block.scope).chain([self.failure.scope]);
        let with_grad: FxHashSet<_> =
            with_grad.filter(|&it| scopes.modes(it).is_some_and(|it| it.grad)).collect();
        let called: FxHashSet<u64> =
            with_grad.iter().flat_map(|&it| scopes.modules(it)).map(|it| it.address).collect();
        let roots: FxHashSet<usize> =
            called.iter().filter_map(|&it| Some(tree.root_of(tree.at(it)?))).collect();
        let is_run = |serial| match tree.owner_of(serial) {
            // Compiled code calls no module.
            _ if roots.is_empty() => true,
            Some(owner) => roots.contains(&tree.root_of(owner)),
            None => {
                holders.modules_above(serial).any(|address| called.contains(&address))
                    || holders.is_in(serial, Sort::Optimizer)
            }
        };
        let weights =
            self.live().filter(|&(_, category)| category == Category::Weights).map(|(block, _)| block);
        weights.filter(|block| holders.is_trained(block.serial) && is_run(block.serial)).collect()
    }
}
