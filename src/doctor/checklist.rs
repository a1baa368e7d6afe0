//! The doctor's output: a row for each check, in 80 columns.

use anyhow::Result;

use crate::output::print_text;
use crate::report::Page;

const MARGIN: usize = 16;

/// From the best to the worst.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    #[default]
    Works,
    /// Not here, or not tested. Neither is a fault.
    Absent,
    Limited,
    Failed,
}

#[derive(Default)]
pub struct Checklist {
    pub worst: Status,
}

impl Checklist {
    pub fn add(&mut self, status: Status, subject: &str, text: &str) -> Result<()> {
        self.worst = self.worst.max(status);
        print_text(row(status, subject, text))
    }

    /// Returns whether no check failed.
    pub fn conclude(self, text: &str) -> Result<bool> {
        let mut page = Page::default();
        page.paragraph(0, text);
        print_text(format!("\n{}", page.finish()))?;
        Ok(self.worst != Status::Failed)
    }
}

fn row(status: Status, subject: &str, text: &str) -> String {
    let mut page = Page::default();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        page.paragraph(MARGIN, &line.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    let mark = match status {
        Status::Works => "ok",
        Status::Absent => "-",
        Status::Limited => "limit",
        Status::Failed => "FAIL",
    };
    format!("{:MARGIN$}{}\n", format!("{mark:7}{subject}"), page.finish().trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::WIDTH;

    #[test]
    fn a_row_fits_the_screen_and_loses_nothing() {
        let path = "/long".repeat(30) + &"é".repeat(150);
        let text = row(Status::Failed, "Driver", &format!("cannot load {path}\n\n\x1b[2J"));
        assert!(text.starts_with("FAIL   Driver   cannot load\n"), "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= WIDTH), "{text}");
        assert!(text.split_whitespace().collect::<String>().ends_with(&format!("{path}\\u{{1b}}[2J")));
    }
}
