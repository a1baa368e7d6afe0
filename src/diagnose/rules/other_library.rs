//! Another library in the same process has taken memory that was needed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::diagnose::{Diagnosis, Family, Kind, Refusal, RuleContext};
use crate::frameworks::{PYTORCH, Task, is_helper_library};
use crate::model::{Group, Use};

pub const KIND: Kind = Kind { name: "other-library", family: Family::OtherLibrary };

#[derive(Debug)]
pub struct OtherLibrary {
    pub library: String,
    /// The library that was refused.
    pub asker: String,
    pub allocations: u64,
    pub at_import: bool,
    /// Whether frameworks call it, and keep its handles and buffers for as long as they run.
    pub is_helper: bool,
}

pub fn find(context: &RuleContext<'_>, refusal: &Refusal<'_>) -> Result<Diagnosis> {
    let asker = if refusal.by_pool { PYTORCH.to_owned() } else { context.names.library(refusal.origin()) };
    let mut by_library = BTreeMap::<String, Vec<&Group>>::new();
    for group in refusal.breakdown.groups.iter().filter(|group| group.what != Use::Tensors) {
        by_library.entry(context.names.library(&group.origin)).or_default().push(group);
    }
    by_library.remove(&asker);
    let bytes = |groups: &[&Group]| groups.iter().map(|group| group.bytes).sum::<u64>();
    let largest = by_library.into_iter().max_by_key(|(_, groups)| bytes(groups));
    let (library, groups) = largest.context("no other library has memory")?;
    let evidence = OtherLibrary {
        is_helper: is_helper_library(&library),
        library,
        asker,
        allocations: groups.iter().map(|group| group.count).sum(),
        at_import: groups.iter().any(|group| context.activity(group.origin.python).is_in(Task::Import)),
    };
    let origins = groups.iter().map(|group| (group.origin.clone(), group.bytes));
    Ok(context.locate(Diagnosis::new(KIND, evidence, bytes(&groups)), origins))
}
