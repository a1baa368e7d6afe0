//! Runs every rule at a refused request.

use vramwhy_format::{Layer, fact};

use super::context::{Refusal, RuleContext, bytes_of};
use super::need::Need;
use super::rules::{self, *};
use super::{AllocatorSettings, Diagnosis, ErrorFacts, Outcome, Severity, ranking};
use crate::frameworks::Activity;
use crate::model::{Breakdown, Failed, History, Holders, Ledger, LoopFinder, Names, Neighbour, Process};
use crate::trace::Lookup;
use crate::units::size;

/// What has been read of the moment of an error.
pub struct Observed<'a> {
    pub failed: &'a Failed,
    pub outcome: Outcome,
    pub device: u32,
    pub ledger: &'a Ledger,
    pub history: &'a History,
    pub holders: Option<&'a Holders>,
    pub neighbours: &'a [Neighbour],
}

/// The cause comes first.
pub fn diagnose(
    process: &mut Process,
    failed: &Failed,
    outcome: Outcome,
    neighbours: &[Neighbour],
    lookup: &mut Lookup,
) -> Vec<Diagnosis> {
    let device = failed.failure.device.or(process.devices.keys().next().copied()).unwrap_or(0);
    let position = failed.moment.position;
    let Some(ledger) = process.ledger_at(position) else { return Vec::new() };
    let history = process.history(device, position);
    let mut holders = process.holders_at(position);
    let is_last = process.failures.last_out_of_memory().is_some_and(|last| last.moment.position == position);
    // The census at exit stands in for a fatal error's, since the exception still has its frames.
    let was_declined = process.facts.get(fact::NO_CENSUS_AT_ERROR).is_some_and(|reason| !reason.is_empty());
    if let Some(holders) =
        holders.as_mut().filter(|_| !is_last || (was_declined && outcome != Outcome::Fatal))
    {
        holders.forget_running_code();
    }
    let observed = Observed {
        failed,
        outcome,
        device,
        ledger: &ledger,
        history: &history,
        holders: holders.as_ref(),
        neighbours,
    };
    let mut found = from_observed(process, &observed, lookup);
    // A replay ends at an error, so it cannot speak for a run that went on.
    if outcome != Outcome::Resumed {
        super::allocator_settings::replay(process, failed, &mut found);
    }
    found
}

pub fn from_observed(process: &Process, observed: &Observed<'_>, lookup: &mut Lookup) -> Vec<Diagnosis> {
    let &Observed { failed, outcome, device, ledger, history, holders, neighbours } = observed;
    let failure = &failed.failure;
    let about = process.devices.get(&device).cloned().unwrap_or_default();
    let breakdown = Breakdown::of(ledger, device, &about, &failed.moment, None);
    let mut tensors: Vec<_> =
        ledger.tensors.values().filter(|tensor| tensor.device == device).copied().collect();
    if process.has_uncached_tensors(device) {
        tensors.extend(history.all().iter().filter(|life| life.freed.is_none()).map(|life| life.tensor));
    }
    tensors.sort_by_key(|tensor| tensor.serial);

    let measured_free = breakdown.outside.and(breakdown.remainder);
    let refusal = Refusal {
        failed,
        breakdown: &breakdown,
        request: failure.size.unwrap_or(0).min(1 << 60),
        free: failure.free.or(measured_free).unwrap_or(0),
        by_torch: failure.layer == Layer::Pool,
        neighbours,
    };
    let activities = Activity::of_all(&process.stacks);
    let refused_at = refusal.by_torch.then_some((refusal.stack(), failure.thread));
    let mut context = RuleContext {
        process,
        names: Names::new(process, lookup),
        loops: LoopFinder::new(history, &process.stacks, &activities, refused_at),
        activities: &activities,
        device,
        budget: about.total().unwrap_or(about.driver_peak),
        history,
        holders,
        tensors,
        now: history.last_serial(),
        refusal: Some(refusal),
        explained: Default::default(),
    };
    let pid = process.identity.pid;
    log::debug!(
        "pid {pid}: GPU {device} refused {} with {} free, beside {} of tensors",
        size(refusal.request),
        size(refusal.free),
        size(bytes_of(&context.tensors))
    );
    let limit = rules::run(pid, "memory-limit", memory_limit::find(&mut context, &refusal));
    let (faults, need) = run_rules(&context, &refusal, ledger);
    let mut found = ranking::rank(&context, &refusal, &need, faults, limit);

    let error = ErrorFacts {
        outcome,
        time: failure.time,
        request: refusal.request,
        shortfall: refusal.shortfall(),
        ends_a_ramp: outlier_request::ends_a_ramp(&context, &refusal),
        is_cause: false,
    };
    for diagnosis in &mut found {
        diagnosis.device = Some(device);
        diagnosis.error = Some(ErrorFacts { is_cause: diagnosis.severity == Severity::Cause, ..error });
        diagnosis.settings = refusal.by_torch.then(|| AllocatorSettings::of(&context, &refusal));
    }
    found
}

fn run_rules(context: &RuleContext<'_>, refusal: &Refusal<'_>, ledger: &Ledger) -> (Vec<Diagnosis>, Need) {
    let pid = context.process.identity.pid;
    let run = |(name, ruling)| rules::run(pid, name, ruling);
    // Each of these takes only the tensors that those before it have left.
    let of_tensors = [
        ("reference-cycle", reference_cycle::find(context)),
        ("stale-object (exception)", stale_object::find_in_exception(context, refusal)),
        ("stale-object (autocast)", stale_object::find_in_autocast_cache(context, refusal)),
        ("working-set (concurrency)", concurrency::find(context, refusal)),
        ("retained-graph", retained_graph::find(context)),
        ("growing-container", growing_container::find(context)),
        ("stale-object", stale_object::find(context, refusal)),
    ];
    let mut faults: Vec<Diagnosis> = of_tensors.into_iter().filter_map(run).collect();
    let need = Need::of(context, refusal);
    log::debug!("pid {pid}: {need:?}");
    let of_the_card = [
        ("outlier-request (step)", outlier_request::find_step(context, refusal)),
        ("wrong-gpu (thread)", wrong_gpu::find_thread(context, refusal, ledger)),
        ("native-leak", native_leak::find(context)),
        ("other-library", other_library::find(context, refusal)),
        ("stranded-cache", stranded_cache::find(context, refusal)),
        ("fragmentation", fragmentation::find(context, refusal, &need)),
    ];
    faults.extend(of_the_card.into_iter().filter_map(run));

    // Strays are other processes too, and the more exact finding where they are most of those.
    let others = run(("other-process", other_process::find(context, refusal)));
    let strays = run(("wrong-gpu", wrong_gpu::find(context, refusal)));
    let least = others.as_ref().map_or(0, |others| others.bytes / 2);
    faults.extend(strays.filter(|strays| strays.bytes >= least).or(others));
    (faults, need)
}
