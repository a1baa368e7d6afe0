//! The pictures of one moment.

use serde::Serialize;

use super::bands::Bands;
use super::card::{self, Part};
use super::detail::Detail;
use super::flame::{self, Tree};
use super::holders::{self, Table};
use super::segments::{self, Map};
use crate::model::{self, Breakdown, Cache, Holders, Names, Process};
use crate::report::value::{self, When};
use crate::trace::Lookup;

pub struct Moment<'a> {
    when: When,
    described: &'a value::Moment,
    cache: Cache,
    holders: Option<Holders>,
    tree: Tree,
    table: Table,
}

#[derive(Serialize)]
pub struct View<'a> {
    when: When,
    seconds: f64,
    clock: Option<u64>,
    in_use: u64,
    cache: Option<&'a value::Cache>,
    parts: Vec<Part>,
    map: Map,
    flame: flame::View<'a>,
    holders: holders::View<'a>,
}

impl<'a> Moment<'a> {
    pub fn gather(
        process: &mut Process,
        device: &'a value::Device,
        (when, moment): (When, model::Moment),
        bands: &Bands,
        lookup: &mut Lookup,
    ) -> Option<Self> {
        let (described, ledger) = (device.moments.get(&when)?, process.ledger_at(moment.position)?);
        let (holders, directory) = (process.holders_at(moment.position), &process.identity.directory);
        let of_model = &process.devices[&device.index];
        let breakdown = Breakdown::of(&ledger, device.index, of_model, &moment, holders.as_ref());
        Some(Self {
            when,
            described,
            tree: Tree::of(&breakdown.groups, bands, &Names::new(process, lookup), directory),
            table: Table::of(&breakdown, described, bands, holders.as_ref(), directory),
            cache: breakdown.cache,
            holders,
        })
    }

    pub fn view(&self, timeline: &super::timeline::Timeline, detail: Detail) -> View<'_> {
        View {
            when: self.when,
            seconds: self.described.time_seconds,
            clock: timeline.clocks.get(&self.when).copied(),
            in_use: self.described.in_use_bytes,
            cache: self.described.cache.as_ref(),
            parts: card::parts(self.described, &timeline.bands),
            map: segments::map(&self.cache, &timeline.bands, self.holders.as_ref(), detail),
            flame: self.tree.view(detail.frames()),
            holders: self.table.view(detail.holders()),
        }
    }
}
