//! A bar on stderr for work that turns out to be long. It shows only on a terminal.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);

static IS_HIDDEN: AtomicBool = AtomicBool::new(false);

/// For a command that has the screen to itself.
pub fn hide_always() {
    IS_HIDDEN.store(true, Relaxed);
}

pub struct Progress {
    bar: ProgressBar,
    shown: Once,
}

impl Progress {
    pub fn new(label: &'static str, steps: usize) -> Self {
        let style = ProgressStyle::with_template("{msg} {bar:40} {percent}%, {eta} left");
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden())
            .with_style(style.expect("the template is fixed"))
            .with_message(label)
            .with_finish(ProgressFinish::AndClear);
        Self { bar, shown: Once::new() }
    }

    pub fn advance(&self) {
        if self.bar.elapsed() >= PATIENCE && !IS_HIDDEN.load(Relaxed) {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        self.bar.inc(1);
    }
}
