//! JSON Lines. Every row has every column. Columns may be added, and are never removed or renamed.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::block::{Block, Level};
use super::range::{Action, Entry, Refusal};
use super::selection::Selection;
use crate::model::{Names, Site};
use crate::report::json;
use crate::report::rows::memory_name;
use crate::trace::Origin;
use crate::units::seconds;

#[derive(Serialize, Default)]
struct Row<'a> {
    sequence: u64,
    time_seconds: f64,
    unix_seconds: f64,
    host: &'a str,
    pid: u32,
    rank: Option<u32>,
    device: Option<u32>,
    event: &'static str,
    restated: bool,
    layer: Option<&'static str>,
    id: Option<u64>,
    address: Option<u64>,
    bytes: Option<u64>,
    delta_bytes: i64,
    requested_bytes: Option<u64>,
    free_bytes: Option<u64>,
    since_seconds: Option<f64>,
    memory: Option<&'static str>,
    stream: Option<u64>,
    code: Option<u32>,
    api: Option<&'a str>,
    library: Option<&'a str>,
    backward: bool,
    file: Option<&'a str>,
    line: Option<u32>,
    function: Option<&'a str>,
}

/// What an origin is called, kept because looking it up takes far longer than writing a row.
struct Caller {
    api: String,
    library: String,
    backward: bool,
    site: Option<Site>,
}

fn of_block<'a>(event: &'static str, block: &Block, sign: i64) -> Row<'a> {
    let layer = match block.level {
        _ if !block.is_on_card => "apart",
        Level::Tensor => "tensor",
        Level::Segment => "segment",
        Level::Driver => "driver",
    };
    Row {
        event,
        device: block.device,
        layer: Some(layer),
        id: Some(block.id),
        address: Some(block.address),
        bytes: Some(block.size),
        delta_bytes: sign * block.size as i64,
        requested_bytes: block.requested,
        since_seconds: Some(seconds(block.born)),
        memory: memory_name(block.kind),
        stream: block.stream,
        ..Row::default()
    }
}

/// The columns that depend on the action, and the call behind it.
fn describe<'a>(action: Action) -> Option<(Row<'a>, Option<Origin>)> {
    let blank = Row::default();
    Some(match action {
        // Managed memory that a pluggable allocator gave PyTorch has its row already.
        Action::Alloc(block) | Action::Free(block) if block.level == Level::Segment && !block.is_on_card => {
            return None;
        }
        Action::Alloc(block) => (of_block("alloc", &block, 1), Some(block.origin)),
        Action::Free(block) => (of_block("free", &block, -1), Some(block.origin)),
        Action::Failure(failure, refusal) => {
            let row = Row {
                event: match refusal {
                    Refusal::OutOfMemory => "oom",
                    Refusal::Attempt => "allocator-attempt",
                    Refusal::Other => "failure",
                },
                device: failure.device,
                requested_bytes: failure.size,
                free_bytes: failure.free,
                memory: memory_name(failure.kind),
                stream: failure.stream,
                code: Some(failure.code),
                ..blank
            };
            (row, Some(failure.origin))
        }
        Action::Reading(reading) => {
            let (device, bytes, free_bytes) = (Some(reading.device), Some(reading.total), Some(reading.free));
            (Row { event: "measure", device, bytes, free_bytes, ..blank }, None)
        }
        Action::Backward(python) => {
            (Row { event: "backward", ..blank }, Some(Origin { python, ..Origin::default() }))
        }
        Action::PythonShutdown => (Row { event: "python-shutdown", ..blank }, None),
        Action::Gap(since) => (Row { event: "gap", since_seconds: Some(seconds(since)), ..blank }, None),
    })
}

pub fn write(selections: &mut [Selection<'_>], out: &mut dyn Write) -> io::Result<()> {
    let mut sequence = 0;
    let mut line = Vec::new();
    for selection in selections {
        let process = selection.process;
        let who = &process.identity;
        let names = Names::new(process);
        let look_up = |origin: &Origin| Caller {
            api: names.api(origin),
            library: names.library(origin),
            backward: names.is_backward(origin.python),
            site: names.site(origin),
        };
        let mut callers = FxHashMap::default();
        selection.read(|Entry { action, time, is_restated, .. }| {
            let Some((row, origin)) = describe(action) else { return Ok(()) };
            let caller = origin.map(|origin| &*callers.entry(origin).or_insert_with_key(look_up));
            let site = caller.and_then(|caller| caller.site.as_ref());
            let row = Row {
                sequence,
                time_seconds: seconds(time),
                unix_seconds: seconds(who.started_us.saturating_add(time)),
                host: &who.host,
                pid: who.pid,
                rank: process.rank(),
                restated: is_restated,
                api: caller.map(|caller| caller.api.as_str()).filter(|api| !api.is_empty()),
                library: caller.map(|caller| caller.library.as_str()),
                backward: caller.is_some_and(|caller| caller.backward),
                file: site.map(|site| site.file.as_str()),
                line: site.and_then(|site| site.line),
                function: site.map(|site| site.function.as_str()),
                ..row
            };
            sequence += 1;
            json::write_line(out, &row, &mut line)
        })?;
    }
    Ok(())
}
