//! Compares the rows of two moments, by line and by role.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::matching::SiteKey;
use super::value::{
    AFTER, BEFORE, Bytes, Class, Gpu, Line, Matched, ModuleChange, Overhead, Pair, RoleChange,
};
use crate::model::Site;
use crate::report::layers::{Pattern, has_several_models};
use crate::report::{Moment, Owner, Row, RowKind};
use crate::units::base_name;

/// Names a line so that it and its partner in the other run have one name.
pub struct Aliases {
    /// `None` if both sides are of one run.
    pub partners: Option<BTreeMap<SiteKey, SiteKey>>,
}

impl Aliases {
    /// The name includes a side, or a line that was removed could pass for one that took its place.
    pub fn of(&self, side: usize, site: &Site, directory: &str) -> (usize, SiteKey) {
        let key = SiteKey::new(site, directory);
        match &self.partners {
            Some(partners) if side == BEFORE => {
                partners.get(&key).map_or((BEFORE, key), |partner| (AFTER, partner.clone()))
            }
            _ => (AFTER, key),
        }
    }

    fn matched(&self, before: &Site, after: &Site) -> Matched {
        match (&before.source, &after.source) {
            _ if self.partners.is_none() || before.line.or(after.line).is_none() => Matched::Same,
            (None, _) | (_, None) => Matched::Guessed,
            (old, new) if old != new => Matched::Edited,
            _ if before.line == after.line => Matched::Same,
            _ => Matched::Moved,
        }
    }
}

/// Picks a moment's rows on the card, or those apart from it.
type Part = fn(&Moment) -> &Vec<Row>;

/// Each row of either side, with its side.
fn both<'a>(gpus: &[Gpu<'a>; 2], part: Part) -> impl Iterator<Item = (usize, &'a Row)> {
    let moments = gpus.iter().enumerate().filter_map(|(side, it)| Some((side, it.moment?)));
    moments.flat_map(move |(side, moment)| part(moment).iter().map(move |row| (side, row)))
}

fn owned((side, row): (usize, &Row)) -> Option<(usize, &Row, &Owner)> {
    Some((side, row, row.owner.as_ref()?))
}

/// The side whose tensors have no roles, though the other's do. A census is not always taken.
pub fn side_without_roles(gpus: &[Gpu<'_>; 2], aliases: &Aliases) -> Option<usize> {
    // Two moments of one run share its census.
    aliases.partners.as_ref()?;
    let mut has_tensors = [false; 2];
    let mut has_roles = [false; 2];
    for (side, row, owner) in both(gpus, |it| &it.rows).filter_map(owned) {
        has_tensors[side] |= row.kind == RowKind::Tensors;
        has_roles[side] |= owner.role.is_some();
    }
    (0..2).find(|&side| has_tensors[side] && !has_roles[side] && has_roles[1 - side])
}

pub fn compare<'a>(gpus: &[Gpu<'a>; 2], aliases: &Aliases) -> Pair<'a> {
    let mut bytes = Bytes::default();
    let mut roles = BTreeMap::<Class, Bytes>::new();
    let mut overheads = BTreeMap::<RowKind, Bytes>::new();
    let has_roles = side_without_roles(gpus, aliases).is_none();
    for (side, row) in both(gpus, |it| &it.rows) {
        let role = row.owner.as_ref().and_then(|owner| owner.role);
        let class = match (row.kind, role) {
            (RowKind::Tensors, Some(role)) if has_roles => Class::Role(role),
            (RowKind::Tensors, _) => Class::Tensors,
            (RowKind::Driver, _) => Class::Driver,
            (RowKind::IdleCache | RowKind::GraphPools | RowKind::PoolReserve | RowKind::Rounding, _) => {
                overheads.entry(row.kind).or_default().add(side, row.bytes);
                continue;
            }
            // The rest are measurements, which depend on the machine and on when they were taken.
            _ => continue,
        };
        roles.entry(class).or_default().add(side, row.bytes);
        bytes.add(side, row.bytes);
    }
    let mut roles: Vec<_> = roles.into_iter().map(|(role, bytes)| RoleChange { role, bytes }).collect();
    roles.sort_by_key(|role| Reverse(role.bytes.change_bytes.abs()));
    Pair {
        before: gpus[BEFORE].clone(),
        after: gpus[AFTER].clone(),
        bytes,
        lines: lines(gpus, |it| &it.rows, aliases),
        roles,
        modules: modules(gpus),
        overheads: overheads.into_iter().map(|(kind, bytes)| Overhead { kind, bytes }).collect(),
        apart: lines(gpus, |it| &it.apart, aliases),
    }
}

