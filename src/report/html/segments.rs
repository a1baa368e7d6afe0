//! The map of PyTorch's cache: each segment, with its blocks and holes in address order.

use std::cmp::Reverse;

use serde::Serialize;

use super::bands::{Bands, Source};
use super::detail::{BLOCKS, Detail, SEGMENTS};
use super::holders::path_of;
use crate::model::{CacheSegment, Holders, State};
use crate::report::Label;
use crate::report::text::moment::role_name;
use crate::trace::Tensor;

#[derive(Serialize)]
pub struct Map {
    /// The most idle first.
    segments: Vec<Segment>,
    /// How many segments are not drawn, their bytes, and the idle part of those.
    left_out: (usize, u64, u64),
    /// Neighbouring blocks and holes of less than this are drawn as one.
    grain: u64,
}

#[derive(Serialize)]
struct Segment {
    bytes: u64,
    idle: u64,
    stream: Option<String>,
    captured: bool,
    expandable: bool,
    pieces: Vec<Piece>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Piece {
    Hole {
        bytes: u64,
    },
    Block {
        bytes: u64,
        band: usize,
        #[serde(flatten)]
        label: Label,
        born: u64,
        role: Option<&'static str>,
        holder: Option<String>,
        shape: Option<String>,
    },
    /// Its band is that of its largest block.
    Run {
        bytes: u64,
        band: usize,
        live: u64,
        blocks: usize,
    },
}

/// The bytes of a block or of a hole.
type Stretch<'a> = (u64, Option<&'a Tensor>);

fn stretches(segment: &CacheSegment) -> Vec<Stretch<'_>> {
    let blocks = segment.tensors.iter().map(|tensor| (tensor.address, (tensor.size, Some(tensor))));
    let mut all: Vec<_> =
        blocks.chain(segment.holes().map(|(address, size)| (address, (size, None)))).collect();
    all.sort_by_key(|&(address, _)| address);
    all.into_iter().map(|(_, stretch)| stretch).collect()
}

fn piece(run: &[Stretch<'_>], bands: &Bands, holders: Option<&Holders>) -> Piece {
    let bytes = run.iter().map(|&(bytes, _)| bytes).sum();
    let blocks = run.iter().filter_map(|&(_, tensor)| tensor);
    let Some(largest) = blocks.clone().max_by_key(|tensor| tensor.size) else { return Piece::Hole { bytes } };
    let source = Source::of_tensor(largest.stack);
    let serial = largest.serial;
    let band = bands.of_source(source);
    if run.len() > 1 {
        let live = blocks.clone().map(|it| it.size).sum();
        return Piece::Run { bytes, band, live, blocks: blocks.count() };
    }
    let view = holders.and_then(|holders| holders.views(serial).first());
    Piece::Block {
        bytes,
        band,
        label: bands.label(source),
        born: largest.born,
        role: holders.and_then(|holders| holders.role(serial)).map(role_name),
        holder: holders.and_then(|holders| path_of(largest, holders)).map(|path| path.to_string()),
        shape: view.and_then(|view| Some(format!("{} {:?}", view.dtype.as_ref()?, view.shape.as_ref()?))),
    }
}

pub fn map(state: &State, bands: &Bands, detail: Detail) -> Map {
    let holders = state.holders.as_deref();
    let mut drawn: Vec<&CacheSegment> = state.breakdown.cache.on_card().collect();
    let by_idleness = |segment: &&CacheSegment| Reverse((segment.idle(), segment.size));
    // Half of the room goes to the most idle, and the rest to the largest.
    drawn.sort_by_cached_key(by_idleness);
    drawn.get_mut(detail.of(SEGMENTS) / 2..).unwrap_or_default().sort_by_key(|it| Reverse(it.size));
    let rest = drawn.split_off(drawn.len().min(detail.of(SEGMENTS)));
    drawn.sort_by_cached_key(by_idleness);
    let contents: Vec<Vec<Stretch<'_>>> = drawn.iter().map(|segment| stretches(segment)).collect();

    // The largest stretches stay whole, and so does a small block between two of them: it keeps them apart.
    let mut sizes: Vec<u64> = contents.iter().flatten().map(|&(bytes, _)| bytes).collect();
    sizes.sort_unstable_by_key(|&bytes| Reverse(bytes));
    let grain = if sizes.len() > detail.of(BLOCKS) { sizes[detail.of(BLOCKS) / 2] + 1 } else { 0 };

    let are_both_small = |one: &Stretch<'_>, next: &Stretch<'_>| one.0 < grain && next.0 < grain;
    let segment = |(segment, stretches): (&&CacheSegment, &Vec<Stretch<'_>>)| Segment {
        bytes: segment.size,
        idle: segment.idle(),
        stream: segment.stream.filter(|&stream| stream != 0).map(|stream| format!("{stream:#x}")),
        captured: segment.captured,
        expandable: segment.expandable_range.is_some(),
        pieces: stretches.chunk_by(are_both_small).map(|run| piece(run, bands, holders)).collect(),
    };
    Map {
        segments: drawn.iter().zip(&contents).map(segment).collect(),
        left_out: (rest.len(), rest.iter().map(|it| it.size).sum(), rest.iter().map(|it| it.idle()).sum()),
        grain,
    }
}
