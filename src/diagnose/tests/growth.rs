//! Containers and graphs that pile up.

use serde_json::json;

use super::program::{GIB, MIB, MODEL, Program};
use super::{on_every_card, severity_of, verdict};
use crate::diagnose::rules::{growing_container, retained_graph, working_set};
use crate::diagnose::{Diagnosis, Severity};

/// A loop that keeps `each` from every turn, in a container of this sort.
fn collect(program: &mut Program, sort: &str, iterations: u64, each: u64) {
    let iteration = |_| {
        program.line(10).forward(MODEL).temporary(8 * MIB);
        program.line(11).tensor(each)
    };
    let serials: Vec<u64> = (0..iterations).map(iteration).collect();
    program.keeps(sort, &serials);
}

fn kinds_at_failure(sort: &str, iterations: u64) -> bool {
    on_every_card(|program| {
        collect(program, sort, iterations, 4000 * MIB / iterations);
        verdict(&program.line(11).fail(4000 * MIB / iterations)) == Some(growing_container::KIND)
    })
}

#[test]
fn a_list_has_grown_from_three_turns_and_a_dictionary_from_five() {
    assert_eq!([2, 3].map(|iterations| kinds_at_failure("sequence", iterations)), [false, true]);
    assert_eq!([4, 5].map(|iterations| kinds_at_failure("mapping", iterations)), [false, true]);
}

fn after_a_whole_run(iterations: u64, each: u64) -> Option<Severity> {
    on_every_card(|program| {
        collect(program, "sequence", iterations, each);
        program.line(12).temporary(16 * MIB);
        severity_of(&program.finish(), growing_container::KIND)
    })
}

#[test]
fn a_run_that_went_well_must_show_eight_turns_of_growth() {
    assert_eq!(
        [7, 8].map(|iterations| after_a_whole_run(iterations, 100 * MIB)),
        [None, Some(Severity::Warning)]
    );
}

#[test]
fn results_that_are_joined_in_the_end_are_no_leak() {
    let then_making = |bytes| {
        on_every_card(|program| {
            collect(program, "sequence", 20, 80 * MIB);
            program.line(12).temporary(bytes);
            verdict(&program.finish())
        })
    };
    assert_eq!((then_making(1600 * MIB), then_making(1500 * MIB)), (None, Some(growing_container::KIND)));
}

#[test]
fn growth_is_a_warning_if_ten_times_as_much_would_fill_the_card() {
    let severities = [3, 4, 36, 38].map(|each| after_a_whole_run(10, each * MIB));
    assert_eq!(severities, [None, Some(Severity::Note), Some(Severity::Note), Some(Severity::Warning)]);
}

#[test]
fn a_models_layers_are_not_turns_of_a_loop() {
    let with_modules = |distinct: u64| {
        on_every_card(|program| {
            let module = |index: u64| MODEL + 1 + index % distinct;
            let layer = |index: u64| {
                program.line(10).forward(module(index)).temporary(8 * MIB);
                program.line(11).tensor(250 * MIB)
            };
            let serials: Vec<u64> = (0..16).map(layer).collect();
            program.keeps("sequence", &serials);
            program.line(10).forward(module(16)).temporary(8 * MIB);
            verdict(&program.line(11).fail(250 * MIB))
        })
    };
    assert_eq!((with_modules(17), with_modules(1)), (Some(working_set::KIND), Some(growing_container::KIND)));
}

#[test]
fn a_tensor_is_growing_from_its_fourth_size() {
    let of_sizes = |sizes: u64| {
        on_every_card(|program| {
            let step = 2000 * MIB / sizes;
            let mut last = None;
            for iteration in 1..=sizes {
                program.line(10).temporary(MIB);
                if let Some(old) = last.replace(program.line(11).tensor(iteration * step)) {
                    program.free(old);
                }
            }
            program.keeps("other", last.as_slice());
            verdict(&program.fail((sizes + 1) * step)) == Some(growing_container::KIND)
        })
    };
    assert_eq!((of_sizes(3), of_sizes(4)), (false, true));
}

/// `passes` forward passes whose graphs `loss` keeps, `chained` of them each feeding the next.
fn keep_graphs(program: &mut Program, passes: u64, chained: u64, is_awaited: bool) -> Vec<Diagnosis> {
    program.grad = true;
    let each = 4 * GIB / passes - MIB;
    let pass = |_| {
        program.line(9).temporary(MIB);
        program.line(10).forward(MODEL).tensor(each)
    };
    let serials: Vec<u64> = (0..passes).map(pass).collect();
    let loss = program.variable("loss", "other", json!({}));
    program.observe(json!({"saved": {"serials": serials, "anchors": [loss]}}));
    program.observe(json!({"passes": {"count": passes, "chained": chained}}));
    program.observe(
        json!({"awaited": {"result": false, "nodes": if is_awaited { vec![loss] } else { vec![] }}}),
    );
    program.line(9).temporary(MIB);
    program.line(10).forward(MODEL).fail(each)
}

#[test]
fn one_loss_may_be_of_eight_passes_or_of_a_chain() {
    let of = |passes, chained| on_every_card(|program| verdict(&keep_graphs(program, passes, chained, true)));
    assert_eq!((of(8, 1), of(9, 1)), (Some(working_set::KIND), Some(retained_graph::KIND)));
    assert_eq!((of(40, 20), of(40, 19)), (Some(working_set::KIND), Some(retained_graph::KIND)));
}

#[test]
fn graphs_that_no_backward_awaits_are_retained_however_few() {
    assert_eq!(
        on_every_card(|program| verdict(&keep_graphs(program, 3, 1, false))),
        Some(retained_graph::KIND)
    );
}

#[test]
fn a_step_may_keep_a_graph_across_two_calls_of_backward() {
    let across = |calls| {
        on_every_card(|program| {
            program.grad = true;
            let serial = program.line(10).forward(MODEL).tensor(3 * GIB);
            let loss = program.variable("loss", "other", json!({}));
            program.observe(json!({"saved": {"serials": [serial], "anchors": [loss]}}));
            (0..calls).for_each(|_| program.line(11).backward());
            verdict(&program.line(12).fail_by(MIB))
        })
    };
    assert_eq!((across(2), across(3)), (Some(working_set::KIND), Some(retained_graph::KIND)));
}
