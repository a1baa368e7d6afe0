//! The trees of modules that a census found.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::frameworks::Transform;
use crate::trace::work::ModuleObject;
use crate::trace::{ScopeId, Scopes};

/// No real model is deeper, and paths are built by walking up.
const DEEPEST: usize = 64;

/// Modules go by their places. Each is followed by all that is inside it.
#[derive(Default, Clone)]
pub struct ModuleTree {
    modules: Vec<ModuleObject>,
    /// The place after the last module inside each.
    ends: Vec<usize>,
    by_address: FxHashMap<u64, usize>,
    /// The module that each weight, gradient and piece of optimizer state belongs to, by serial.
    owners: FxHashMap<u64, usize>,
    shared: FxHashSet<u64>,
    bases: FxHashMap<String, Vec<String>>,
    /// The rows of each embedding.
    vocabularies: FxHashSet<u64>,
}

impl ModuleTree {
    pub(super) fn add(&mut self, mut module: ModuleObject) {
        let place = self.modules.len();
        let can_be_parent =
            |&parent: &usize| self.ends.get(parent) == Some(&place) && self.lineage(parent).count() < DEEPEST;
        module.parent = module.parent.filter(can_be_parent);
        self.by_address.entry(module.address).or_insert(place);
        for serial in std::mem::take(&mut module.serials) {
            if *self.owners.entry(serial).or_insert(place) != place {
                self.shared.insert(serial);
            }
        }
        self.bases.entry(module.class.clone()).or_default().append(&mut module.bases);
        if let Transform::Embedding { rows, .. } = Transform::of(&module) {
            self.vocabularies.insert(rows);
        }
        self.modules.push(module);
        self.ends.push(place);
        for above in self.lineage(place).collect::<Vec<_>>() {
            self.ends[above] = place + 1;
        }
    }

    pub fn count(&self) -> usize {
        self.modules.len()
    }

    pub fn get(&self, place: usize) -> &ModuleObject {
        &self.modules[place]
    }

    /// The module and all above it, the root last.
    pub fn lineage(&self, place: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(place), |&place| self.modules[place].parent)
    }

    pub fn root_of(&self, place: usize) -> usize {
        self.lineage(place).last().unwrap_or(place)
    }

    /// The module and all inside it.
    pub fn subtree(&self, place: usize) -> Range<usize> {
        place..self.ends[place]
    }

    pub fn children(&self, place: usize) -> impl Iterator<Item = usize> {
        let inside = move |child: usize| (child < self.ends[place]).then_some(child);
        std::iter::successors(inside(place + 1), move |&child| inside(self.ends[child]))
    }

    /// As in the root's `named_modules()`.
    pub fn path(&self, place: usize) -> String {
        let below_root = self.lineage(place).filter(|&it| self.modules[it].parent.is_some());
        let mut names: Vec<&str> = below_root.map(|it| self.modules[it].name.as_str()).collect();
        names.reverse();
        names.join(".")
    }

    pub fn owner_of(&self, serial: u64) -> Option<usize> {
        self.owners.get(&serial).copied()
    }

    /// Whether several modules have it, as a head may have its embedding's weight.
    pub fn is_shared(&self, serial: u64) -> bool {
        self.shared.contains(&serial)
    }

    pub fn at(&self, address: u64) -> Option<usize> {
        self.by_address.get(&address).copied()
    }

    /// Those of a scope's modules that are part of a known model, innermost first. An address may have been reused since.
    pub fn running_in(&self, scopes: &Scopes, scope: ScopeId) -> impl Iterator<Item = usize> {
        let calls = scopes.modules(scope);
        let known = calls.filter_map(|call| {
            self.at(call.address).filter(|&place| *self.modules[place].class == *call.class)
        });
        // Transformers wraps some functions in modules that are part of no model.
        known.filter(|&place| self.modules[place].parent.is_some() || self.has_weights(place))
    }

    fn has_weights(&self, place: usize) -> bool {
        self.subtree(place).any(|inside| self.modules[inside].numbers.count("elements").is_some())
    }

    pub fn derives_from(&self, place: usize, class: &str) -> bool {
        self.bases[&self.modules[place].class].iter().any(|base| base == class)
    }

    pub fn has_class(&self, class: &str) -> bool {
        self.bases.values().flatten().any(|base| base == class)
    }

    /// Whether it is a block of several modules, in a list.
    pub fn is_layer(&self, place: usize) -> bool {
        self.modules[place].name.parse::<u32>().is_ok() && self.subtree(place).len() > 1
    }

    /// The outermost layer that it is part of.
    pub fn layer_of(&self, place: usize) -> Option<usize> {
        self.lineage(place).filter(|&it| self.is_layer(it)).last()
    }

    /// The size of the vocabulary, if it is the matrix that makes a model's logits.
    pub fn vocabulary_of_head(&self, place: usize) -> Option<u64> {
        let Transform::Matrix { input, output } = Transform::of(&self.modules[place]) else { return None };
        let is_head = output > input && self.vocabularies.contains(&output) && self.layer_of(place).is_none();
        is_head.then_some(output)
    }
}
