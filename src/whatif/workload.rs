//! One GPU's ops, which can be played to simulations as often as need be.

use super::extract::{OpExtractor, Totals};
use super::op::Batch;
use super::op_writer::OpWriter;
use super::simulation::{Simulation, play_all};
use super::source::Source;
use crate::model::Process;

pub struct Workload<'a> {
    process: &'a mut Process,
    pub source: Source,
    first_batch: Option<Batch>,
    is_all_kept: bool,
    totals: Totals,
}

impl<'a> Workload<'a> {
    pub fn new(process: &'a mut Process, source: Source) -> Self {
        Self { process, source, first_batch: None, is_all_kept: false, totals: Totals::default() }
    }

    /// The totals cover the whole workload if any simulation got to its end. A new gap is added to the
    /// process's.
    pub fn play(&mut self, simulations: &mut [Simulation]) -> Totals {
        if let Some(batch) = &self.first_batch {
            play_all(simulations, batch);
            if self.is_all_kept || simulations.iter().all(Simulation::has_ended) {
                return self.totals.clone();
            }
        }
        let mut extractor =
            OpExtractor::new(&self.source, OpWriter::new(simulations, self.first_batch.take()));
        let ledger = self.process.retrace(|visit| extractor.visit(visit));
        let (totals, writer) = extractor.finish(&ledger);
        self.process.gaps.extend(totals.new_gap.map(|end| (end, end)));
        let (first_batch, is_all_kept) = writer.finish();
        self.first_batch = Some(first_batch);
        self.is_all_kept = is_all_kept;
        self.totals = totals.clone();
        totals
    }
}
