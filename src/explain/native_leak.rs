//! Driver memory that nothing releases.

use vramwhy_format::Kind as Memory;

use super::rate;
use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::native_leak::NativeLeak;
use crate::units::{counted, duration, seconds, size};

pub fn words(diagnosis: &Diagnosis, evidence: &NativeLeak) -> Wording {
    let NativeLeak { api, library, memory, calls, bytes, .. } = evidence;
    let mut words = Wording::titled(match evidence.quiet_us {
        Some(_) => "driver memory from one burst was never released",
        None if evidence.has_cycles => "driver memory is lost on every cycle",
        None => "one line keeps allocating, and nothing is freed",
    });
    let amount = match memory {
        Memory::Context if *bytes == 0 => String::new(),
        Memory::Context => format!(": up to {} in all", size(*bytes)),
        _ => format!(": {}, {} a cycle", size(*bytes), size(bytes / calls)),
    };
    words.say(format!("{} to {api} by {library} were never released{amount}.", counted(*calls, "call")));
    rate::describe(&mut words, diagnosis);
    if !memory.is_on_card() && *memory != Memory::Context {
        words.say("This is host or managed memory, and not part of the card's sum.");
    }
    let mut fix = format!("Call {} for each of them, on every path.", release_for(api, *memory));
    if evidence.is_unmapped {
        words.say("They have been unmapped, but a handle to each is still held.");
        fix = "Call cuMemRelease once for the cuMemCreate, and once more for each \
               cuMemRetainAllocationHandle. Releasing straight after cuMemMap is allowed."
            .into();
    } else if !evidence.has_cycles {
        words.say("If they are all needed at once, this is no leak, and the data does not fit.");
    }
    if let Some(quiet) = evidence.quiet_us {
        let quiet = duration(seconds(quiet));
        words.say(format!("None came in the {quiet} that followed, so this may only be setting up."));
    }
    words.with_fix(fix)
}

fn release_for(api: &str, kind: Memory) -> &'static str {
    match (kind, api.starts_with("cuda")) {
        (Memory::Physical, _) => "cuMemUnmap and cuMemRelease",
        (Memory::Context, _) => "cuCtxDestroy",
        (Memory::Pooled | Memory::Graph, true) => "cudaFreeAsync",
        (Memory::Pooled | Memory::Graph, false) => "cuMemFreeAsync",
        (Memory::Array, true) => "cudaFreeArray",
        (Memory::Array, false) => "cuArrayDestroy",
        (Memory::Pinned, true) => "cudaFreeHost",
        (Memory::Pinned, false) => "cuMemFreeHost",
        (Memory::Registered, true) => "cudaHostUnregister",
        (Memory::Registered, false) => "cuMemHostUnregister",
        (_, true) => "cudaFree",
        (_, false) => "cuMemFree",
    }
}
