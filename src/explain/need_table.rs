//! What a step holds now, beside what it holds at its highest.

use super::finding::NeedRow;
use crate::diagnose::remedies::Sizing;
use crate::diagnose::rules::working_set::WorkingSet;
use crate::frameworks::Category;
use crate::units::size;

const MOST_ROWS: usize = 5;
/// A category under a fiftieth of the whole goes into the last row.
const SMALL_PART: f64 = 50.0;

pub fn rows(evidence: &WorkingSet, sizing: &Sizing) -> Vec<NeedRow> {
    let Some(estimate) = sizing.estimate else { return Vec::new() };
    let now =
        |wanted| evidence.categories.iter().find(|(it, _)| *it == wanted).map_or(0, |&(_, bytes)| bytes);
    let weigh = |&(category, bytes): &(Category, f64)| (bytes as u64).max(now(category));
    let mut parts: Vec<_> =
        sizing.peak.iter().filter(|it| weigh(it) as f64 >= sizing.peak.total() / SMALL_PART).collect();
    parts.sort_by_key(|part| std::cmp::Reverse(weigh(part)));
    parts.truncate(MOST_ROWS);
    parts.sort_by_key(|&(category, _)| category);
    let row = |(category, bytes): (Category, f64)| {
        let remark = match category {
            Category::Weights => evidence.weights_dtype.clone(),
            Category::Activations => sizing.of_one_layer.map(|bytes| format!("{} a layer", size(bytes))),
            Category::Logits => sizing.logits_layout.clone(),
            _ => None,
        };
        NeedRow { what: category.name(), now_bytes: now(category), whole_step_bytes: bytes as u64, remark }
    };
    let mut rows: Vec<NeedRow> = parts.into_iter().map(row).collect();
    rows.push(NeedRow {
        what: "context, holes and the rest",
        now_bytes: sizing.taken.saturating_sub(rows.iter().map(|row| row.now_bytes).sum()),
        whole_step_bytes: estimate.saturating_sub(rows.iter().map(|row| row.whole_step_bytes).sum()),
        remark: None,
    });
    rows
}
