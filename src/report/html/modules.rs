//! The data of the page's table of modules.

use serde::Serialize;

use crate::report::Moment;
use crate::report::layers::{self, FoldedRow};
use crate::report::text::modules::describe;

#[derive(Serialize)]
pub struct View {
    rows: Vec<FoldedRow>,
    /// How many rows, and their bytes.
    left_out: (usize, u64),
    largest: Vec<(u64, String)>,
}

pub fn view(moment: &Moment, most: usize) -> View {
    let mut rows = layers::fold(&moment.modules);
    let rest = rows.split_off(most.min(rows.len()));
    let largest = moment.largest_tensors.iter().take(rows.len()).map(|it| (it.bytes, describe(it))).collect();
    View { rows, left_out: (rest.len(), rest.iter().map(|row| row.bytes).sum()), largest }
}
