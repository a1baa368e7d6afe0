//! Folds the rows of alike layers into one, such as `layers.*.mlp`, and sets an odd layer apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::value::ModuleRow;
use crate::frameworks::Category;

/// A layer is odd if it is further than a quarter from the median.
const ODD_PART: u64 = 4;

#[derive(Serialize)]
pub struct FoldedRow {
    pub label: String,
    pub role: &'static str,
    pub bytes: u64,
    /// How many layers it stands for, if its label has a star.
    pub layers: Option<usize>,
}

/// A path, cut one step inside its layer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern<'a> {
    model: &'a str,
    list: String,
    /// `None` outside any layer.
    part: Option<&'a str>,
}

impl<'a> Pattern<'a> {
    /// With the layer's index.
    pub fn of(row: &'a ModuleRow) -> (Self, u64) {
        let steps: Vec<&str> = row.path.split('.').collect();
        let mut numbers = (0..steps.len()).filter_map(|place| Some((place, steps[place].parse().ok()?)));
        let spell = |steps: &[&str]| steps.join(".");
        match numbers.next() {
            Some((place, index)) => {
                let part = steps.get(place + 1).copied().unwrap_or_default();
                (Self { model: &row.model, list: spell(&steps[..place]), part: Some(part) }, index)
            }
            None => (Self { model: &row.model, list: spell(&steps), part: None }, 0),
        }
    }

    /// `index` is put in the place of the layer's number.
    pub fn label(&self, index: &str, names_model: bool) -> String {
        let model =
            if names_model || (self.list.is_empty() && self.part.is_none()) { self.model } else { "" };
        let steps = [model, &self.list, self.part.map_or("", |_| index), self.part.unwrap_or_default()];
        let label = steps.into_iter().filter(|step| !step.is_empty()).collect::<Vec<_>>().join(".");
        if label.is_empty() { "outside any module".to_owned() } else { label }
    }
}

pub fn has_several_models<'a>(rows: impl Iterator<Item = &'a ModuleRow>) -> bool {
    let mut models = rows.filter(|row| !row.path.is_empty()).map(|row| &row.model);
    let first = models.next();
    models.any(|other| Some(other) != first)
}

/// The largest first.
pub fn fold(rows: &[ModuleRow]) -> Vec<FoldedRow> {
    let names_model = has_several_models(rows.iter());
    let mut groups = BTreeMap::<(Pattern<'_>, Category), BTreeMap<u64, u64>>::new();
    for row in rows {
        let (pattern, index) = Pattern::of(row);
        *groups.entry((pattern, row.role)).or_default().entry(index).or_default() += row.bytes;
    }
    let mut folded = Vec::new();
    for ((pattern, role), layers) in groups {
        let mut sizes: Vec<u64> = layers.values().copied().collect();
        sizes.sort_unstable();
        let median = sizes[sizes.len() / 2];
        let (mut alike, mut odd): (Vec<_>, Vec<_>) =
            layers.into_iter().partition(|&(_, bytes)| bytes.abs_diff(median) <= median / ODD_PART);
        if alike.len() == 1 {
            odd.append(&mut alike);
        }
        let row = |index: &str, bytes, layers| FoldedRow {
            label: pattern.label(index, names_model),
            role: role.name(),
            bytes,
            layers,
        };
        folded.extend(odd.into_iter().map(|(index, bytes)| row(&index.to_string(), bytes, None)));
        if !alike.is_empty() {
            folded.push(row("*", alike.iter().map(|(_, bytes)| bytes).sum(), Some(alike.len())));
        }
    }
    folded.sort_by_key(|row| Reverse(row.bytes));
    folded
}
