//! Errors that did not end the process.

use super::on_every_card;
use super::program::{GIB, MIB, MODEL, Program};
use crate::diagnose::{Question, Severity};

fn catch(program: &mut Program) {
    program.line(9).tensor(3 * GIB);
    program.line(10).forward(MODEL).refuse(2 * GIB);
}

#[test]
fn work_that_went_no_further_keeps_its_cause() {
    let then_making = |thread, tensors| {
        on_every_card(|program| {
            catch(program);
            (0..tensors).for_each(|_| program.thread(thread).line(30).temporary(MIB));
            program.finish()[0].severity
        })
    };
    assert_eq!([then_making(1, 16), then_making(1, 17)], [Severity::Cause, Severity::Note]);
    assert_eq!(then_making(2, 100), Severity::Cause);
}

#[test]
fn a_retry_that_succeeds_is_no_alarm_unless_it_is_asked_about() {
    let asked = |question| {
        on_every_card(|program| {
            catch(program);
            program.temporary(GIB);
            program.exit(0, question)[0].severity
        })
    };
    assert_eq!([Question::None, Question::LastError].map(asked), [Severity::Note, Severity::Cause]);
}

#[test]
fn a_search_for_the_largest_size_is_no_alarm() {
    let after = |sizes: &[u64]| {
        on_every_card(|program| {
            sizes.iter().for_each(|size| program.line(10).temporary(size * MIB));
            program.refuse(6 * GIB).finish()[0].severity
        })
    };
    assert_eq!(after(&[768, 1536, 3072]), Severity::Note);
    assert_eq!(after(&[1536, 3072]), Severity::Cause);
    assert_eq!(after(&[256, 512, 1024]), Severity::Cause);
}
