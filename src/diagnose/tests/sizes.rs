//! Steps and requests that are too large.

use super::program::{GIB, MIB, MODEL, Program};
use super::{CARDS, on_every_card, verdict};
use crate::diagnose::rules::{outlier_request, working_set};

/// Steps that each take one of `sizes`, and then one that asks for 4,200 MiB.
fn is_outlier_after(sizes: &[u64]) -> bool {
    on_every_card(|program| {
        for &size in sizes {
            program.line(9).temporary(MIB);
            program.line(10).forward(MODEL).temporary(size * MIB);
        }
        program.line(9).temporary(MIB);
        program.line(10).forward(MODEL).fail(4200 * MIB)[0].is::<outlier_request::OutlierStep>()
    })
}

#[test]
fn an_outlier_is_twice_the_typical_step() {
    assert_eq!((is_outlier_after(&[2090; 6]), is_outlier_after(&[2110; 6])), (true, false));
}

#[test]
fn an_outlier_is_well_above_the_largest_step() {
    let with = |largest| is_outlier_after(&[1000, 1000, largest, 1000, 1000, 1000]);
    assert_eq!((with(3220), with(3240)), (true, false));
}

#[test]
fn an_outlier_needs_three_steps_before_it() {
    assert_eq!((is_outlier_after(&[1000; 2]), is_outlier_after(&[1000; 3])), (false, true));
}

#[test]
fn a_first_request_is_enormous_at_eight_times_any_tensor() {
    let after = |largest| {
        on_every_card(|program| {
            program.line(9).temporary(largest * MIB);
            verdict(&program.line(10).fail(4800 * MIB))
        })
    };
    assert_eq!((after(600), after(601)), (Some(outlier_request::KIND), Some(working_set::KIND)));
}

#[test]
fn a_request_under_two_gib_is_not_enormous_because_the_model_leaves_little() {
    for (request, kind) in [(2 * GIB - MIB, working_set::KIND), (2 * GIB, outlier_request::KIND)] {
        for card in CARDS {
            let mut program = Program::with_room(card, GIB);
            program.line(9).temporary(MIB);
            assert_eq!(verdict(&program.line(10).fail(request)), Some(kind), "{card}");
        }
    }
}

#[test]
fn a_smaller_batch_is_ruled_out_only_by_arithmetic() {
    let is_ruled_out = |file: &str, function: &str| {
        on_every_card(|program| {
            program.line(9).tensor(GIB);
            let found = program.line(10).call(file, function, 1).fail(5 * GIB);
            found[0].evidence::<working_set::WorkingSet>().is_some_and(|it| it.state_overfills)
        })
    };
    assert!(is_ruled_out("/env/site-packages/torch/nn/modules/module.py", "_apply"));
    assert!(!is_ruled_out("/env/site-packages/torch/nn/modules/linear.py", "forward"));
    assert!(!is_ruled_out("/work/model.py", "_apply"));
}
