//! pprof's heap profile. It counts tensors, and driver memory outside PyTorch's cache: a segment
//! would count its tensors a second time.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::block::Level;
use super::protobuf::pprof::*;
use super::range::{Action, Bound};
use super::selection::Selection;
use crate::frameworks::Role;
use crate::model::{Breakdown, Moment, Names, Site, Use};
use crate::report::{page, printable};
use crate::trace::Origin;
use crate::units::base_name;

/// The names that Go's heap profiles use, so that pprof's own options work.
const VALUES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];
const ALLOCATED: usize = 0;
const IN_USE: usize = 2;
const ONLY_MAPPING: u64 = 1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    origin: Origin,
    device: u32,
    is_tensor: bool,
    role: Option<Role>,
}

/// The four [`VALUES`] of each sample.
fn sums(selection: &mut Selection<'_>) -> io::Result<BTreeMap<Key, [u64; 4]>> {
    let mut sums = BTreeMap::<Key, [u64; 4]>::new();
    let mut add = |key, column: usize, count, bytes| {
        let values = sums.entry(key).or_default();
        values[column] = values[column].saturating_add_signed(count);
        values[column + 1] = values[column + 1].saturating_add_signed(bytes);
    };
    // What is restated counts as allocated only if it was born in the range, and has not been counted.
    let mut unseen_after = selection.range.from.map(Bound::time);
    // Live driver memory that has been counted, and that the cache may yet claim.
    let mut unclaimed = FxHashMap::<u64, (Key, i64)>::default();
    let end = selection.read(|entry| {
        match entry.action {
            Action::Alloc(block) if block.level == Level::Segment => {
                if let Some((key, size)) = unclaimed.remove(&block.id) {
                    add(key, ALLOCATED, -1, -size);
                }
            }
            Action::Alloc(block) => {
                let is_new = !entry.is_restated || unseen_after.is_none_or(|time| block.born > time);
                let is_tensor = block.level == Level::Tensor;
                let (Some(device), true) = (block.card(), is_new) else { return Ok(()) };
                if !entry.is_restated {
                    unseen_after = Some(entry.time);
                }
                let key = Key { origin: block.origin, device, is_tensor, role: None };
                if !is_tensor {
                    unclaimed.insert(block.id, (key.clone(), block.size as i64));
                }
                add(key, ALLOCATED, 1, block.size as i64);
            }
            Action::Free(block) if block.level == Level::Driver => drop(unclaimed.remove(&block.id)),
            _ => {}
        }
        Ok(())
    })?;
    let holders = selection.process.holders_at(end.position);
    for (&ordinal, device) in &selection.process.devices {
        let live = Breakdown::of(&end.ledger, ordinal, device, &Moment::default(), holders.as_deref());
        for group in live.groups {
            let is_tensor = group.what == Use::Tensors;
            let key = Key { origin: group.origin, device: ordinal, is_tensor, role: group.role };
            add(key, IN_USE, group.count as i64, group.bytes as i64);
        }
    }
    sums.retain(|_, values| *values != [0; 4]);
    Ok(sums)
}

/// Messages that follow one another are read as one, so `part` holds only what is not yet written.
#[derive(Default)]
struct Builder {
    part: Profile,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<(u64, u32), u64>,
}

impl Builder {
    /// pprof prints names to the terminal as they are.
    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.strings.len() as u64;
        self.strings.insert(text.to_owned(), index);
        self.part.string_table.push(printable(text));
        index
    }

    fn text_label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), str: self.string(text), ..Label::default() }
    }

    /// pprof takes `-tagfocus=rank=1` for a number, and drops a label of 0 unless it has a unit.
    fn number_label(&mut self, key: &str, number: u32) -> Label {
        Label { key: self.string(key), str: 0, num: number.into(), num_unit: self.string("count") }
    }

    fn location(&mut self, function: &str, file: &str, line: Option<u32>) -> u64 {
        let (name, filename, line) = (self.string(function), self.string(file), line.unwrap_or(0));
        let id = self.functions.len() as u64 + 1;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            self.part.function.push(Function { id, name, filename });
            id
        });
        let id = self.locations.len() as u64 + 1;
        *self.locations.entry((function_id, line)).or_insert_with(|| {
            let line = Line { function_id, line };
            self.part.location.push(Location { id, mapping_id: ONLY_MAPPING, line });
            id
        })
    }

    /// Innermost first: the call, the native frames that made it, and the Python frames around those.
    fn stack(&mut self, origin: &Origin, names: &Names<'_>) -> Vec<u64> {
        let api = names.api(origin);
        let python = names.frames(origin.python);
        let mut native = names.frames(origin.native);
        if let Some(interpreter) = native.iter().position(Site::is_interpreter)
            && !python.is_empty()
        {
            native.truncate(interpreter);
        }
        let mut stack = Vec::new();
        if !api.is_empty() {
            stack.push(self.location(&api, "", None));
        }
        for site in native {
            let function = match &site.binary {
                Some(binary) if site.function.starts_with("0x") => binary,
                _ => &site.function,
            };
            stack.push(self.location(function, &site.file, site.line));
        }
        for site in python {
            // pprof merges functions by name, and every model has a `forward`.
            let function = format!("{} ({})", site.function, base_name(&site.file));
            stack.push(self.location(&function, &site.file, site.line));
        }
        if stack.is_empty() {
            stack.push(self.location("(no stack)", "", None));
        }
        stack
    }

    fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&std::mem::take(&mut self.part).encode_to_vec())
    }
}

pub fn write(selections: &mut [Selection<'_>], out: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::default();
    let mut out = GzEncoder::new(out, Compression::default());
    builder.string("");
    for (name, unit) in VALUES {
        let value = ValueType { r#type: builder.string(name), unit: builder.string(unit) };
        builder.part.default_sample_type = value.r#type;
        builder.part.sample_type.push(value);
    }
    let first = &selections[0].process.identity;
    builder.part.time_nanos = first.started_us.saturating_mul(1000);
    // This tells pprof that there are no binaries to look for.
    let filename = builder.string(page::command(&first.command).split(' ').next().unwrap_or_default());
    builder.part.mapping.push(Mapping {
        id: ONLY_MAPPING,
        filename,
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
    });

    for selection in selections {
        let process = selection.process;
        let names = Names::new(process);
        for (Key { origin, device, is_tensor, role }, values) in sums(selection)? {
            let mut label = Vec::from_iter(process.rank().map(|rank| builder.number_label("rank", rank)));
            label.push(builder.number_label("pid", process.identity.pid));
            label.push(builder.number_label("device", device));
            label.push(builder.text_label("layer", if is_tensor { "tensor" } else { "driver" }));
            label.push(builder.text_label("library", &names.library(&origin)));
            label.extend(serde_json::to_value(role)?.as_str().map(|role| builder.text_label("role", role)));
            let location_id = builder.stack(&origin, &names);
            builder.part.sample.push(Sample { location_id, value: values.into(), label });
            builder.flush(&mut out)?;
        }
    }
    builder.flush(&mut out)?;
    out.finish().map(drop)
}
