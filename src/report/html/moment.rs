//! The pictures of one moment.

use std::sync::Arc;

use serde::Serialize;

use super::bands::Bands;
use super::card::{self, Part};
use super::detail::{Detail, FRAMES, HOLDERS};
use super::flame::{self, Tree};
use super::holders::{self, Table};
use super::segments::{self, Map};
use crate::model::{self, Process, State};
use crate::report::{When, value};

pub struct Moment<'a> {
    when: When,
    described: &'a value::Moment,
    state: Arc<State>,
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
        process: &Process,
        device: &'a value::Device,
        (when, moment): (When, model::Moment),
        bands: &Bands,
    ) -> Option<Self> {
        let described = device.moments.get(&when)?;
        let state = process.state_at(device.index, moment)?;
        Some(Self {
            when,
            described,
            tree: Tree::of(&state.breakdown.groups, bands, process),
            table: Table::of(&state, described, bands, &process.identity.directory),
            state,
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
            map: segments::map(&self.state, &timeline.bands, detail),
            flame: self.tree.view(detail.of(FRAMES)),
            holders: self.table.view(detail.of(HOLDERS)),
        }
    }
}
