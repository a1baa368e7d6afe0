//! Memory that another library in the process has taken.

use super::library_advice;
use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::other_library::OtherLibrary;
use crate::units::{counted, size};

pub fn words(diagnosis: &Diagnosis, evidence: &OtherLibrary) -> Wording {
    let OtherLibrary { library, asker, .. } = evidence;
    let mut words = Wording::titled(format!("{library} has memory that was needed"));
    let when = if evidence.at_import { " while a module was being imported" } else { "" };
    let count = counted(evidence.allocations, "allocation");
    words.say(format!("It took {} straight from the driver, in {count}{when}.", size(diagnosis.bytes)));
    words.say(format!("{asker} cannot use that memory, and does not count it."));
    words.with_fix(library_advice::for_library(library))
}
