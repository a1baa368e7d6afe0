//! One process of an export, and the stretch of it that was asked for.

use std::io;

use super::range::{Bound, End, Entry, Range};
use crate::model::{Ending, Process};
use crate::report::{At, notes};
use crate::units::{duration, process_name, seconds};

pub struct Selection<'a> {
    pub process: &'a Process,
    pub range: Range,
    /// What only reading the events has shown.
    pub late_note: Option<String>,
}

pub fn name(process: &Process) -> String {
    let pid = process.identity.pid;
    match process.rank() {
        Some(rank) if !process.is_snapshot() => format!("rank {rank} (pid {pid})"),
        rank => process_name(rank, pid),
    }
}

fn bound(process: &Process, at: At) -> Result<Bound, String> {
    let devices = process.devices.values();
    let (moment, lack) = match at {
        At::Time(time) => return Ok(Bound::Time(time)),
        At::Oom => {
            (process.failures.last_out_of_memory().map(|it| it.moment), "did not run out of GPU memory")
        }
        At::Peak => {
            let highest = devices.map(|device| device.peak()).rev().max_by_key(|peak| peak.bytes);
            (highest.filter(|peak| peak.bytes > 0).map(|peak| peak.moment), "allocated nothing")
        }
        At::End => (devices.map(|device| device.end).max_by_key(|end| end.position), "never used a GPU"),
    };
    moment.map(Bound::Moment).ok_or_else(|| format!("{} {lack}", name(process)))
}

impl<'a> Selection<'a> {
    /// The error says in words why the process has no such stretch.
    pub fn new(process: &'a Process, from: Option<At>, to: Option<At>) -> Result<Self, String> {
        let resolve = |at: Option<At>| at.map(|at| bound(process, at)).transpose();
        let range = Range { from: resolve(from)?, to: resolve(to)? };
        let (start, end) = (range.from.map_or(0, Bound::time), range.to.map_or(u64::MAX, Bound::time));
        let who = name(process);
        let in_words = |time| duration(seconds(time));
        if start > process.duration {
            let last = in_words(process.duration);
            return Err(format!("the last event of {who} is at {last}, before the range begins"));
        }
        if start > end {
            let (start, end) = (in_words(start), in_words(end));
            return Err(format!("for {who}, the range would begin at {start} and end at {end}"));
        }
        Ok(Self { process, range, late_note: None })
    }

    pub fn notes(&self, is_one_of_many: bool) -> Vec<String> {
        let mut notes = notes::of_process(self.process);
        if self.process.ending == Ending::Running {
            notes.push("The process is still running, so this is its recording so far.".to_owned());
        }
        let whose = if is_one_of_many { format!("{}: ", name(self.process)) } else { String::new() };
        notes.into_iter().map(|note| format!("{whose}{note}")).collect()
    }

    pub fn read(&mut self, take: impl FnMut(Entry<'_>) -> io::Result<()>) -> io::Result<End> {
        let end = self.range.read(self.process, take)?;
        if end.is_in_gap {
            let shown = format!("{} is shown up to {}", name(self.process), duration(seconds(end.time)));
            self.late_note = Some(format!("The range ends among events that are missing, so {shown}."));
        }
        Ok(end)
    }
}
