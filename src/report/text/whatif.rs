//! The answer of `vramwhy whatif`, for a terminal.

use std::cmp::Reverse;

use super::page::{Page, WIDTH};
use crate::allocator::Settings;
use crate::report::group_by;
use crate::units::{counted, process_name, rough_size, size};
use crate::whatif::{Answer, Gpu, Summary, Verdict};

const GPUS_LISTED: usize = 8;
/// The columns after the first.
const FIGURES_WIDTH: usize = 48;

pub fn render(answer: &Answer) -> String {
    let mut page = Page::default();
    let (known, unknown): (Vec<&Gpu>, Vec<&Gpu>) = answer.gpus.iter().partition(|gpu| gpu.reproduced);
    if answer.summary.verdict.is_some() {
        page.paragraph(0, &headline(answer, &known));
    } else if known.iter().any(|gpu| gpu.predictions[0].card().is_none()) {
        page.paragraph(0, "A snapshot does not give the size of its card. To try one, add --capacity.");
    }
    if let Some(sentence) = whole_step(answer) {
        page.paragraph(0, &sentence);
    }
    for gpu in unknown.iter().take(GPUS_LISTED) {
        let whose = if answer.gpus.len() > 1 { format!(" for {}", name(gpu)) } else { String::new() };
        page.gap();
        page.paragraph(0, &format!("No prediction{whose}: {}.", gpu.reason.as_deref().unwrap_or_default()));
    }
    if let more @ 1.. = unknown.len().saturating_sub(GPUS_LISTED) {
        page.line(0, &format!("Nor for {}.", counted(more as u64, "more GPU")));
    }

    // GPUs with the same recorded settings were asked the same questions.
    for group in group_by(known.iter().copied(), |gpu| (gpu.uses_pytorch, gpu.recorded_conf)) {
        write_settings(&mut page, &group, answer.gpus.len() > 1);
    }
    if known.len() > 1 {
        write_gpus(&mut page, &known);
    }

    page.gap();
    if !known.is_empty() {
        page.paragraph(0, &basis(&known, answer.whole_run));
    }
    let notes = known.iter().flat_map(|gpu| &gpu.notes).chain(&answer.notes);
    // The ranks of a job say the same with other figures, so only the letters are compared.
    for alike in group_by(notes, |note| note.chars().filter(char::is_ascii_alphabetic).collect::<String>()) {
        page.paragraph(0, &format!("- {}", alike[0]));
    }
    page.finish()
}

fn headline(answer: &Answer, gpus: &[&Gpu]) -> String {
    let settings = match answer.question.conf {
        _ if gpus.iter().all(|gpu| !gpu.uses_pytorch) => String::new(),
        Some(conf) if conf == Settings::default() => " with the default settings".to_owned(),
        Some(conf) => format!(" with {conf}"),
        None => " with its own settings".to_owned(),
    };
    let card = card(gpus);
    let setup = format!("{card}{settings}");
    let died_of = gpus.iter().find_map(|gpu| gpu.died_of_bytes);
    let is_as_recorded = gpus.iter().all(|gpu| gpu.predictions[0].as_recorded);
    let outcome = match (answer.summary.verdict, died_of) {
        (Some(Verdict::TooClose), _) => {
            let how = if answer.summary.fits == Some(true) { "gets by" } else { "runs out" };
            format!("Too close to call on {setup}: the replay {how}, but 5% either way can change that.")
        }
        (Some(Verdict::Fits), Some(bytes)) => {
            format!("The request for {} would have succeeded on {setup}.", size(bytes))
        }
        (Some(Verdict::Fits), None) if answer.whole_run => format!("The run fits on {setup}."),
        (Some(Verdict::Fits), None) => format!("What was replayed fits on {setup}."),
        (_, Some(bytes)) if is_as_recorded => format!("The run died on {card}, asking for {}.", size(bytes)),
        (_, Some(_)) => format!("The run would still have run out of memory on {setup}."),
        (_, None) => format!("The run does not fit on {setup}."),
    };
    outcome + &suggestion(answer, gpus, died_of.is_some()).unwrap_or_default()
}

/// A replay ends at the error, so this is what says whether a card would do for a run that died.
fn whole_step(answer: &Answer) -> Option<String> {
    /// Most estimates are this near to the truth.
    const ERROR: f64 = 0.15;
    let needs = answer.gpus.iter().filter_map(|gpu| gpu.need);
    let estimate = needs.clone().filter_map(|need| need.estimate_bytes).max()?;
    let at_least = needs.map(|need| need.at_least_bytes).max()?;
    let outcome = match answer.question.capacity_bytes {
        None => "",
        Some(card) if card < at_least => ", so that card is too small",
        Some(card) if (card as f64) < estimate as f64 * (1.0 - ERROR) => {
            ", so that card is probably too small"
        }
        Some(card) if (card as f64) < estimate as f64 * (1.0 + ERROR) => {
            ", so that card is too close to call"
        }
        Some(_) => ", so it probably fits on that card",
    };
    Some(format!("By an estimate, the whole step needs a card of about {}{outcome}.", rough_size(estimate)))
}

