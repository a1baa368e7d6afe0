//! Gives return addresses their functions, files and lines, from the binaries on this machine.

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Module;
use super::file_age::last_change_us;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Default)]
pub struct Symbols {
    symbolizer: Symbolizer,
    /// Whether the file at each module's path is still that module.
    matches: FxHashMap<(std::path::PathBuf, Vec<u8>), bool>,
}

impl Symbols {
    /// The functions at a return address, innermost first: several where calls were inlined.
    /// Empty if the binary is missing, or has been rebuilt since `started_us`.
    pub fn resolve(&mut self, module: &Module, offset: u64, started_us: u64) -> Vec<Symbol> {
        let matches =
            *self.matches.entry((module.path.clone(), module.build_id.clone())).or_insert_with(|| {
                if module.build_id.is_empty() {
                    return module.path.is_file()
                        && last_change_us(&module.path).is_some_and(|changed_us| changed_us <= started_us);
                }
                module.path.is_file()
                    && blazesym::helper::read_elf_build_id(&module.path)
                        .is_ok_and(|id| id.as_deref() == Some(&module.build_id))
            });
        // A return address is the instruction after the call, which may be on a later line.
        let call = Input::VirtOffset(offset.saturating_sub(1));
        let source = Source::Elf(Elf::new(&module.path));
        let found =
            matches.then(|| self.symbolizer.symbolize_single(&source, call).ok()?.into_sym()).flatten();
        let Some(outer) = found else { return Vec::new() };
        let symbol = |function: &str, place: Option<&CodeInfo<'_>>| Symbol {
            function: function.to_owned(),
            file: place.map(|place| place.to_path().to_string_lossy().into_owned()),
            line: place.and_then(|place| place.line),
        };
        let inlined = outer.inlined.iter().rev().map(|inner| symbol(&inner.name, inner.code_info.as_ref()));
        inlined.chain([symbol(&outer.name, outer.code_info.as_deref())]).collect()
    }
}
