//! One GPU's steps, which can be played to trials as often as need be.

use super::source::Source;
use super::step::Batch;
use super::transcribe::{Totals, Transcriber};
use super::trial::{Trial, play_all};
use super::writer::Writer;
use crate::model::Process;

pub struct Script<'a> {
    process: &'a mut Process,
    pub source: Source,
    first_batch: Option<Batch>,
    is_all_kept: bool,
    totals: Totals,
}

impl<'a> Script<'a> {
    pub fn new(process: &'a mut Process, source: Source) -> Self {
        Self { process, source, first_batch: None, is_all_kept: false, totals: Totals::default() }
    }

    /// The totals cover the whole script if any trial got to its end. A new gap is added to the process's.
    pub fn play(&mut self, trials: &mut [Trial]) -> Totals {
        if let Some(batch) = &self.first_batch {
            play_all(trials, batch);
            if self.is_all_kept || trials.iter().all(Trial::has_ended) {
                return self.totals.clone();
            }
        }
        let mut transcriber = Transcriber::new(&self.source, Writer::new(trials, self.first_batch.take()));
        let ledger = self.process.retrace(|visit| transcriber.visit(visit));
        let (totals, writer) = transcriber.finish(&ledger);
        self.process.gaps.extend(totals.new_gap.map(|end| (end, end)));
        let (first_batch, is_all_kept) = writer.finish();
        (self.first_batch, self.is_all_kept, self.totals) = (Some(first_batch), is_all_kept, totals.clone());
        totals
    }
}
