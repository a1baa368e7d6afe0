//! A job of several processes at a glance: alike ones folded together, and the odd one out.

use std::collections::BTreeMap;

use super::value::{Group, Job, LineDifference, OddRank, Process, When};
use crate::model::{FailureOrder, Site};
use crate::units::base_name;

/// Peaks within this ratio of each other are alike.
const ALIKE: f64 = 1.1;
/// A rank is odd at this ratio to the median, if the difference is also this share of its card.
const ODD: f64 = 1.2;
const NOTICEABLE: f64 = 0.02;
const LINES: usize = 3;

pub fn peak(process: &Process) -> u64 {
    process.devices.iter().map(|device| device.peak_in_use_bytes).sum()
}

pub fn summarise(processes: &[Process]) -> Option<Job> {
    let failed_first = processes.iter().filter(|process| process.fate == FailureOrder::FailedFirst);
    let first_failure = failed_first.min_by_key(|process| process.attempt);
    (processes.len() > 1).then(|| Job {
        first_failure_pid: first_failure.map(|process| process.pid),
        groups: fold(processes),
        odd_rank: odd_rank(processes, first_failure.map_or(0, |process| process.attempt)),
    })
}

fn fold(processes: &[Process]) -> Vec<Group> {
    let key =
        |it: &Process| (it.attempt, it.fate, it.is_worker, it.rank.is_none(), it.exit.description.clone());
    let mut sorted: Vec<&Process> = processes.iter().collect();
    sorted.sort_by_cached_key(|process| (key(process), std::cmp::Reverse(peak(process))));
    let mut groups = Vec::new();
    let mut rest = &sorted[..];
    while let Some(&first) = rest.first() {
        let is_alike =
            |it: &&&Process| key(it) == key(first) && peak(first) as f64 <= ALIKE * peak(it) as f64;
        let alike;
        (alike, rest) = rest.split_at(rest.iter().take_while(is_alike).count());
        let mut ranks: Vec<u32> = alike.iter().filter_map(|process| process.rank).collect();
        ranks.sort_unstable();
        let pids = alike.iter().map(|process| process.pid).collect();
        let (attempt, fate, is_worker, ..) = key(first);
        let exit = first.exit.clone();
        groups.push(Group { ranks, pids, attempt, fate, is_worker, exit, peak_bytes: peak(first) });
    }
    groups
}

fn odd_rank(processes: &[Process], attempt: u32) -> Option<OddRank> {
    let mut ranks: Vec<&Process> =
        processes.iter().filter(|it| it.rank.is_some() && !it.is_worker && it.attempt == attempt).collect();
    ranks.sort_by_key(|process| peak(process));
    let (odd, typical) = (*ranks.last()?, ranks[(ranks.len() - 1) / 2]);
    let card = odd.devices.iter().filter_map(|device| device.total_bytes).max()?;
    let [peak_bytes, typical_peak_bytes] = [odd, typical].map(peak);
    let excess = peak_bytes - typical_peak_bytes;
    if (peak_bytes as f64) < ODD * typical_peak_bytes as f64 || (excess as f64) < NOTICEABLE * card as f64 {
        return None;
    }
    let usual = by_line(typical);
    let extra = |(key, (site, bytes)): (_, (&Site, u64))| LineDifference {
        site: site.clone(),
        extra_bytes: bytes.saturating_sub(usual.get(&key).map_or(0, |(_, bytes)| *bytes)),
    };
    let mut lines: Vec<LineDifference> = by_line(odd).into_iter().map(extra).collect();
    lines.retain(|line| line.extra_bytes > excess / 20);
    lines.sort_by_key(|line| std::cmp::Reverse(line.extra_bytes));
    lines.truncate(LINES);
    Some(OddRank { rank: odd.rank?, pid: odd.pid, peak_bytes, typical_peak_bytes, lines })
}

/// By file name and line, since nodes may keep the program in different folders.
fn by_line(process: &Process) -> BTreeMap<(&str, Option<u32>, &str), (&Site, u64)> {
    let mut lines = BTreeMap::new();
    let peaks = process.devices.iter().filter_map(|device| device.moments.get(&When::Peak));
    for row in peaks.flat_map(|moment| &moment.rows) {
        if let Some(site) = row.owner.as_ref().and_then(|owner| owner.site.as_ref()) {
            let key = (base_name(&site.file), site.line, site.function.as_str());
            lines.entry(key).or_insert((site, 0)).1 += row.bytes;
        }
    }
    lines
}
