//! Gives return addresses their functions, files and lines, from the binaries on this machine.

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use serde::{Deserialize, Serialize};

use super::Module;
use super::file_age::last_change_us;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

thread_local! {
    /// It keeps each binary's parsed tables, and cannot be shared between threads.
    static SYMBOLIZER: Symbolizer = Symbolizer::new();
}

fn is_unchanged(module: &Module, started_us: u64) -> bool {
    if !module.path.is_file() {
        return false;
    }
    if module.build_id.is_empty() {
        return last_change_us(&module.path).is_some_and(|changed_us| changed_us <= started_us);
    }
    blazesym::helper::read_elf_build_id(&module.path).is_ok_and(|id| id.as_deref() == Some(&module.build_id))
}

/// The functions at a return address, innermost first: several where calls were inlined.
/// Empty if the binary is missing, or has been rebuilt since `started_us`.
pub fn resolve(module: &Module, offset: u64, started_us: u64) -> Vec<Symbol> {
    if !is_unchanged(module, started_us) {
        return Vec::new();
    }
    // A return address is the instruction after the call, which may be on a later line.
    let call = Input::VirtOffset(offset.saturating_sub(1));
    let symbol = |function: &str, place: Option<&CodeInfo<'_>>| Symbol {
        function: function.to_owned(),
        file: place.map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line),
    };
    SYMBOLIZER.with(|symbolizer| {
        let found = symbolizer.symbolize_single(&Source::Elf(Elf::new(&module.path)), call);
        let Some(outer) = found.ok().and_then(|found| found.into_sym()) else { return Vec::new() };
        let inlined = outer.inlined.iter().rev().map(|inner| symbol(&inner.name, inner.code_info.as_ref()));
        inlined.chain([symbol(&outer.name, outer.code_info.as_deref())]).collect()
    })
}
