//! The sentences of a finding, while they are being written.

use serde::Serialize;

/// The advice that people usually get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum UsualRemedy {
    EmptyCache,
    ExpandableSegments,
    SmallerBatch,
}

#[derive(Debug, Default)]
pub struct Wording {
    pub title: String,
    pub summary: Vec<String>,
    pub fix: String,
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
