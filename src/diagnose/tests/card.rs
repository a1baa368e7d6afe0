//! Memory that is not in live tensors: the cache, other libraries, other processes and limits.

use vramwhy_format::Kind as Memory;

use super::leftovers::fail_in_first_step;
use super::program::{GIB, MIB, MODEL};
use super::{on_every_card, severity_of, verdict};
use crate::diagnose::Severity;
use crate::diagnose::rules::{
    fragmentation, memory_limit, native_leak, other_library, other_process, stranded_cache, working_set,
};

#[test]
fn holes_are_the_cause_if_they_come_to_what_was_needed() {
    let asking = |request| {
        on_every_card(|program| {
            for line in 0..4 {
                program.line(10 + line).tensor_with_hole(824 * MIB, 200 * MIB);
            }
            verdict(&program.line(20).fail(request * MIB))
        })
    };
    // The rest of the step is taken to need a tenth more.
    assert_eq!((asking(720), asking(730)), (Some(fragmentation::KIND), Some(working_set::KIND)));
}

#[test]
fn a_steps_own_holes_are_the_cause_once_it_has_fitted_twice() {
    let after = |steps| {
        on_every_card(|program| {
            for _ in 0..steps {
                program.line(10).forward(MODEL).temporary(3200 * MIB);
                program.line(11).forward(MODEL).temporary(100 * MIB);
            }
            program.line(10).forward(MODEL).tensor_with_hole(3200 * MIB, 896 * MIB);
            severity_of(&program.line(11).forward(MODEL).fail(100 * MIB), fragmentation::KIND)
        })
    };
    assert_eq!((after(0), after(2)), (Some(Severity::Note), Some(Severity::Cause)));
}

#[test]
fn idle_cache_is_stranded_if_it_would_have_made_room_for_another_caller() {
    let asking = |request| {
        on_every_card(|program| {
            program.line(10).segment(GIB);
            program.tensor(2 * GIB);
            severity_of(&program.line(20).fail_in("libnccl.so", request), stranded_cache::KIND)
        })
    };
    assert_eq!((asking(2 * GIB).is_some(), asking(2 * GIB + MIB)), (true, None));
}

#[test]
fn a_refusal_with_room_to_spare_is_a_limit() {
    let is_limit =
        |request| on_every_card(|it| verdict(&it.line(10).fail(request)) == Some(memory_limit::KIND));
    assert_eq!((is_limit(4 * GIB - 64 * MIB), is_limit(4 * GIB - 63 * MIB)), (true, false));
}

#[test]
fn memory_outside_the_process_is_a_neighbours_once_no_context_could_take_it() {
    let with = |foreign| {
        on_every_card(|program| {
            program.foreign = foreign * MIB;
            severity_of(&fail_in_first_step(program, MIB), other_process::KIND)
        })
    };
    assert_eq!([1130, 1200, 1500].map(with), [None, Some(Severity::Note), Some(Severity::Cause)]);
}

#[test]
fn a_helper_library_comes_with_the_work_up_to_a_quarter_of_the_room() {
    let with = |library: &str, bytes| {
        on_every_card(|program| {
            program.line(10).allocate(library, Memory::Device, bytes * MIB);
            verdict(&fail_in_first_step(program, MIB))
        })
    };
    assert_eq!(
        [1120, 1130].map(|bytes| with("libnccl.so", bytes)),
        [working_set::KIND, other_library::KIND].map(Some)
    );
    assert_eq!(with("libtensorflow_cc.so", 500), Some(other_library::KIND));
}

#[test]
fn driver_memory_leaks_from_four_cycles() {
    let after = |cycles| {
        on_every_card(|program| {
            for _ in 0..cycles {
                program.line(10).allocate("/work/solver", Memory::Device, 100 * MIB);
                let scratch = program.line(11).allocate("/work/solver", Memory::Device, MIB);
                program.release(scratch);
            }
            verdict(&program.finish())
        })
    };
    assert_eq!((after(3), after(4)), (None, Some(native_leak::KIND)));
}
