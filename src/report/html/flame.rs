//! Live memory as a tree of calls: Python's frames, and under them the native ones.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::bands::{Bands, Source};
use crate::model::{Group, Names, Process, Site, Use};
use crate::report::page;
use crate::trace::Origin;
use crate::units::{base_name, counted};

/// Of a deeper stack, this many frames are kept at each end.
const ENDS: usize = 48;

#[derive(Serialize, Clone, PartialEq, Eq, Hash)]
struct Frame {
    function: String,
    place: String,
    code: String,
    is_own: bool,
    is_native: bool,
}

#[derive(Serialize, Clone)]
pub struct Node {
    parent: Option<usize>,
    #[serde(flatten)]
    frame: Frame,
    bytes: u64,
    blocks: u64,
    /// If all under it is of one band.
    band: Option<usize>,
}

#[derive(Serialize)]
pub struct View<'a> {
    nodes: &'a [Node],
    left_out: usize,
}

/// Outermost first.
fn frames(origin: &Origin, process: &Process) -> Vec<Frame> {
    let names = Names::new(process);
    let own = names.own_lines(origin);
    let python = names.frames(origin.python);
    // Python's frames stand for the interpreter's, and for all outside them.
    let is_shown = |site: &Site| python.is_empty() || !site.is_interpreter();
    let native = names.frames(origin.native).into_iter().take_while(is_shown);
    let frame = |site: Site| {
        let is_same =
            |it: &&Site| (&it.file, it.line, &it.function) == (&site.file, site.line, &site.function);
        let own = own.iter().find(is_same);
        Frame {
            place: match site.line {
                Some(_) => page::place(&site, &process.identity.directory),
                None => base_name(&site.file).to_owned(),
            },
            code: own.and_then(|own| own.source.clone()).unwrap_or_default(),
            is_own: own.is_some(),
            is_native: site.binary.is_some(),
            function: site.function,
        }
    };
    let mut frames: Vec<Frame> = native.chain(python.iter().cloned()).map(frame).collect();
    frames.reverse();
    if let hidden @ 2.. = frames.len().saturating_sub(2 * ENDS) {
        frames.splice(ENDS..ENDS + hidden, [remark(format!("… {}", counted(hidden as u64, "frame")), false)]);
    }
    frames
}

fn remark(function: String, is_own: bool) -> Frame {
    Frame { function, place: String::new(), code: String::new(), is_own, is_native: false }
}

/// The largest first, which puts each after its parent.
pub fn tree(groups: &[Group], bands: &Bands, process: &Process) -> Vec<Node> {
    let names = Names::new(process);
    let mut nodes = Vec::<Node>::new();
    let mut children = HashMap::new();
    for Group { what, origin, bytes, count, .. } in groups {
        let mut frames = frames(origin, process);
        let source = match what {
            Use::Driver(_) => {
                frames.push(Frame { is_native: true, ..remark(names.api(origin), frames.is_empty()) });
                Source::of_driver(origin)
            }
            _ => Source::of_tensor(origin.python),
        };
        if frames.is_empty() {
            frames.push(remark("(no stack)".to_owned(), true));
        }
        let band = Some(bands.of_source(source));
        let mut parent = None;
        for frame in frames {
            let index = *children.entry((parent, frame)).or_insert_with_key(|(_, frame)| {
                nodes.push(Node { parent, frame: frame.clone(), bytes: 0, blocks: 0, band });
                nodes.len() - 1
            });
            let node = &mut nodes[index];
            node.bytes += bytes;
            node.blocks += count;
            node.band.take_if(|known| Some(*known) != band);
            parent = Some(index);
        }
    }
    let mut sorted: Vec<(usize, Node)> = nodes.into_iter().enumerate().collect();
    sorted.sort_by_key(|(_, node)| Reverse(node.bytes));
    let mut places = vec![0; sorted.len()];
    sorted.iter().enumerate().for_each(|(place, &(index, _))| places[index] = place);
    let renumber = |(_, node): (usize, Node)| Node { parent: node.parent.map(|it| places[it]), ..node };
    sorted.into_iter().map(renumber).collect()
}

pub fn view(tree: &[Node], most: usize) -> View<'_> {
    let (nodes, rest) = tree.split_at(most.min(tree.len()));
    View { nodes, left_out: rest.len() }
}
