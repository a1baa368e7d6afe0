//! Writes a whole chunk in memory, for importers and tests. The shim has its own, which survives a kill.

use crate::header::{Header, Mark};
use crate::record::Encode;

#[derive(Default)]
pub struct ChunkWriter {
    body: Vec<u8>,
    ledger_len: usize,
}

impl ChunkWriter {
    pub fn put(&mut self, record: impl Encode) {
        record.encode(&mut self.body);
    }

    /// The records so far are the opening ledger, and those that follow are events.
    pub fn end_ledger(&mut self) {
        self.ledger_len = self.body.len();
    }

    /// A file has the header's bytes, and then the body.
    pub fn finish(self, index: u32) -> (Header, Vec<u8>) {
        let (ledger, events) = self.body.split_at(self.ledger_len);
        let ledger = Mark::default().after(ledger);
        (Header { index, ledger, committed: ledger.after(events), flags: 0 }, self.body)
    }
}
