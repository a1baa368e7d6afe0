//! The table of one moment.

use super::page::{self, Page};
use crate::frameworks::Role;
use crate::report::value::{Moment, Owner, Row, RowKind};
use crate::units::{counted, number, size};

const ROWS_IN_SUMMARY: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// The largest rows of each moment.
    Summary,
    /// Every row.
    Full,
}

pub fn what(row: &Row, owner: &Owner) -> String {
    match (&owner.api, row.kind) {
        (Some(api), _) => format!("{} × {api}", number(owner.count)),
        (None, RowKind::UnbackedTensors) => counted(owner.count, "unmapped tensor"),
        (None, _) => match owner.role {
            Some(Role::Weight) => "weights".to_owned(),
            Some(Role::Gradient) => "gradients".to_owned(),
            Some(Role::OptimizerState) => "optimizer".to_owned(),
            Some(Role::SavedForBackward) => "activations".to_owned(),
            None if owner.backward => format!("{} in backward", number(owner.count)),
            None => counted(owner.count, "tensor"),
        },
    }
}

pub fn unowned(row: &Row, moment: &Moment) -> String {
    match row.kind {
        RowKind::IdleCache => {
            let cache = moment.cache.as_ref();
            // A block freed on one stream may still be waiting for work on another.
            let bound = if cache.is_some_and(|cache| cache.streams > 1) { "at most " } else { "" };
            format!(
                "idle in PyTorch's cache; the largest hole is {bound}{}",
                size(cache.map_or(0, |it| it.largest_hole_bytes))
            )
        }
        RowKind::GraphPools => "kept by PyTorch for CUDA graphs".to_owned(),
        RowKind::PoolReserve => "kept by the driver for pools and graphs".to_owned(),
        RowKind::Rounding => "rounding to 2 MiB pages".to_owned(),
        RowKind::Context => "this process's CUDA context and loaded code".to_owned(),
        RowKind::OtherProcesses => "other processes".to_owned(),
        RowKind::Unattributed if moment.rows.iter().any(|row| row.kind == RowKind::Context) => {
            "unattributed".to_owned()
        }
        RowKind::Unattributed => "unattributed: CUDA contexts, loaded code, other processes".to_owned(),
        RowKind::Unmeasured => "not measured: free, or held by contexts and other processes".to_owned(),
        _ => "free".to_owned(),
    }
}

fn owned_rows(
    page: &mut Page,
    rows: &[Row],
    directory: &str,
    length: Length,
    label: impl Fn(&Row, &Owner) -> String,
) {
    let owned: Vec<(&Row, &Owner)> = rows.iter().filter_map(|row| Some((row, row.owner.as_ref()?))).collect();
    let fits = length == Length::Full || owned.len() <= ROWS_IN_SUMMARY + 1;
    let (shown, rest) = owned.split_at(if fits { owned.len() } else { ROWS_IN_SUMMARY });
    let cells = shown.iter().map(|(row, owner)| {
        let place =
            owner.site.as_ref().map_or_else(|| "(no stack)".to_owned(), |site| page::place(site, directory));
        (label(row, owner), place)
    });
    let cells: Vec<(String, String)> = cells.collect();
    let label_width = page::widest(cells.iter().map(|(label, _)| label));
    let place_width = page::widest(cells.iter().map(|(_, place)| place));
    for ((row, owner), (label, place)) in shown.iter().zip(&cells) {
        let label = page::pad(label, label_width);
        let place = page::pad(place, place_width);
        let text = format!("{:>9}  {label}  {place}", size(row.bytes));
        page.line_with_extra(2, &text, &owner.site.as_ref().map(page::gloss).unwrap_or_default());
    }
    if !rest.is_empty() {
        let bytes = rest.iter().map(|(row, _)| row.bytes).sum();
        page.line(2, &format!("{:>9}  in {}", size(bytes), counted(rest.len() as u64, "smaller row")));
    }
}

pub fn write(page: &mut Page, moment: &Moment, directory: &str, length: Length) {
    owned_rows(page, &moment.rows, directory, length, what);
    for row in moment.rows.iter().filter(|row| row.owner.is_none()) {
        page.line(2, &format!("{:>9}  {}", size(row.bytes), unowned(row, moment)));
    }
    if moment.libraries.len() > 1 || moment.rows.iter().any(|row| row.kind == RowKind::Driver) {
        let totals: Vec<String> =
            moment.libraries.iter().map(|it| format!("{} {}", it.library, size(it.bytes))).collect();
        page.paragraph(2, &format!("By library: {}.", totals.join(", ")));
    }
    if !moment.apart.is_empty() {
        page.line(2, "Not part of the card's sum:");
        owned_rows(page, &moment.apart, directory, length, |row, owner| match owner.memory {
            Some("borrowed") if row.bytes == 0 => format!("{} borrowed, size unknown", number(owner.count)),
            Some(memory) => format!("{} {memory}", number(owner.count)),
            None => what(row, owner),
        });
    }
}
