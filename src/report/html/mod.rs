//! The report as one page, which works offline and is small enough to mail.
//!
//! The verdict is plain markup. All else is data for the scripts in `assets/`, packed lane by lane, a
//! lane being one process on one GPU. A browser unpacks only the lane that is being looked at.

mod bands;
mod blame;
mod card;
mod detail;
mod document;
mod flame;
mod holders;
mod index;
mod lane;
mod moment;
mod segments;
mod timeline;
mod verdict;

use super::Options;
use super::value::Report;
use crate::model::{Job, Process};
use crate::trace::Lookup;
use detail::Detail;
use document::Document;
use lane::Lane;

/// The lanes that matter most may each take this share of the room, however many others wait.
const FAVOURED: (usize, usize) = (3, 12);
/// No lane fits in less.
const LEAST_USEFUL: usize = 1000;

/// `report` must have been built from `job` with `options`.
pub fn render(job: &Job, lookup: &mut Lookup, report: &Report, options: Options) -> String {
    let processes: Vec<&Process> = job.processes.iter().filter(|it| options.includes(it)).collect();
    let mut document = Document::new(report);
    let entries = index::write(&mut document, report, &processes);
    let (mut done, mut detail) = (0, Detail::FULL);
    for of_process in entries.chunk_by(|one, next| one.process == next.process) {
        if document.room() < LEAST_USEFUL {
            break;
        }
        let process = processes[of_process[0].process];
        let devices: Vec<_> = of_process.iter().filter_map(|it| Some((it.device?, it.blame.lines))).collect();
        let mut timelines = timeline::trace(process, &devices, lookup, options).into_iter();
        for entry in of_process {
            let lane = Lane::gather(process, entry, timelines.next(), report, lookup, options);
            let sharers = if done < FAVOURED.0 { FAVOURED.1 } else { usize::MAX };
            let share = document.room() / sharers.min(entries.len() - done);
            // Lanes tend to be alike, so the search begins near where the last one ended.
            detail = detail.finer();
            loop {
                let packed = document::pack(&lane.view(detail));
                match detail.coarser().filter(|_| packed.len() > share) {
                    Some(coarser) => detail = coarser,
                    None => break document.add_if_it_fits(&entry.id, &packed),
                }
            }
            done += 1;
        }
    }
    document.finish()
}
