//! What the program has finished with, and how that is ranked against the work.

use serde_json::json;

use super::program::{GIB, MIB, MODEL, Program};
use super::{on_every_card, severity_of, verdict};
use crate::diagnose::rules::{reference_cycle, stale_object, working_set};
use crate::diagnose::{Diagnosis, Severity};

/// Fills the card with the first step's activations, but for 8 MiB, and fails.
pub fn fail_in_first_step(program: &mut Program, shortfall: u64) -> Vec<Diagnosis> {
    program.grad = true;
    program.line(20).forward(MODEL);
    program.tensor(program.free_bytes() - 8 * MIB);
    program.fail_by(shortfall)
}

fn leave(program: &mut Program, bytes: u64) {
    let serial = program.line(10).tensor(bytes);
    let node = program.keeps("other", &[serial]);
    program.observe(json!({"finished_with": {"serials": [serial], "nodes": [node]}}));
}

#[test]
fn a_leftover_is_the_cause_if_the_rest_of_the_step_would_fit_without_it() {
    let with = |bytes| {
        on_every_card(|program| {
            leave(program, bytes);
            let found = fail_in_first_step(program, 100 * MIB);
            (verdict(&found), severity_of(&found, stale_object::KIND))
        })
    };
    // The step is taken to need a tenth more than it has, which is 374 MiB.
    assert_eq!(with(480 * MIB), (Some(stale_object::KIND), Some(Severity::Cause)));
    assert_eq!(with(460 * MIB), (Some(working_set::KIND), Some(Severity::Warning)));
    assert_eq!(with(99 * MIB), (Some(working_set::KIND), Some(Severity::Note)));
    assert_eq!(with(32 * MIB), (Some(working_set::KIND), Some(Severity::Note)));
    assert_eq!(with(31 * MIB), (Some(working_set::KIND), None));
}

#[test]
fn a_small_leftover_is_the_cause_where_the_step_has_fitted_before() {
    let after = |steps| {
        on_every_card(|program| {
            for _ in 0..steps {
                program.line(19).temporary(MIB);
                program.line(20).forward(MODEL).temporary(4 * GIB - 54 * MIB);
            }
            leave(program, 64 * MIB);
            verdict(&program.line(20).forward(MODEL).fail_by(10 * MIB))
        })
    };
    assert_eq!([0, 3].map(|steps| after(steps) == Some(stale_object::KIND)), [false, true]);
}

#[test]
fn a_variable_that_is_read_again_is_no_leftover() {
    let found = on_every_card(|program| {
        let serial = program.line(10).tensor(GIB);
        program.keeps("other", &[serial]);
        program.observe(json!({"finished_with": {"serials": [], "nodes": []}}));
        fail_in_first_step(program, MIB).iter().map(|first| first.kind).collect::<Vec<_>>()
    });
    assert_eq!(found, [working_set::KIND]);
}

#[test]
fn what_only_an_exception_holds_is_a_leftover() {
    let found = on_every_card(|program| {
        let serial = program.line(10).tensor(GIB);
        program.keeps("exception", &[serial]);
        let found = fail_in_first_step(program, MIB);
        (verdict(&found), found[0].bytes)
    });
    assert_eq!(found, (Some(stale_object::KIND), GIB));
}

#[test]
fn dead_cycles_are_a_warning_from_three_turns() {
    let of_turns = |iterations| {
        on_every_card(|program| {
            let dead = program.node("other", json!({"edge": {"unreachable": "Clip"}, "root": "garbage"}));
            for _ in 0..iterations {
                let serial = program.line(10).tensor(512 * MIB);
                program.fill(dead, &[serial]);
                program.line(11).temporary(600 * MIB);
            }
            verdict(&program.finish())
        })
    };
    assert_eq!((of_turns(2), of_turns(3)), (None, Some(reference_cycle::KIND)));
}

#[test]
fn other_threads_at_the_same_work_are_not_a_growing_list() {
    let found = on_every_card(|program| {
        for thread in 2..8 {
            let serial = program.thread(thread).line(20).tensor(600 * MIB);
            let node = program.variable("batch", "other", json!({"thread": thread}));
            program.shows(node, serial);
        }
        let found = program.thread(8).line(20).fail(600 * MIB);
        (format!("{:?}", found[0].evidence), found[0].bytes)
    });
    assert_eq!(found, ("Concurrency { others: 6, are_threads: true }".into(), 3600 * MIB));
}
