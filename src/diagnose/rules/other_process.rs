//! Other processes hold memory that was needed.

use anyhow::{Context, Result, ensure};
use vramwhy_format::Kind as Memory;

use crate::diagnose::context::{Refusal, RuleContext};
use crate::diagnose::diagnosis::{Diagnosis, Family, Kind, SMALLEST_FAULT};
use crate::model::{Neighbour, Relation, Use};

pub const KIND: Kind = Kind { name: "other-process", family: Family::OtherProcess };

/// More than a context with every kernel loaded has been reported to take.
const LARGEST_CONTEXT: u64 = 3 << 29;
const NAMED: usize = 2;

#[derive(Debug)]
pub struct OtherProcess {
    /// How many of the diagnosis's neighbours are worth naming. 0 if they do not account for the memory.
    pub notable: usize,
    /// All that is held outside this process's allocations, if no neighbour's share of it is known.
    pub unattributed: Option<u64>,
    /// How many traced neighbours have nothing but a context, if those contexts are most of the memory.
    pub bare_contexts: u64,
    pub budget: u64,
    /// Whether what was refused is this process's CUDA context.
    pub is_for_context: bool,
    /// A GPU on which the process was already at work, if it had nothing on this one.
    pub works_on: Option<u32>,
}

pub fn find(context: &RuleContext<'_>, refusal: &Refusal<'_>) -> Result<Diagnosis> {
    let breakdown = refusal.breakdown;
    let neighbours: Vec<Neighbour> =
        refusal.neighbours.iter().filter(|it| it.relation != Relation::Itself).cloned().collect();
    let reported: u64 = neighbours.iter().filter_map(|neighbour| neighbour.bytes).sum();
    let is_for_context = refusal.failed.failure.kind == Memory::Context;
    let live = context.history.driver.iter().filter(|lifetime| lifetime.freed.is_none());
    let contexts = live.filter(|lifetime| lifetime.allocation.kind == Memory::Context).count() as u64;
    // With no context, free memory cannot be measured. But then all that fills the card is someone else's.
    let has_nothing = is_for_context && contexts == 0;
    let unmeasured = has_nothing.then_some(if reported > 0 { reported } else { context.budget });
    let outside = breakdown.outside.or(unmeasured).context("free memory was never measured")?;
    // Managed memory that is resident also shows as memory that we cannot attribute.
    let managed = breakdown.apart.iter().filter(|group| group.what == Use::Driver(Memory::Managed));
    let own_context = if breakdown.context > 0 { breakdown.context } else { contexts * LARGEST_CONTEXT };
    let may_be_ours = managed.map(|group| group.bytes).sum::<u64>() + own_context;
    let known = reported.min(outside);
    let bytes = known.max(outside.saturating_sub(may_be_ours));
    ensure!(bytes > 0, "no other process is known to hold memory");

    let is_seen = known >= bytes / 2 || neighbours.iter().any(|neighbour| neighbour.bytes.is_none());
    let large = neighbours.iter().take_while(|it| it.bytes.is_none_or(|held| held >= known / 10));
    let notable = if is_seen { large.take(NAMED).count() } else { 0 };
    let is_bare =
        |it: &&Neighbour| it.cached_bytes.is_some() && it.bytes.is_some_and(|held| held < SMALLEST_FAULT);
    let mut bare: Vec<&Neighbour> = neighbours.iter().filter(is_bare).collect();
    let foreign = outside.saturating_sub(breakdown.context);
    if is_seen || foreign > known + (bare.len() as u64 + contexts) * LARGEST_CONTEXT {
        bare.clear();
    }
    let bare_contexts = bare.len() as u64;
    let sites: Vec<_> = neighbours[..notable].iter().chain(bare).flat_map(|it| it.sites.clone()).collect();
    let devices = &context.process.devices;
    let elsewhere = devices.iter().find(|(ordinal, it)| **ordinal != context.device && it.driver_peak > 0);
    let evidence = OtherProcess {
        notable,
        unattributed: if is_seen && known > 0 { None } else { breakdown.outside },
        bare_contexts,
        budget: context.budget,
        is_for_context,
        works_on: if has_nothing { elsewhere.map(|(&ordinal, _)| ordinal) } else { None },
    };
    let touched_by_mistake = evidence.works_on.is_some();
    let mut diagnosis = Diagnosis { neighbours, ..Diagnosis::new(KIND, evidence, bytes) };
    if touched_by_mistake {
        diagnosis.add_sites(context.names.site(refusal.origin()));
    } else {
        diagnosis.add_sites(sites);
    }
    Ok(context.locate(diagnosis, []))
}
