//! Autograd graphs of earlier steps.

use super::holders::{is_anonymous, selection};
use super::library_advice::for_container;
use super::rate;
use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::retained_graph::RetainedGraph;
use crate::frameworks::Container;
use crate::trace::census::Sort;
use crate::units::{counted, size};

pub fn words(diagnosis: &Diagnosis, evidence: &RetainedGraph) -> Wording {
    let holder = diagnosis.holders.first();
    let bytes = diagnosis.bytes;
    let unit = rate::unit_name(evidence.unit);
    let probably = if evidence.is_seen { "" } else { "probably " };
    let mut words = Wording::titled(format!("autograd graphs are {probably}being kept alive"));
    let who = selection(holder);
    if evidence.iterations > 1 {
        let what = if evidence.is_seen { "graphs" } else { "activations" };
        let iterations = counted(evidence.iterations, &format!("earlier {unit}"));
        let each = size(bytes / evidence.iterations);
        words.say(format!("{who} holds the {what} of {iterations}: {}, +{each} each.", size(bytes)));
        rate::describe(&mut words, diagnosis);
    } else {
        words.say(format!("{who} holds the graph of an earlier forward pass: {}.", size(bytes)));
    }

    let name = holder.map_or("the result".to_owned(), |holder| format!("`{}`", holder.owner.expression()));
    let detach = match holder.map(|holder| holder.sort) {
        Some(Sort::Sequence | Sort::Mapping | Sort::Cache | Sort::Queue) => {
            format!("store x.detach() or x.item() in {name}")
        }
        _ => format!("use .detach() or .item() on what goes into {name}"),
    };
    let is_in_model = holder.is_some_and(|it| matches!(it.sort, Sort::Module | Sort::Optimizer));
    let fix = match evidence.backward_calls {
        0 if evidence.is_awaited => {
            words.say(
                "The code goes on to call backward() once on all of them, so each must be kept until then.",
            );
            format!("Call backward() on each {unit}'s loss as you go, since gradients add up, and {detach}.")
        }
        0 => {
            words.say("Gradients were on when they were made, and backward() has not run since.");
            let function = holder.and_then(|it| it.owner.function()).filter(|name| !is_anonymous(name));
            let code = function.map_or("this code".to_owned(), |name| format!("{name}()"));
            format!(
                "Run {code} under torch.no_grad(). If it is meant to train, call backward() in each \
                 {unit}, and {detach}."
            )
        }
        _ if evidence.is_of_backward && is_in_model => {
            words.say("Backward ran with create_graph=True, which gives each gradient a graph of its own.");
            "Use torch.autograd.grad(..., create_graph=True) in place of backward(), or call \
             zero_grad(set_to_none=True) after each step."
                .to_owned()
        }
        calls => {
            words.say(format!(
                "backward() has run {} since, and freed none of them: they were not part of its loss, or \
                 it had retain_graph=True or create_graph=True.",
                counted(calls, "time")
            ));
            format!("Cut the graph: {detach}. Then drop retain_graph=True if you use it.")
        }
    };
    match holder.and_then(|it| it.container) {
        Some(container @ (Container::Hooks | Container::Ctx)) => words.with_fix(for_container(container)),
        _ => words.with_fix(fix),
    }
}
