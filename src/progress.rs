//! A bar on stderr for work that turns out to be long. It shows only on a terminal.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(500);

/// One bar shows at a time.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// For a command that has the screen to itself.
pub fn hide_always() {
    IS_TAKEN.store(true, Relaxed);
}

pub struct Progress {
    bar: ProgressBar,
    /// Decided once the work has taken [`DELAY`].
    is_shown: OnceLock<bool>,
}

impl Progress {
    pub fn new(label: &'static str, steps: usize) -> Self {
        let style = ProgressStyle::with_template("{msg} {bar:40} {percent}%, {eta} left");
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden())
            .with_style(style.expect("the template is fixed"))
            .with_message(label);
        Self { bar, is_shown: OnceLock::new() }
    }

    pub fn advance(&self) {
        if self.bar.elapsed() >= DELAY {
            self.is_shown.get_or_init(|| {
                let is_free = !IS_TAKEN.swap(true, Relaxed);
                if is_free {
                    self.bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                is_free
            });
        }
        self.bar.inc(1);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        if self.is_shown.get() == Some(&true) {
            IS_TAKEN.store(false, Relaxed);
        }
    }
}
