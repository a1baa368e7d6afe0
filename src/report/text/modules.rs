//! A moment's tensors by module, and the largest of them.

use super::moment::Length;
use super::page::{self, Page};
use crate::report::layers::{self, FoldedRow};
use crate::report::{LargeTensor, Moment};
use crate::units::{counted, size};

const ROWS_IN_SUMMARY: usize = 6;
const TENSORS_IN_SUMMARY: usize = 3;
/// The summary names a tensor only if it is a fiftieth of what is in use.
const NOTABLE_PART: u64 = 50;
const WIDEST_LABEL: usize = 42;

fn write_rows(page: &mut Page, rows: &[FoldedRow], length: Length) {
    let fits = length == Length::Full || rows.len() <= ROWS_IN_SUMMARY + 1;
    let (shown, rest) = rows.split_at(if fits { rows.len() } else { ROWS_IN_SUMMARY });
    let width = page::widest(shown.iter().map(|row| &row.label)).min(WIDEST_LABEL);
    page.line(2, "By module:");
    for FoldedRow { label, role, bytes, layers } in shown {
        let each =
            layers.map(|count| format!("{count} × {}", size(bytes / count as u64))).unwrap_or_default();
        let text = format!("{:>9}  {}  {role}", size(*bytes), page::pad(label, width));
        page.line_with_figure(2, &text, &each);
    }
    if !rest.is_empty() {
        let bytes = rest.iter().map(|row| row.bytes).sum();
        page.line(2, &format!("{:>9}  in {}", size(bytes), counted(rest.len() as u64, "smaller row")));
    }
}

pub fn describe(tensor: &LargeTensor) -> String {
    let what = match (&tensor.name, &tensor.module) {
        (Some(name), _) => name.clone(),
        (None, Some(module)) => format!("{} in {module}", tensor.role.name()),
        (None, None) => tensor.role.name().to_owned(),
    };
    match tensor.shape.as_ref().zip(tensor.dtype.as_ref()) {
        Some((shape, dtype)) => format!("{shape:?} {dtype}  {what}"),
        None => what,
    }
}

pub fn write(page: &mut Page, moment: &Moment, length: Length) {
    if moment.modules.is_empty() {
        return;
    }
    write_rows(page, &layers::fold(&moment.modules), length);
    let is_notable =
        |it: &&LargeTensor| length == Length::Full || it.bytes >= moment.in_use_bytes / NOTABLE_PART;
    let most = if length == Length::Full { usize::MAX } else { TENSORS_IN_SUMMARY };
    for (place, tensor) in moment.largest_tensors.iter().filter(is_notable).take(most).enumerate() {
        if place == 0 {
            page.line(2, "The largest tensors:");
        }
        page.line(2, &format!("{:>9}  {}", size(tensor.bytes), describe(tensor)));
    }
}
