//! Runs every rule at a refused request.

use vramwhy_format::{Layer, fact};

use super::error_facts::{ErrorFacts, Outcome};
use super::rules::{self, memory_limit, outlier_request};
use super::{Diagnosis, Refusal, RuleContext, Severity};
use super::{allocator_settings, ranking};
use crate::frameworks::Activity;
use crate::model::{Failed, History, Holders, LoopFinder, Names, Neighbour, Process, State};
use crate::trace::bytes_of;
use crate::units::size;

/// The cause comes first.
pub fn diagnose(
    process: &Process,
    failed: &Failed,
    outcome: Outcome,
    neighbours: &[Neighbour],
) -> Vec<Diagnosis> {
    let device = failed.failure.device.or(process.devices.keys().next().copied()).unwrap_or(0);
    let position = failed.moment.position;
    let history = History::read(process, device, position);
    let Some(state) = process.state_at(device, failed.moment) else { return Vec::new() };
    let mut holders = state.holders.clone();
    let is_last = process.failures.last_out_of_memory().is_some_and(|last| last.moment.position == position);
    // The census at exit stands in for a fatal error's, since the exception still has its frames.
    let was_declined = process.facts.get(fact::NO_CENSUS_AT_ERROR).is_some_and(|reason| !reason.is_empty());
    if !is_last || (was_declined && outcome != Outcome::Fatal) {
        holders = holders.map(Holders::without_running_code);
    }
    let failure = &failed.failure;
    let driver_peak = process.devices.get(&device).map_or(0, |about| about.driver_peak);
    let budget = process.room(device).unwrap_or(driver_peak);
    let State { ledger, breakdown, .. } = &*state;
    let mut tensors: Vec<_> = ledger.tensors_on(device).copied().collect();
    if process.has_uncached_tensors(device) {
        tensors.extend(history.all().iter().filter(|it| it.freed.is_none()).map(|it| it.tensor));
    }
    tensors.sort_by_key(|tensor| tensor.serial);

    let measured_free = breakdown.outside.and(breakdown.remainder);
    let activities = Activity::of_all(&process.stacks);
    let refusal = Refusal {
        failed,
        ledger,
        breakdown,
        request: failure.size.unwrap_or(0).min(1 << 60),
        free: failure.free.or(measured_free).unwrap_or(0),
        by_pool: failure.layer == Layer::Pool,
        activity: activities[failure.origin.python.index()],
        modes: process.stacks.scopes.modes(failure.scope),
        neighbours,
    };
    let refused_at = refusal.by_pool.then_some((refusal.stack(), failure.thread));
    let mut context = RuleContext {
        process,
        names: Names::new(process),
        loops: LoopFinder::new(&history, &process.stacks, &activities, refused_at),
        activities: &activities,
        device,
        budget,
        history: &history,
        holders: holders.as_deref(),
        tensors,
        now: history.last_serial(),
        refusal: Some(refusal),
        explained: Default::default(),
        categories: Default::default(),
    };
    let pid = process.identity.pid;
    log::debug!(
        "pid {pid}: GPU {device} refused {} with {} free, beside {} of tensors",
        size(refusal.request),
        size(refusal.free),
        size(bytes_of(&context.tensors))
    );
    let limit = rules::logged(pid, "memory-limit", memory_limit::find(&mut context, &refusal));
    let mut found = ranking::rank(&context, &refusal, rules::run_all(&context), limit);

    let error = ErrorFacts {
        outcome,
        time: failure.time,
        request: refusal.request,
        shortfall: refusal.shortfall(),
        ends_a_ramp: outlier_request::ends_a_ramp(&context, &refusal),
        is_card_known: process.devices.get(&device).is_some_and(|about| about.total().is_some()),
        is_cause: false,
    };
    let settings = allocator_settings::by_arithmetic(&context, &refusal);
    for diagnosis in &mut found {
        diagnosis.device = Some(device);
        diagnosis.error = Some(ErrorFacts { is_cause: diagnosis.severity == Severity::Cause, ..error });
        diagnosis.settings = settings.clone();
    }
    // A replay ends at an error, so it cannot speak for a run that went on.
    if outcome != Outcome::Resumed {
        allocator_settings::replay(process, failed, &mut found);
    }
    found
}
