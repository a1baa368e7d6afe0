//! Which variables hold each block, and the one path that best names a set of blocks.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Process;
use super::process::Position;
use crate::trace::Tensor;
use crate::trace::census::{self, Line, Node, Root, Sort, TensorObject};

/// A path is followed for as long as one branch keeps this share of its bytes.
const DOMINANT_SHARE: f64 = 0.97;
const LONGEST_PATH: usize = 120;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Weight,
    Gradient,
    OptimizerState,
    SavedForBackward,
}

#[derive(Default)]
struct Held {
    /// The tensors that show the block.
    views: Vec<TensorObject>,
    /// The nodes whose graphs have saved it. `None` if no graph has.
    anchors: Option<Vec<usize>>,
    is_finished_with: bool,
}

/// A reference path to some blocks.
#[derive(Debug, Clone)]
pub struct Holder {
    /// The object that has them all, such as `history`.
    pub owner: String,
    /// With the usual way from there to a block, such as `history[*]['logits']`.
    pub path: String,
    /// The start of the path that running code no longer reads; empty if it reads all of it.
    pub unread: String,
    pub bytes: u64,
    pub sort: Sort,
    pub type_name: String,
    pub length: Option<u64>,
    pub limit: Option<u64>,
    pub is_in_cache: bool,
    pub cycle: Option<String>,
}

#[derive(Default)]
pub struct Holders {
    nodes: Vec<Node>,
    blocks: FxHashMap<u64, Held>,
    cycles: FxHashMap<usize, String>,
    unread: FxHashSet<usize>,
    /// How many times the typical weight is used in the live graphs: the number of forward passes.
    pub passes: u64,
    /// Why the census is incomplete, if it is.
    pub problem: Option<String>,
}

impl Process {
    /// The census that best describes `position`: the first whole one from then on, or else the
    /// last that found anything. A serial is never reused, so an earlier one is stale but not wrong.
    pub fn holders_at(&self, position: Position) -> Option<Holders> {
        let name = self.chunks.first()?;
        let mut best = None;
        for &(number, taken) in &self.censuses {
            let holders = Holders::from_lines(census::read(&self.folder.join(name.of_census(number))));
            if taken >= position && holders.problem.is_none() {
                return Some(holders);
            }
            if best.is_none() || !holders.blocks.is_empty() {
                best = Some(holders);
            }
        }
        best
    }
}

impl Holders {
    fn from_lines(lines: Vec<Line>) -> Self {
        let mut holders =
            Self { problem: Some("its snapshot crashed or ran out of time".into()), ..Self::default() };
        for line in lines {
            let known = holders.nodes.len();
            match line {
                Line::Node(node) => {
                    holders.nodes.push(Node { parent: node.parent.filter(|&parent| parent < known), ..node })
                }
                Line::Tensor(view) if view.node < known => {
                    holders.blocks.entry(view.serial).or_default().views.push(view)
                }
                Line::Tensor(_) => {}
                Line::Saved { serials, anchors } => {
                    for serial in serials {
                        let all = holders.blocks.entry(serial).or_default().anchors.get_or_insert_default();
                        all.extend(anchors.iter().filter(|&&anchor| anchor < known));
                    }
                }
                Line::FinishedWith { serials, nodes } => {
                    holders.unread.extend(nodes);
                    serials
                        .into_iter()
                        .for_each(|serial| holders.blocks.entry(serial).or_default().is_finished_with = true);
                }
                Line::Passes { count } => holders.passes = count,
                Line::Cycle { node, path } => drop(holders.cycles.insert(node, path)),
                Line::End { problem } => holders.problem = problem,
            }
        }
        holders
    }

