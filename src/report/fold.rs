//! Folds alike things together. The ranks of a job often all say the same.

use crate::explain::Finding;

/// The items that have equal keys, in the order in which each key first occurs. No group is empty.
pub fn group_by<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups = Vec::<(K, Vec<T>)>::new();
    for item in items {
        let key = key(&item);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// Whether findings that differ in severity may be alike.
#[derive(Clone, Copy, PartialEq)]
pub enum Severities {
    Together,
    Apart,
}

/// The first finding of each kind and line, and how many others are like it.
pub fn alike_findings<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    severities: Severities,
) -> Vec<(&'a Finding, u64)> {
    let groups = group_by(findings, |&finding| {
        let severity = if severities == Severities::Apart { Some(finding.severity) } else { None };
        (finding.kind, finding.sites.first(), severity)
    });
    groups.iter().map(|group| (group[0], group.len() as u64 - 1)).collect()
}
