//! The table of a job's processes.

use std::collections::BTreeSet;

use super::findings;
use super::page::{self, Page, Tone};
use crate::model::{Ending, FailureOrder};
use crate::report::{Exit, Group, Job, OddRank, Report, exit_of};
use crate::units::{counted, ranges, size};

const GROUPS: usize = 8;
const LONGEST_NAME: usize = 26;

fn name(group: &Group) -> String {
    let (noun, numbers) = if group.ranks.is_empty() { ("pid", &group.pids) } else { ("rank", &group.ranks) };
    let listed = ranges(numbers.iter().copied());
    let plural = if listed.contains([',', '-']) { "s" } else { "" };
    let name = format!("{}{noun}{plural} {listed}", if group.is_worker { "workers of " } else { "" });
    let counted_as = if group.ranks.is_empty() || group.is_worker { "process" } else { "rank" };
    if name.len() <= LONGEST_NAME { name } else { counted(group.pids.len() as u64, counted_as) }
}

/// How a process ended, in few enough words for a table.
pub fn outcome(fate: FailureOrder, exit: &Exit) -> String {
    let mut brief = match exit.ending {
        Ending::Exited(status @ 1..) => format!("status {status}"),
        Ending::Running => "still running".to_owned(),
        other => exit_of(other, None).description,
    };
    if let Some(exception) = &exit.exception {
        brief += &format!(", {exception}");
    }
    match fate {
        FailureOrder::FailedFirst => match exit.ending {
            Ending::Vanished => "vanished, and probably first".to_owned(),
            Ending::Exited(0) => "failed first, and handled the error".to_owned(),
            _ => format!("failed first: {brief}"),
        },
        FailureOrder::FailedLater => format!("failed later: {brief}"),
        FailureOrder::Followed => "only followed".to_owned(),
        FailureOrder::Ended => "vanished, probably ended by the job".to_owned(),
        FailureOrder::DidNotFail => brief,
    }
}

pub fn odd_one_out(odd: &OddRank) -> String {
    let [peak, typical] = [odd.peak_bytes, odd.typical_peak_bytes].map(size);
    format!("Rank {} is the odd one out: {peak}, against {typical} for a typical rank.", odd.rank)
}

pub fn write(page: &mut Page, job: &Job, report: &Report) {
    let hosts: BTreeSet<&str> = report.processes.iter().map(|process| process.host.as_str()).collect();

    // A launcher that only asked how many GPUs there are is not worth a row.
    let is_launcher = |group: &&Group| {
        group.ranks.is_empty()
            && group.peak_bytes == 0
            && group.fate >= FailureOrder::Followed
            && report.processes.iter().any(|it| it.rank.is_some())
    };
    let groups: Vec<&Group> = job.groups.iter().filter(|group| !is_launcher(group)).collect();
    let count = groups.iter().map(|group| group.pids.len() as u64).sum();
    let processes = counted(count, "process");
    page.section(&format!("{processes} used CUDA, on {}. Their peaks:", counted(hosts.len() as u64, "host")));
    let shown = &groups[..groups.len().min(GROUPS)];
    let width = shown.iter().map(|group| name(group).len()).max().unwrap_or(0);
    let mut attempt = 0;
    for group in shown {
        if group.attempt != attempt {
            attempt = group.attempt;
            page.line(2, &format!("After restart {attempt}:"));
        }
        let row = format!("{:>9}  {:width$}", size(group.peak_bytes), name(group));
        page.line_with_extra(2, &row, &outcome(group.fate, &group.exit));
    }
    if let more @ 1.. = groups[shown.len()..].iter().map(|group| group.pids.len() as u64).sum() {
        page.line(13, &format!("and {}", counted(more, "more process")));
    }

    let Some(odd) = &job.odd_rank else { return };
    page.gap();
    page.in_tone(Tone::Heading, |page| page.paragraph(0, &odd_one_out(odd)));
    let directory = findings::directory(odd.pid, report);
    for line in &odd.lines {
        let extra = format!("+{}", size(line.extra_bytes));
        let row = format!("{extra:>9}  {}", page::place(&line.site, directory));
        page.line_with_extra(2, &row, &page::gloss(&line.site));
    }
}
