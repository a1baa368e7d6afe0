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

    /// The content of the file with this index. `flags` are those of [`Header`].
    pub fn to_bytes(&self, index: u32, flags: u64) -> Vec<u8> {
        let (ledger, events) = self.body.split_at(self.ledger_len);
        let ledger = Mark::default().after(ledger);
        let header = Header { index, ledger, committed: ledger.after(events), flags };
        [&header.to_bytes(), &self.body[..]].concat()
    }
}
