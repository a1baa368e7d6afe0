//! Leftovers.

use super::holders::{holds, noun, own_fix, selection};
use super::library_advice::for_container;
use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::stale_object::{Reason, StaleObject};
use crate::frameworks::Container;
use crate::model::Holder;
use crate::trace::Edge;
use crate::trace::census::Sort;
use crate::units::{duration, seconds, size};

const NOTABLE_AGE_US: u64 = 60_000_000;

pub fn words(diagnosis: &Diagnosis, evidence: &StaleObject) -> Wording {
    let leftover = |reason| leftover(diagnosis, evidence, reason);
    let mut words = match evidence.reason {
        Reason::HeldByException => exception(diagnosis),
        Reason::AutocastCache => autocast_cache(diagnosis),
        Reason::NeverReadAgain => {
            leftover("As far as its bytecode shows, the running code never reads it again.")
        }
        Reason::CellOutputs => leftover("These are the values of earlier cells."),
        Reason::OrphanedWeights => leftover("These are weights that no model has any more."),
        Reason::Superseded => {
            leftover("The line that made it has since run again, so it is probably a leftover.")
        }
        Reason::EarlierModel => {
            leftover("It has not run since its line began to make another, so it is probably a leftover.")
        }
        Reason::CopyOfWeights => {
            leftover("It was loaded from a file and has the weights' shapes, so it is probably a checkpoint.")
        }
    };
    if evidence.age_us >= NOTABLE_AGE_US {
        words.say(format!("It is {} old.", duration(seconds(evidence.age_us))));
    }
    if let Some(error) = diagnosis.error {
        let is_enough = diagnosis.bytes >= error.shortfall;
        let outcome = if is_enough { "would have made room" } else { "alone would not have been enough" };
        words.say(format!("Freeing it {outcome} for the request."));
    }
    words
}

fn exception(diagnosis: &Diagnosis) -> Wording {
    let holder = diagnosis.holders.first();
    let mut words = Wording::titled("an old exception keeps a failed attempt's tensors alive");
    let path = holder.map(|holder| format!(": {}", holder.path)).unwrap_or_default();
    words.say(format!("{} is held only through an exception's traceback{path}.", size(diagnosis.bytes)));
    let is_last_error = |holder: &Holder| holder.container == Some(Container::LastError);
    words.with_fix(match holder.and_then(|holder| holder.path.root()) {
        _ if diagnosis.holders.iter().any(is_last_error) => for_container(Container::LastError),
        Some(Edge::Handled(_)) => {
            "Retry after the except block has ended, not inside it. Until then the exception keeps those \
             variables."
        }
        _ => "Keep str(error) instead of the exception, or call traceback.clear_frames(error.__traceback__).",
    })
}

fn autocast_cache(diagnosis: &Diagnosis) -> Wording {
    let mut words = Wording::titled("autocast's cache keeps models that are gone");
    words.say(format!(
        "{} is weights that no Python object holds, and their copies in 16 bits. Autocast keeps each \
         weight that it casts until its outermost block ends.",
        size(diagnosis.bytes)
    ));
    words
        .with_fix("Leave the autocast block between models, or call torch.clear_autocast_cache() after each.")
}

fn leftover(diagnosis: &Diagnosis, evidence: &StaleObject, reason: &str) -> Wording {
    let holder = diagnosis.holders.first();
    let mut words = Wording::titled("an old object is still on the GPU");
    words.say(format!("{} {}. {reason}", selection(holder), holds(holder, diagnosis.bytes)));
    let others: Vec<String> = diagnosis.holders.iter().skip(1).take(2).map(|it| noun(&it.owner)).collect();
    if !others.is_empty() {
        words.say(format!("Some or all of it is also held by {}.", others.join(" and ")));
    }
    let unread = holder.and_then(|holder| holder.unread.as_ref());
    let is_variable =
        |holder: &Holder| holder.owner.0.len() == 1 && !matches!(holder.sort, Sort::Sequence | Sort::Mapping);
    words.with_fix(match (holder, own_fix(holder), unread) {
        _ if evidence.is_checkpoint => {
            "Load it with map_location=\"cpu\", or delete it once you have restored from it.".to_owned()
        }
        (Some(Holder { container: Some(Container::Cache), .. }), ..) => {
            "Clear the cache before loading the next, or give it a smaller maxsize.".to_owned()
        }
        (_, Some(fix), _) => fix.to_owned(),
        (_, _, Some(unread)) if evidence.reason == Reason::NeverReadAgain && unread.root().is_some() => {
            format!("Once you are done with it, write `del {}`.", unread.expression())
        }
        (Some(holder), ..) if holder.owner.root().is_some() && is_variable(holder) => {
            let variable = holder.owner.expression();
            format!("Write `del {variable}`, or move it to the host, before making the next one.")
        }
        (Some(holder), ..) if holder.owner.root().is_some() => {
            "Remove it from there, or move it to the host, before making the next one.".to_owned()
        }
        _ => "Delete the old one before making the next.".to_owned(),
    })
}
