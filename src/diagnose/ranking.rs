//! Picks the cause of an error among the faults that were found, by whether the step would have fitted
//! without it. A fault's share of the card does not count: people fill the card, so a small one ends a run.

use std::cmp::Reverse;

use super::context::{Refusal, RuleContext, bytes_of};
use super::need::Need;
use super::rules::{self, SMALLEST_FAULT, outlier_request, working_set};
use super::{Diagnosis, Evidence, Kind, Severity};
use crate::units::size;

/// Growth that has taken this part of the room is the cause even if one request was more than it too.
const OVERWHELMING_GROWTH: f64 = 0.3;
/// The rest of a step is an estimate, which does not excuse a fault of this part of the card.
const OVERWHELMING_FAULT: u64 = 3;
/// The handles and buffers of cuBLAS or NCCL come with the work, until they take this part of the room.
const HELPERS_PART: u64 = 4;

/// Waste that is less than this part of a leak that is the cause would only distract from it.
const DWARFED: u64 = 10;

/// The cause first, and then the others with their severities set.
pub fn rank(
    context: &RuleContext<'_>,
    refusal: &Refusal<'_>,
    need: &Need,
    mut faults: Vec<Diagnosis>,
    limit: Option<Diagnosis>,
) -> Vec<Diagnosis> {
    let (pid, room) = (context.process.identity.pid, context.room());
    let outlier =
        faults.iter().find(|it| matches!(it.evidence, Evidence::OutlierStep(_))).and_then(|it| it.since);
    faults.retain(|fault| {
        let dropped = match &fault.evidence {
            Evidence::WrongGpu(_) => None,
            _ if fault.bytes < SMALLEST_FAULT => Some("it is too small to matter"),
            Evidence::StaleObject(_) if refusal.request > context.budget && limit.is_none() => {
                Some("the request is more than the whole card")
            }
            Evidence::OtherLibrary(it) if it.is_helper && fault.bytes < room / HELPERS_PART => {
                Some("it comes with the work")
            }
            _ if fault.kind().is_growth()
                && outlier.zip(fault.since).is_some_and(|(step, since)| since >= step) =>
            {
                Some("it piled up inside one unusual step")
            }
            _ => None,
        };
        dropped.inspect(|why| log::debug!("pid {pid}: {:?} is dropped: {why}", fault.kind())).is_none()
    });

    let is_overwhelming =
        |it: &Diagnosis| it.is_growing() && it.bytes as f64 >= OVERWHELMING_GROWTH * room as f64;
    let covers = |fault: &Diagnosis| match &fault.evidence {
        Evidence::Fragmentation(it) if !it.is_decisive => false,
        // A step that is like the others would have fitted as they did.
        Evidence::OutlierStep(_) => fault.bytes >= refusal.shortfall(),
        _ => {
            fault.bytes >= need.bytes
                || is_overwhelming(fault)
                || fault.bytes >= refusal.shortfall().max(context.budget / OVERWHELMING_FAULT)
        }
    };
    faults.sort_by_key(|fault| (!covers(fault), Reverse(fault.bytes)));
    for fault in &faults {
        log::debug!(
            "pid {pid}: {:?} has {} of the {} needed: covers = {}",
            fault.kind(),
            size(fault.bytes),
            size(need.bytes),
            covers(fault)
        );
    }
    let covering = faults.iter().take_while(|it| covers(it)).count();
    let waste: u64 = faults.iter().filter(|it| it.kind().is_waste()).map(|it| it.bytes).sum();
    let own = bytes_of(&context.tensors) + refusal.request;

    let cause = match limit {
        // Under a limit, only growth is a deeper cause: it would pass any limit.
        Some(limit) if faults.first().is_some_and(is_overwhelming) => {
            faults.insert(1, limit);
            faults.remove(0)
        }
        Some(limit) => limit,
        None if covering > 0 => faults.remove(deepest(&faults[..covering], need)),
        None if waste >= need.bytes => {
            faults.remove(faults.iter().position(|it| it.kind().is_waste()).unwrap_or(0))
        }
        None => match rules::run(pid, "outlier-request", outlier_request::find_request(context, refusal)) {
            Some(enormous) => enormous,
            // Work that is smaller than what stands in its way does not explain the card.
            None if faults.first().is_some_and(|largest| largest.bytes > own) => faults.remove(0),
            None => working_set::find(context, refusal, need, waste),
        },
    };
    log::debug!("pid {pid}: the cause is {:?}", cause.kind());

    // Growth by copying leaves holes, and the tensors that pin a fragmented cache were wanted.
    faults.retain(|fault| !(cause.kind().is_growth() && fault.kind() == Kind::Fragmentation));
    for fault in &mut faults {
        let is_neighbour = matches!(fault.kind(), Kind::OtherProcess | Kind::OtherLibrary | Kind::WrongGpu);
        let matters = if is_neighbour {
            covers(fault)
        } else if let Evidence::NativeLeak(leak) = &fault.evidence
            && !leak.has_cycles
        {
            // They may all be needed, and something else explains the error.
            false
        } else {
            let is_dwarfed = cause.kind().is_waste() && fault.bytes < cause.bytes / DWARFED;
            fault.kind().is_waste() && fault.bytes >= refusal.shortfall() && !is_dwarfed
        };
        let is_alarm = matters && cause.kind() != Kind::Fragmentation;
        fault.severity = if is_alarm { Severity::Warning } else { Severity::Note };
    }
    faults.insert(0, cause);
    faults
}

/// Of faults that would each have been enough, largest first, the place of the one to fix.
fn deepest(covering: &[Diagnosis], need: &Need) -> usize {
    let largest = &covering[0];
    let is_deeper = |other: &Diagnosis| match (&largest.evidence, &other.evidence) {
        // Results that each strand about their own size again would fit if they were packed.
        (Evidence::Appended(_), Evidence::Fragmentation(holes)) => {
            holes.pins_are_blamed && other.bytes >= largest.bytes / 2
        }
        // What nobody wanted pins the holes, and packing it closer would only put the failure off.
        (Evidence::Fragmentation(holes), Evidence::RetainedGraph(_) | Evidence::ReferenceCycle(_)) => {
            holes.pins_are_blamed
        }
        // The copies made the holes.
        (Evidence::Fragmentation(_), Evidence::Enlarged(_)) => true,
        // Freeing something old only puts off growth that has outgrown the step.
        (Evidence::StaleObject(_), _) => {
            other.is_growing() && other.bytes >= need.step && other.since > largest.since
        }
        _ => false,
    };
    covering.iter().position(is_deeper).unwrap_or(0)
}
