//! Each rule on synthetic events: on both sides of its thresholds, and on cards of several sizes.

mod card;
mod errors;
mod growth;
mod leftovers;
mod program;
mod sizes;

use super::{Diagnosis, Kind, Severity};
use program::{GIB, Program};

const CARDS: [u64; 4] = [8 * GIB, 24 * GIB, 80 * GIB, 180 * GIB];

/// The kind of the first diagnosis that is not a note.
fn verdict(found: &[Diagnosis]) -> Option<Kind> {
    found.first().filter(|first| first.severity != Severity::Note).map(|first| first.kind)
}

fn severity_of(found: &[Diagnosis], kind: Kind) -> Option<Severity> {
    found.iter().find(|it| it.kind == kind).map(|it| it.severity)
}

/// Runs `body` beside a model that leaves 4 GiB. The answer must be the same on every card.
#[track_caller]
fn on_every_card<T: PartialEq + std::fmt::Debug>(body: impl Fn(&mut Program) -> T) -> T {
    let [first, others @ ..] = CARDS.map(|card| body(&mut Program::with_room(card, 4 * GIB)));
    assert!(others.iter().all(|other| *other == first), "it depends on the card: {first:?}, {others:?}");
    first
}
