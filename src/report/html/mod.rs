//! The report as one page, which works offline and is small enough to mail.
//!
//! The verdict is plain markup. All else is data for the scripts in `assets/`, packed lane by lane, a
//! lane being one process on one GPU. A browser unpacks only the lane that is being looked at.

mod bands;
mod blame;
mod card;
mod detail;
mod document;
mod escape;
mod flame;
mod holders;
mod index;
mod lane;
mod modules;
mod moment;
mod segments;
mod timeline;
mod verdict;

use super::Options;
use super::value::Report;
use crate::model::{Job, Process};
use detail::Detail;
use document::Document;
use lane::Lane;

/// The first few lanes may each take one part in this many of the room, however many others wait.
const FAVOURED_LANES: usize = 3;
const FAVOURED_PARTS: usize = 12;
/// No lane fits in less.
const LEAST_USEFUL: usize = 1000;

/// `report` must have been built from `job` with `options`.
pub fn render(job: &Job, report: &Report, options: Options) -> String {
    let processes: Vec<&Process> = job.processes.iter().filter(|it| options.includes(it)).collect();
    let mut document = Document::new(report);
    let entries = index::write(&mut document, report, &processes);
    let mut done = 0;
    let mut detail = Detail::FULL;
    for of_process in entries.chunk_by(|one, next| one.process == next.process) {
        if document.room() < LEAST_USEFUL {
            break;
        }
        let process = processes[of_process[0].process];
        let devices: Vec<_> = of_process.iter().filter_map(|it| Some((it.device?, it.blame.lines))).collect();
        let mut timelines = timeline::trace(process, &devices, options).into_iter();
        for entry in of_process {
            let lane = Lane::gather(process, entry, timelines.next(), report, options);
            let sharers = if done < FAVOURED_LANES { FAVOURED_PARTS } else { usize::MAX };
            let share = document.room() / sharers.min(entries.len() - done);
            // Lanes tend to be alike, so the search begins near where the last one ended.
            detail = detail.finer();
            loop {
                let packed = document::pack(&lane.view(detail));
                match detail.coarser() {
                    Some(coarser) if packed.len() > share => detail = coarser,
                    _ => break document.add_if_it_fits(&entry.id, &packed),
                }
            }
            done += 1;
        }
    }
    document.finish()
}
