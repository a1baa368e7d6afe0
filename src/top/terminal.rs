//! The loop that draws the screen and reads keys, and the threads that feed it.
//!
//! Files are read on other threads, which are never waited for, so a key always acts at once.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::findings::{Diagnoser, Findings};
use super::screen::{Move, Screen};
use super::view::{View, Viewer};
use crate::model::live::{LiveJob, Progress};
use crate::sys::{self, SignalSet};

/// After each round a reader rests this long, or this many times as long as the round took.
const VIEW_PAUSE: (Duration, u32) = (Duration::from_millis(250), 4);
const FINDINGS_PAUSE: (Duration, u32) = (Duration::from_secs(2), 20);
/// One slow round, such as the first, must not delay the next refresh for long.
const LONGEST_VIEW_PAUSE: Duration = Duration::from_secs(3);

enum Message {
    View(View),
    Findings(Findings),
    Input(Event),
    Signal(c_int),
    Failed(anyhow::Error),
}

pub fn watch(folder: PathBuf) -> Result<()> {
    crate::progress::hide_always();

    // Blocked before any thread starts, so that none of them can end us with the terminal still raw.
    let signals = SignalSet::of(&sys::INTERRUPTS);
    signals.block();
    let mut terminal = ratatui::try_init()
        .inspect_err(|_| drop(ratatui::try_restore()))
        .context("cannot use the terminal")?;
    let outcome = show(&mut terminal, folder, signals);
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    // Its destructor panics if the terminal has gone.
    std::mem::forget(terminal);
    if let Some(signal) = outcome? {
        sys::die_of(signal);
    }
    Ok(())
}

/// Returns the signal that ended it, if one did.
fn show(terminal: &mut DefaultTerminal, folder: PathBuf, signals: SignalSet) -> Result<Option<c_int>> {
    let mut screen = Screen::new(&folder, std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));
    let messages = start_threads(folder, signals);
    loop {
        terminal.draw(|frame| screen.draw(frame)).context("cannot write to the terminal")?;
        // The ages on the screen move on even while the readers are silent.
        let first = messages.recv_timeout(Duration::from_secs(1)).ok();
        for message in first.into_iter().chain(messages.try_iter()) {
            match message {
                Message::View(view) => screen.view = Some(view),
                Message::Findings(findings) => screen.findings = findings,
                Message::Input(Event::Key(key)) if is_quit(key) => return Ok(None),
                Message::Input(Event::Key(key)) => {
                    if let Some(movement) = movement(key) {
                        screen.select(movement);
                    }
                }
                Message::Input(_) => {}
                Message::Signal(signal) => return Ok(Some(signal)),
                Message::Failed(error) => return Err(error),
            }
        }
    }
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q' | 'Q') | KeyCode::Esc)
        || (key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL))
}

fn movement(key: KeyEvent) -> Option<Move> {
    Some(match key.code {
        KeyCode::Up | KeyCode::Char('k') => Move::By(-1),
        KeyCode::Down | KeyCode::Char('j') => Move::By(1),
        KeyCode::PageUp => Move::Pages(-1),
        KeyCode::PageDown => Move::Pages(1),
        KeyCode::Home | KeyCode::Char('g') => Move::By(isize::MIN),
        KeyCode::End | KeyCode::Char('G') => Move::By(isize::MAX),
        _ => return None,
    })
}

fn start_threads(folder: PathBuf, signals: SignalSet) -> Receiver<Message> {
    let (screen, messages) = crossbeam_channel::unbounded();
    let (diagnoser, progress) = crossbeam_channel::unbounded();
    let same_folder = folder.clone();
    spawn(&screen, move |screen| follow(&folder, screen, &diagnoser));
    spawn(&screen, move |screen| keep_diagnosing(&same_folder, screen, &progress));
    spawn(&screen, |screen| {
        loop {
            let input = event::read().context("cannot read from the terminal");
            screen.send(input.map_or_else(Message::Failed, Message::Input)).ok()?;
        }
    });
    spawn(&screen, move |screen| screen.send(Message::Signal(signals.wait())).ok());
    messages
}

/// `work` returns when nobody listens any more. If it panics, the screen must not freeze on old figures.
fn spawn(screen: &Sender<Message>, work: impl FnOnce(&Sender<Message>) -> Option<()> + Send + 'static) {
    let screen = screen.clone();
    thread::spawn(move || {
        if catch_unwind(AssertUnwindSafe(|| work(&screen))).is_err() {
            let _ = screen.send(Message::Failed(anyhow!("top has failed. Try `vramwhy report`.")));
        }
    });
}

fn pause((least, factor): (Duration, u32), began: Instant) -> Duration {
    least.max(began.elapsed() * factor)
}

fn follow(folder: &Path, screen: &Sender<Message>, diagnoser: &Sender<Progress>) -> Option<()> {
    let mut job = LiveJob::new(folder);
    let mut viewer = Viewer::default();
    let mut sent = Progress::default();
    loop {
        let began = Instant::now();
        job.refresh();
        screen.send(Message::View(viewer.view(&mut job))).ok()?;
        if job.progress() != sent {
            sent = job.progress();
            diagnoser.send(sent.clone()).ok()?;
        }
        if !job.has_backlog() {
            thread::sleep(pause(VIEW_PAUSE, began).min(LONGEST_VIEW_PAUSE));
        }
    }
}

fn keep_diagnosing(folder: &Path, screen: &Sender<Message>, progress: &Receiver<Progress>) -> Option<()> {
    let mut diagnoser = Diagnoser::default();
    let mut diagnosed = Progress::default();
    let mut due = Instant::now();
    loop {
        let mut latest = progress.recv().ok()?;
        while !latest.has_milestone_since(&diagnosed) {
            match progress.recv_deadline(due) {
                Ok(later) => latest = later,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return None,
            }
        }
        diagnosed = progress.try_iter().last().unwrap_or(latest);
        let began = Instant::now();
        screen.send(Message::Findings(diagnoser.diagnose(folder))).ok()?;
        due = Instant::now() + pause(FINDINGS_PAUSE, began);
    }
}