fn modules(gpus: &[Gpu<'_>; 2]) -> Vec<ModuleChange> {
    let sides = [BEFORE, AFTER].map(|side| gpus[side].moment.map_or(&[][..], |moment| &moment.modules));
    // A side with no census has classes in place of names, and no module would match.
    let has_names =
        sides.map(|rows| rows.iter().any(|row| !row.path.is_empty() && !row.path.starts_with('<')));
    if sides.iter().any(|rows| rows.is_empty()) || has_names[BEFORE] != has_names[AFTER] {
        return Vec::new();
    }
    let names_model = sides.iter().any(|rows| has_several_models(rows.iter()));
    let mut totals = BTreeMap::<_, Bytes>::new();
    for (side, rows) in sides.into_iter().enumerate() {
        for row in rows {
            totals
                .entry((Pattern::of(row).0.label("*", names_model), row.role))
                .or_default()
                .add(side, row.bytes);
        }
    }
    let mut changes: Vec<_> =
        totals.into_iter().map(|((path, role), bytes)| ModuleChange { path, role, bytes }).collect();
    changes.sort_by_key(|change| Reverse(change.bytes.change_bytes.abs()));
    changes
}

/// A line is not split by role, since one side may know roles where the other does not.
fn lines<'a>(gpus: &[Gpu<'a>; 2], part: Part, aliases: &Aliases) -> Vec<Line<'a>> {
    let mut lines = BTreeMap::new();
    let mut roles = BTreeMap::<_, u64>::new();
    for (side, row, owner) in both(gpus, part).filter_map(owned) {
        let site = owner.site.as_ref().map(|site| aliases.of(side, site, &gpus[side].process.directory));
        // A C program's library is its own file name, which may differ between two builds.
        let is_program = site.is_some() && is_own_binary(owner, &gpus[side]);
        let library = if is_program { None } else { Some(&owner.library) };
        let key = (site, row.kind, &owner.api, owner.memory, library);
        if let Some(role) = owner.role {
            *roles.entry((key.clone(), side, role)).or_default() += row.bytes;
        }
        let line = lines.entry(key).or_insert_with(|| Line {
            kind: row.kind,
            library: &owner.library,
            api: owner.api.as_deref(),
            memory: owner.memory,
            ..Line::default()
        });
        line.bytes.add(side, row.bytes);
        *[&mut line.before_count, &mut line.after_count][side] += owner.count;
        *[&mut line.before_site, &mut line.after_site][side] = owner.site.as_ref();
        line.matched = line.before_site.zip(line.after_site).map(|(old, new)| aliases.matched(old, new));
    }
    for ((key, _, role), bytes) in roles {
        let is_most = |line: &&mut Line<'_>| 2 * bytes > line.bytes.before_bytes.max(line.bytes.after_bytes);
        if let Some(line) = lines.get_mut(&key).filter(is_most) {
            line.role = Some(role);
        }
    }
    let mut lines: Vec<Line<'a>> = lines.into_values().collect();
    lines.sort_by_key(|line| Reverse((line.bytes.change_bytes.abs(), line.bytes.after_bytes)));
    lines
}

fn is_own_binary(owner: &Owner, gpu: &Gpu<'_>) -> bool {
    gpu.process.command.first().is_some_and(|program| base_name(program) == owner.library)
}
