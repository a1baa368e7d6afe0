//! The whole card at one moment, from the report's own rows.

use serde::Serialize;

use super::bands::{Bands, LINES};
use crate::report::{Moment, RowKind, text};

#[derive(Serialize)]
#[serde(untagged)]
pub enum Part {
    Line { band: usize, bytes: u64 },
    Overhead { kind: RowKind, words: String, bytes: u64 },
}

/// They add up to the card.
pub fn parts(moment: &Moment, bands: &Bands) -> Vec<Part> {
    let mut lines = [0; LINES + 1];
    let mut overheads = Vec::new();
    for row in &moment.rows {
        match &row.owner {
            Some(owner) => lines[bands.of_site(&owner.site)] += row.bytes,
            None => overheads.push(Part::Overhead {
                kind: row.kind,
                words: text::moment::unowned(row, moment),
                bytes: row.bytes,
            }),
        }
    }
    let lines = lines.into_iter().enumerate().filter(|&(_, bytes)| bytes > 0);
    lines.map(|(band, bytes)| Part::Line { band, bytes }).chain(overheads).collect()
}
