//! One step, or one request, that is far larger than those before it.

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene, bytes_of};
use crate::trace::{Frame, Tensor};
use crate::units::{counted, size};

const STEPS_OF_HISTORY: usize = 3;
/// Against the typical step, and against the largest, which a gradual ramp does not pass.
const TIMES_THE_MEDIAN: f64 = 2.0;
const TIMES_THE_LARGEST: f64 = 1.3;
const TIMES_ITS_LINE: u64 = 4;
const TIMES_ANY_TENSOR: u64 = 8;

pub fn find_step(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let live = bytes_of(&scene.tensors);
    let loops = scene.rhythm().loops(refusal.origin().python);
    loops.iter().rev().filter(|each| refusal.by_torch && each.turns() > STEPS_OF_HISTORY).find_map(|each| {
        let mut steps = each.steps(scene.history);
        // If the failed request began a turn, that turn has no tensor yet.
        let current = (steps.len() == each.turns()).then(|| steps.pop()).flatten();
        let rise = (live + refusal.request).saturating_sub(current.map_or(live, |step| step.floor));
        // The first step also makes the gradients and the optimizer's state.
        let mut earlier: Vec<u64> = steps.iter().skip(1).map(|step| step.rise).collect();
        earlier.sort_unstable();
        let (median, largest) = (*earlier.get(earlier.len() / 2)?, *earlier.last()?);
        if (rise as f64) < (TIMES_THE_MEDIAN * median as f64).max(TIMES_THE_LARGEST * largest as f64) {
            return None;
        }
        let began = current.map_or(u64::MAX, |step| step.first_serial);
        let blocks: Vec<Tensor> = scene.tensors.iter().filter(|block| block.serial >= began).copied().collect();
        let word = scene.step_word(steps[0].first_serial);
        let mut finding = Finding::new(Kind::OutlierRequest, rise - median, format!("one {word} was far larger than the others"));
        finding.since = Some(began);
        scene.locate(&mut finding, blocks.iter().map(|block| (block.origin(), block.size)).chain([(refusal.origin().clone(), refusal.request)]));
        finding.say(format!(
            "This {word} needed at least {}. The {} before it typically took {}, and at most {}.",
            size(rise), counted(steps.len() as u64, word), size(median), size(largest)
        ));
        finding.say(shapes(scene, &blocks));
        finding.fix = "Find the input that made it so large, and bound it: truncate or resize long samples, or batch by total size instead of by count.".into();
        Some(finding)
    })
}

/// For when nothing else explains the failure.
pub fn find_request(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let request = refusal.request;
    let lives = scene.history.all();
    let place = |stack| {
        scene.process.stacks.frames(stack).next().filter(|frame| matches!(frame, Frame::Python { .. }))
    };
    let failing = (place(refusal.origin().python), scene.names.site(refusal.origin()));
    let mut verdicts = rustc_hash::FxHashMap::default();
    let mut is_same_line = |block: &Tensor| {
        *verdicts.entry(block.stack).or_insert_with(|| {
            place(block.stack) == failing.0 && scene.names.site(&block.origin()) == failing.1
        })
    };
    // Only what has been freed is history. What is live may be the inputs of this very operation.
    let earlier: Vec<u64> = lives
        .iter()
        .filter(|life| life.freed.is_some() && is_same_line(&life.tensor))
        .map(|life| life.tensor.size)
        .collect();
    let of_line = earlier.iter().copied().max().filter(|_| earlier.len() >= 2 * STEPS_OF_HISTORY);
    let of_any = lives
        .iter()
        .map(|life| life.tensor.size)
        .chain(scene.history.driver.iter().map(|it| it.allocation.size).filter(|_| !refusal.by_torch))
        .max();

    let comparison = match (of_line, of_any) {
        (Some(most), _) if request >= TIMES_ITS_LINE * most && scene.share(request) >= 0.1 => {
            format!("This line has run before, and never asked for more than {}.", size(most))
        }
        (_, Some(most)) if request >= TIMES_ANY_TENSOR * most && scene.share(request) >= 0.25 => {
            format!("The largest allocation before it was {}.", size(most))
        }
        _ if request > scene.budget && scene.budget > 0 && of_any.is_none_or(|most| request > 2 * most) => {
            String::new()
        }
        _ => return None,
    };
    let mut finding = Finding::new(Kind::OutlierRequest, request, "one request was enormous");
    scene.locate(&mut finding, [(refusal.origin().clone(), request)]);
    let against_card = if request > scene.budget {
        format!(", and the whole card has {}", size(scene.budget))
    } else {
        String::new()
    };
    finding.say(format!("It asked for {} at once{against_card}. {comparison}", size(request)).trim_end());
    finding.say(square_of_a_dimension(scene, request).unwrap_or_default());
    finding.fix = match refusal.by_torch {
        true if of_line.is_some() => "Find why this input is so much larger than the earlier ones. Split it into batches, or bound its size.",
        true => "Check the shapes on this line: [N, 1] against [N] broadcasts to [N, N]. If the size is meant, work in chunks.",
        false => "Check how this size is computed, and for overflow. If it is meant, work in chunks.",
    }
    .into();
    Some(finding)
}

fn shapes(scene: &Scene<'_>, blocks: &[Tensor]) -> String {
    let described = |block: &Tensor| {
        let view = scene.holders?.views(block.serial).first()?;
        Some(format!(
            "Its first tensor with a name has shape {:?}.",
            view.shape.as_ref().filter(|shape| shape.len() > 1)?
        ))
    };
    blocks.iter().find_map(described).unwrap_or_default()
}

/// Whether the request is exactly N × N elements, for an N that a live tensor has.
fn square_of_a_dimension(scene: &Scene<'_>, request: u64) -> Option<String> {
    let mut views = scene
        .tensors
        .iter()
        .flat_map(|block| scene.holders.map_or(&[][..], |holders| holders.views(block.serial)));
    views.find_map(|view| {
        let shape = view.shape.as_ref()?;
        let element = view
            .visible?
            .checked_div(shape.iter().try_fold(1u64, |count, &side| count.checked_mul(side))?)?;
        let side =
            shape.iter().find(|&&side| side.saturating_mul(side).saturating_mul(element) == request)?;
        Some(format!("That is exactly a [{side}, {side}] tensor of {}.", view.dtype.as_ref()?))
    })
}
