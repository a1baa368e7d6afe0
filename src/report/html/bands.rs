//! The classes that memory is divided into. A line keeps its number and colour in every picture.

use std::cmp::Reverse;
use std::collections::HashMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::frameworks::{Activity, Purpose};
use crate::model::{Names, Process, Site};
use crate::report::{Device, Label, owned};
use crate::trace::{Origin, StackId};

/// The lines with a band of their own. One more band has all the others.
pub const LINES: usize = 8;
/// A line that never holds this share of what the largest does could not be seen.
const VISIBLE: u64 = 500;
/// A line comes and goes if it has allocated this many times what it ever held.
const TRANSIENT: u64 = 4;

/// The stacks behind a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Source {
    pub python: StackId,
    pub native: StackId,
    pub is_tensor: bool,
}

impl Source {
    pub fn of_tensor(stack: StackId) -> Self {
        Self { python: stack, native: StackId::default(), is_tensor: true }
    }

    pub fn of_driver(origin: &Origin) -> Self {
        Self { python: origin.python, native: origin.native, is_tensor: false }
    }

    /// For a block that no census has given a role.
    pub fn purpose(self, activity: Activity) -> Purpose {
        if self.is_tensor { Purpose::of_stack(activity) } else { Purpose::OutsidePools }
    }
}

/// What one source did over the whole run.
#[derive(Default, Clone, Copy)]
pub struct SourceTotals {
    pub peak: u64,
    /// The bytes of all its blocks, freed or not.
    pub turnover: u64,
    /// How many events came before its first block.
    pub first_clock: u64,
}

pub type Sources = FxHashMap<Source, SourceTotals>;

#[derive(Serialize)]
pub struct Band {
    #[serde(flatten)]
    label: Label,
    /// From 1: the culprits, and then the others by size.
    number: usize,
    /// Its place among the lines that the diagnosis blames.
    culprit: Option<usize>,
}

#[derive(Default)]
pub struct Bands {
    /// From the bottom up: what stays, the culprits, and what comes and goes.
    pub lines: Vec<Band>,
    sites: Vec<Option<Site>>,
    /// Every line, in words and as a band.
    all: Vec<(Label, usize)>,
    by_source: FxHashMap<Source, usize>,
}

/// The most that each line holds at any moment that the report shows.
fn most_held(device: &Device) -> HashMap<Option<&Site>, u64> {
    let mut held = HashMap::<_, u64>::new();
    for moment in device.moments.values() {
        let mut here = HashMap::<_, u64>::new();
        for (row, owner) in owned(&moment.rows) {
            let bytes = here.entry(owner.site.as_ref()).or_default();
            *bytes += row.bytes;
            held.entry(owner.site.as_ref()).and_modify(|most| *most = (*most).max(*bytes)).or_insert(*bytes);
        }
    }
    held
}

impl Bands {
    pub fn choose(sources: &Sources, device: &Device, culprits: &[Site], process: &Process) -> Self {
        let names = Names::new(process);
        let held = most_held(device);
        let mut bands = Self::default();
        let mut lines = HashMap::<Option<Site>, (usize, SourceTotals)>::new();
        for (&source, totals) in sources {
            let origin = Origin { python: source.python, native: source.native, ..Origin::default() };
            let count = lines.len();
            let (line, all) =
                lines.entry(names.site(&origin)).or_insert((count, SourceTotals { turnover: 0, ..*totals }));
            all.peak = all.peak.max(totals.peak);
            all.turnover = all.turnover.saturating_add(totals.turnover);
            all.first_clock = all.first_clock.min(totals.first_clock);
            bands.by_source.insert(source, *line);
        }
        bands.all.resize(lines.len(), Default::default());
        let mut ranked = Vec::new();
        for (site, (line, totals)) in lines {
            bands.all[line] = (Label::of(site.as_ref(), &process.identity.directory), LINES);
            let culprit = culprits.iter().position(|culprit| Some(culprit) == site.as_ref());
            let bytes = totals.peak.max(held.get(&site.as_ref()).copied().unwrap_or(0));
            ranked.push((culprit, bytes, totals, site, line));
        }
        ranked.sort_by_key(|&(culprit, bytes, totals, ..)| {
            (culprit.unwrap_or(LINES), Reverse(bytes), totals.first_clock)
        });
        let least = ranked.iter().map(|it| it.1).max().unwrap_or(0) / VISIBLE;
        ranked.retain(|&(culprit, bytes, ..)| culprit.is_some() || bytes >= least);
        let mut chosen: Vec<_> = (1..=LINES).zip(ranked).collect();
        chosen.sort_by_key(|&(_, (culprit, bytes, totals, ..))| {
            let is_transient = culprit.is_none() && totals.turnover / TRANSIENT > bytes;
            (is_transient, culprit.map(Reverse), totals.first_clock)
        });
        for (number, (culprit, _, _, site, line)) in chosen {
            bands.all[line].1 = bands.lines.len();
            bands.lines.push(Band { label: bands.all[line].0.clone(), number, culprit });
            bands.sites.push(site);
        }
        bands
    }

    /// A number that is equal for sources of one line.
    pub fn line(&self, source: Source) -> Option<usize> {
        self.by_source.get(&source).copied()
    }

    pub fn label(&self, source: Source) -> Label {
        self.line(source).map_or_else(|| Label::of(None, ""), |line| self.all[line].0.clone())
    }

    pub fn of_source(&self, source: Source) -> usize {
        self.line(source).map_or(LINES, |line| self.all[line].1)
    }

    pub fn of_site(&self, site: &Option<Site>) -> usize {
        self.sites.iter().position(|each| each == site).unwrap_or(LINES)
    }
}
