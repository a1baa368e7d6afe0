//! Memory that the driver granted beyond the card's size.

use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::spill::Spill;
use crate::units::size;

pub fn words(diagnosis: &Diagnosis, evidence: &Spill) -> Wording {
    let mut words = Wording::titled("memory spilled past the card");
    words.say(format!(
        "The driver granted {} on a card of {}, so at least {} did not fit.",
        size(evidence.granted),
        size(evidence.card),
        size(diagnosis.bytes)
    ));
    words.say(
        "On WSL it keeps the excess in the host's memory, which is much slower. Other drivers refuse it.",
    );
    let Some(in_use) = evidence.in_use else {
        return words
            .with_fix("Use less memory, or a larger card. `vramwhy whatif` gives the smallest that fits.");
    };
    words.say(format!(
        "At most {} was in use. PyTorch empties its cache only when it is refused.",
        size(in_use)
    ));
    words.with_fix("Call torch.cuda.set_per_process_memory_fraction(0.9), so that PyTorch keeps to the card.")
}
