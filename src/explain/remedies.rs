//! Remedies for work that does not fit, in the terms of the user's own libraries.

use super::finding::{Basis, Remedy};
use crate::diagnose::remedies::{self, Setup, Sizing};
use crate::frameworks::{Setting, Spelling};
use crate::step::Work;
use crate::units::{rough_size, sentence_of};

fn fill(template: &str, number: u64, setup: &Setup) -> String {
    let layers: Vec<String> = setup.layers.iter().map(|list| format!("`{list}`")).collect();
    template
        .replace("{n}", &number.to_string())
        .replace("{arguments}", &setup.arguments)
        .replace("{optimizer}", &setup.optimizer)
        .replace("{layers}", &layers.join(", "))
        .replace("{model}", &setup.model)
}

/// Arguments of one callee go into one call.
fn instruction(remedy: &remedies::Remedy, setup: &Setup) -> String {
    let mut clauses = Vec::new();
    let mut calls = Vec::<(String, Vec<String>)>::new();
    for &(setting, number) in &remedy.settings {
        match setting.spelling(&setup.apis) {
            Some(Spelling::Words(words)) => clauses.push(fill(words, number, setup)),
            Some(Spelling::Argument(callee, argument)) => {
                let [callee, argument] = [callee, argument].map(|text| fill(text, number, setup));
                match calls.iter_mut().find(|(known, _)| *known == callee) {
                    Some((_, arguments)) => arguments.push(argument),
                    None => calls.push((callee, vec![argument])),
                }
            }
            None => {}
        }
    }
    clauses
        .extend(calls.iter().map(|(callee, arguments)| format!("set `{callee}({})`", arguments.join(", "))));
    sentence_of(&clauses)
}

pub fn words(sizing: &Sizing) -> Vec<Remedy> {
    let describe = |remedy: &remedies::Remedy| {
        let mut text = instruction(remedy, &sizing.setup);
        if remedy.number(Setting::Batch).is_some()
            && remedy.number(Setting::Accumulation).is_none()
            && sizing.work == Work::Training
        {
            text += " There is no room to accumulate gradients.";
        }
        match (sizing.estimate, remedy.is_enough) {
            (Some(_), true) => text += &format!(" It then needs about {}.", rough_size(remedy.need)),
            (Some(_), false) => {
                text += &format!(" It then needs about {}, which may be too much.", rough_size(remedy.need))
            }
            (None, true) => text += " Little of the step ran, so this is a cautious guess.",
            (None, false) => {}
        }
        Remedy {
            text,
            saves_bytes: sizing.estimate.map(|estimate| estimate.saturating_sub(remedy.need)),
            basis: if sizing.estimate.is_some() { Basis::Estimated } else { Basis::Untested },
        }
    };
    sizing.remedies.iter().map(describe).collect()
}