    /// The node and all above it, the root last.
    fn lineage(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    fn root(&self, node: usize) -> Root {
        self.lineage(node).last().and_then(|root| self.nodes[root].root).unwrap_or(Root::Temporary)
    }

    fn passes_through(&self, node: usize, sort: Sort) -> bool {
        self.lineage(node).any(|each| self.nodes[each].sort == sort)
    }

    /// The nodes that keep the block: tensors that show it, and those whose graphs saved it.
    fn keepers(&self, serial: u64) -> impl Iterator<Item = usize> + Clone {
        let held = self.blocks.get(&serial).into_iter();
        held.flat_map(|held| {
            held.views.iter().map(|view| view.node).chain(held.anchors.iter().flatten().copied())
        })
    }

    fn is_kept_only(&self, serial: u64, by: impl Fn(usize) -> bool) -> bool {
        self.is_known(serial) && self.keepers(serial).all(by)
    }

    pub fn is_known(&self, serial: u64) -> bool {
        self.keepers(serial).next().is_some()
    }

    pub fn views(&self, serial: u64) -> &[TensorObject] {
        self.blocks.get(&serial).map_or(&[], |held| &held.views)
    }

    pub fn role(&self, serial: u64) -> Option<Role> {
        let held = self.blocks.get(&serial)?;
        let named = held.views.iter().filter_map(|view| match view.role.as_deref()? {
            "weight" => Some(Role::Weight),
            "gradient" => Some(Role::Gradient),
            "optimizer" => Some(Role::OptimizerState),
            _ => None,
        });
        // A dataset is not an activation because the current step has saved a slice of it.
        let is_users_input =
            held.views.iter().any(|view| !view.has_graph && self.root(view.node) == Root::User);
        named.min().or((held.anchors.is_some() && !is_users_input).then_some(Role::SavedForBackward))
    }

    pub fn is_garbage(&self, serial: u64) -> bool {
        self.is_kept_only(serial, |node| self.root(node) == Root::Garbage)
    }

    /// Held only by exceptions, or by variables that the running code does not read again.
    pub fn is_finished_with(&self, serial: u64) -> bool {
        self.blocks.get(&serial).is_some_and(|held| held.is_finished_with) && !self.is_inside_forward(serial)
    }

    pub fn is_held_by_exception(&self, serial: u64) -> bool {
        self.is_kept_only(serial, |node| self.passes_through(node, Sort::Exception))
    }

    /// Held only by the variables of a model's `forward`, or by no variable at all.
    pub fn is_inside_forward(&self, serial: u64) -> bool {
        self.is_kept_only(serial, |node| self.root(node) >= Root::Forward)
    }

    pub fn is_in(&self, serial: u64, sort: Sort) -> bool {
        self.views(serial).iter().any(|view| self.passes_through(view.node, sort))
    }

    /// The variable at the start of each path to the block.
    pub fn variables(&self, serial: u64) -> impl Iterator<Item = usize> {
        self.keepers(serial).filter_map(|node| self.lineage(node).last())
    }

    pub fn paths(&self, serial: u64) -> Vec<String> {
        let views = self.views(serial).iter().map(|view| self.text(view.node));
        let anchors = self.blocks.get(&serial).and_then(|held| held.anchors.as_ref()).into_iter().flatten();
        views.chain(anchors.map(|&anchor| format!("the graph of {}", self.text(anchor)))).collect()
    }

    fn labels(&self, nodes: impl Iterator<Item = usize>) -> Vec<&str> {
        let mut labels: Vec<&str> = nodes.map(|node| self.nodes[node].label.as_str()).collect();
        labels.reverse();
        labels
    }

    fn text(&self, node: usize) -> String {
        let text = self.labels(self.lineage(node)).concat();
        let extra = text.chars().count().saturating_sub(LONGEST_PATH);
        let (head, tail) = (text.chars().take(LONGEST_PATH / 3), text.chars().skip(LONGEST_PATH / 3 + extra));
        if extra == 0 { text } else { head.chain(['…']).chain(tail).collect() }
    }

    /// The paths that hold `blocks`, one for each variable, the most telling first.
    pub fn of(&self, blocks: &[Tensor]) -> Vec<Holder> {
        let mut bytes = BTreeMap::<usize, u64>::new();
        for block in blocks {
            let above: FxHashSet<usize> =
                self.keepers(block.serial).flat_map(|node| self.lineage(node)).collect();
            above.into_iter().for_each(|node| *bytes.entry(node).or_default() += block.size);
        }
        let mut largest_child = FxHashMap::<usize, usize>::default();
        for (&node, size) in &bytes {
            if let Some(largest) =
                self.nodes[node].parent.map(|parent| largest_child.entry(parent).or_insert(node))
                && bytes[largest] < *size
            {
                *largest = node;
            }
        }
        let dominant = |node: &usize| {
            largest_child
                .get(node)
                .copied()
                .filter(|child| bytes[child] as f64 >= DOMINANT_SHARE * bytes[node] as f64)
        };

        let mut roots: Vec<usize> =
            bytes.keys().copied().filter(|&node| self.nodes[node].parent.is_none()).collect();
        let most = roots.iter().map(|root| bytes[root]).max().unwrap_or(0);
        // Among those that hold about as much, the user's own variable and the model say the most.
        roots.sort_by_key(|root| {
            let (node, is_close) = (&self.nodes[*root], bytes[root] as f64 >= 0.8 * most as f64);
            // Of a library's variables, the outermost is the nearest to the user's own code.
            let size = if is_close && node.root == Some(Root::Library) { 0 } else { bytes[root] };
            (!is_close, is_close.then_some((node.root, node.sort != Sort::Module)), std::cmp::Reverse(size))
        });
        let describe = |root: usize| {
            let owner = std::iter::successors(Some(root), dominant).last().unwrap_or(root);
            // An object's own dictionary is not a container of the program's.
            let is_named = |&node: &usize| !self.nodes[node].label.is_empty();
            let named = &self.nodes[self.lineage(owner).find(is_named).unwrap_or(owner)];
            Holder {
                owner: self.text(owner),
                path: self.text(owner) + &self.usual_way_from(owner, blocks),

                unread: self
                    .lineage(owner)
                    .filter(|node| self.unread.contains(node))
                    .last()
                    .map(|node| self.text(node))
                    .unwrap_or_default(),
                bytes: bytes[&root],
                sort: named.sort,
                type_name: named.type_name.clone(),
                length: named.length,
                limit: named.limit,
                is_in_cache: self.passes_through(owner, Sort::Cache),
                cycle: self.cycles.get(&root).cloned(),
            }
        };
        roots.into_iter().take(5).filter(|root| bytes[root] >= most / 10).map(describe).collect()
    }

    /// The way from `owner` to at least a third of its bytes, with indices and its own keys left open.
    fn usual_way_from(&self, owner: usize, blocks: &[Tensor]) -> String {
        let (mut ways, mut endings, mut all) = (BTreeMap::<String, u64>::new(), BTreeMap::new(), 0);
        for block in blocks {
            let Some(keeper) =
                self.keepers(block.serial).find(|&node| self.lineage(node).any(|each| each == owner))
            else {
                continue;
            };
            let labels = self.labels(self.lineage(keeper).take_while(|&node| node != owner));
            let last_attribute = labels.iter().rev().find(|label| label.starts_with('.'));
            *endings.entry(last_attribute.map_or(String::new(), |name| format!("…{name}"))).or_default() +=
                block.size;
            let open = |(depth, label): (usize, &str)| match label.strip_prefix('[') {
                Some(key) if depth == 0 || key.starts_with(|c: char| c.is_ascii_digit() || c == '<') => {
                    "[*]".to_owned()
                }
                _ if depth == 0 && label.starts_with('(') => "(*)".to_owned(),
                _ => label.to_owned(),
            };
            let way = labels.into_iter().filter(|label| !label.is_empty()).enumerate().map(open).collect();
            *ways.entry(way).or_default() += block.size;
            all += block.size;
        }
        let most_common = |ways: BTreeMap<String, u64>| {
            ways.into_iter()
                .max_by_key(|(_, bytes)| *bytes)
                .filter(|(way, bytes)| *bytes >= all / 3 && way.len() < LONGEST_PATH)
        };
        // In a tree or a chain every way is different, but they end in the same attribute.
        most_common(ways).or_else(|| most_common(endings)).map(|(way, _)| way).unwrap_or_default()
    }
}