/// Other settings that do what the recorded ones cannot.
fn suggestion(answer: &Answer, gpus: &[&Gpu], has_died: bool) -> Option<String> {
    let fits_already = answer.summary.verdict == Some(Verdict::Fits);
    if answer.question.conf.is_some() || fits_already || gpus.len() < answer.gpus.len() {
        return None;
    }
    let fits = |gpu: &Gpu, conf: Settings| {
        gpu.predictions.iter().any(|it| (it.conf == conf || !gpu.uses_pytorch) && it.verdict == Verdict::Fits)
    };
    let works = |&conf: &Settings| gpus.iter().all(|gpu| fits(gpu, conf));
    let conf = gpus.iter().find(|gpu| gpu.uses_pytorch)?.predictions.iter().map(|it| it.conf).find(works)?;
    let conf = if conf == Settings::default() { "the default settings".to_owned() } else { conf.to_string() };
    Some(format!(" With {conf} {}.", if has_died { "the request would have succeeded" } else { "it fits" }))
}

fn card(gpus: &[&Gpu]) -> String {
    let mut sizes = gpus.iter().map(|gpu| gpu.predictions[0].card());
    let first = sizes.next().flatten();
    if sizes.all(|other| other == first) {
        first.map_or("its card".to_owned(), size)
    } else {
        "its cards".to_owned()
    }
}

fn name(gpu: &Gpu) -> String {
    format!("{}, GPU {}", process_name(gpu.rank, gpu.pid), gpu.device)
}

fn write_settings(page: &mut Page, gpus: &[&Gpu], is_part_of_job: bool) {
    let first = gpus[0];
    let title = match gpus.len() {
        _ if !is_part_of_job => String::new(),
        1 => name(first),
        count => format!("The worst of {count}"),
    };
    let mut predictions: Vec<_> = first.predictions.iter().enumerate().collect();
    predictions.sort_by_key(|(_, prediction)| prediction.conf != first.recorded_conf);
    let mut rows = Vec::new();
    for (index, prediction) in predictions {
        let conf = prediction.conf;
        let mut label = if conf == Settings::default() { "default".to_owned() } else { conf.to_string() };
        if !first.uses_pytorch {
            label = "no PyTorch".to_owned();
        } else if conf == first.recorded_conf {
            label += " (recorded)";
        }
        rows.push((label, figures(gpus, index)));
    }
    write_table(page, &title, &card(gpus), rows);
}

fn write_gpus(page: &mut Page, gpus: &[&Gpu]) {
    let mut worst_first = gpus.to_vec();
    worst_first.sort_by_key(|it| Reverse((it.predictions[0].verdict, it.predictions[0].smallest_card_bytes)));
    let rows = worst_first.iter().take(GPUS_LISTED).map(|&gpu| (name(gpu), figures(&[gpu], 0)));
    let has_recorded_settings = gpus.iter().all(|gpu| gpu.predictions[0].conf == gpu.recorded_conf);
    let title = if has_recorded_settings { "With the recorded settings" } else { "With the new settings" };
    write_table(page, title, &card(gpus), rows.collect());
    if let more @ 1.. = gpus.len().saturating_sub(GPUS_LISTED) {
        page.line(2, &format!("and {more} more; --rank or --pid shows one"));
    }
}

fn figures(gpus: &[&Gpu], index: usize) -> [String; 3] {
    let summary = Summary::of(gpus.iter().map(|gpu| gpu.predictions.get(index)));
    let is_whole = gpus.iter().all(|gpu| gpu.whole_run);
    let verdict = match summary.verdict {
        Some(Verdict::Fits) if gpus.iter().any(|gpu| gpu.died_of_bytes.is_some()) => "gets past it",
        Some(Verdict::Fits) => "fits",
        Some(Verdict::TooClose) => "too close to call",
        Some(Verdict::DoesNotFit) => "runs out",
        None => "-",
    };
    let peak = if gpus[0].uses_pytorch { summary.peak_reserved_bytes } else { None };
    let at_least = if is_whole { "" } else { "≥ " };
    let smallest =
        summary.smallest_card_bytes.map_or("none".to_owned(), |bytes| format!("{at_least}{}", size(bytes)));
    [verdict.to_owned(), peak.map_or("-".to_owned(), size), smallest]
}

/// A label too long for its column has a line of its own.
fn write_table(page: &mut Page, title: &str, card: &str, rows: Vec<(String, [String; 3])>) {
    let heading =
        (title.to_owned(), [format!("On {card}"), "Peak reserved".to_owned(), "Smallest card".to_owned()]);
    let width = WIDTH - FIGURES_WIDTH - 2;
    page.gap();
    for (mut label, [verdict, peak, smallest]) in [heading].into_iter().chain(rows) {
        if label.chars().count() >= width {
            page.line(2, &std::mem::take(&mut label));
        }
        page.line(2, &format!("{label:width$}{verdict:18}{peak:>15}{smallest:>15}"));
    }
}

fn basis(gpus: &[&Gpu], is_whole: bool) -> String {
    let allocations: u64 = gpus.iter().map(|gpu| gpu.allocations).sum();
    let outside = size(gpus.iter().map(|gpu| gpu.outside_bytes).max().unwrap_or(0));
    let check = if gpus.iter().any(|gpu| gpu.total_bytes.is_none()) {
        format!(
            "A replay of {} with the recorded settings matches the snapshot.",
            counted(allocations, "allocation")
        )
    } else if gpus.iter().any(|gpu| gpu.uses_pytorch) {
        format!(
            "A replay of {} with the recorded settings matches the recording. Each card includes what was \
             outside PyTorch's cache, up to {outside}.",
            counted(allocations, "allocation")
        )
    } else {
        "The card includes its context and any other processes.".to_owned()
    };
    check + if is_whole { " Allow 5% above a smallest card." } else { "" }
}
