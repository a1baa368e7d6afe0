//! The sentences of a finding, while they are being written.

use super::finding::{Basis, BatchSizes, NeedRow, Remedy, UsualRemedy};

#[derive(Debug, Default)]
pub struct Wording {
    pub title: String,
    pub summary: Vec<String>,
    pub fix: String,
    pub fix_basis: Basis,
    pub fix_saves: Option<u64>,
    pub other_remedies: Vec<Remedy>,
    pub need_table: Vec<NeedRow>,
    /// The place in `summary` of the sentence that the table repeats.
    pub in_table: Option<usize>,
    pub batch: Option<BatchSizes>,
    pub advice: Vec<String>,
    pub would_not_help: Vec<UsualRemedy>,
}

impl Wording {
    pub fn titled(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    /// Adds a sentence to the summary.
    pub fn say(&mut self, sentence: impl Into<String>) {
        self.summary.push(sentence.into());
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// Adds a sentence of advice, which claims that the program runs out of memory with each of `useless`.
    pub fn advise(&mut self, sentence: impl Into<String>, useless: &[UsualRemedy]) {
        self.advice.push(sentence.into());
        self.would_not_help.extend(useless);
    }
}
