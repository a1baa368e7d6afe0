//! Symbols and source lines. `vramwhy run` saves them in the folder, so that a copy of it reads the
//! same anywhere. Without that they come from this machine's files, if those have not changed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use vramwhy_format::{file_name, mask_string};

use super::file_age::last_change_us;
use super::packages::Packages;
use super::side_file::{read_side_file, write_privately};
use super::symbols::resolve;
use super::{Identity, Module, Symbol};
use crate::clock::now_us;

const LONGEST_LINE: usize = 200;
/// More than is kept, so that a secret which the cut falls in is seen whole.
const LONGEST_MASKED: usize = 1000;
const LARGEST_SOURCE_FILE: u64 = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    /// By module, then by offset.
    symbols: BTreeMap<String, BTreeMap<u64, Vec<Symbol>>>,
    /// By file, then by line.
    lines: BTreeMap<String, BTreeMap<u32, String>>,
    /// The installed package of each Python file that lies outside `site-packages`.
    #[serde(default)]
    packages: BTreeMap<String, Option<String>>,
    /// When each of those files is known to have had that text. An earlier release did not say.
    #[serde(default)]
    unchanged: BTreeMap<String, RangeInclusive<u64>>,
}

struct SourceFile {
    /// From its last change until it was read, in microseconds of Unix time.
    unchanged: RangeInclusive<u64>,
    lines: Vec<String>,
}

impl SourceFile {
    fn read(path: &Path) -> Option<Self> {
        // Opening a pipe would wait for ever.
        path.metadata().ok().filter(|about| about.is_file() && about.len() <= LARGEST_SOURCE_FILE)?;
        let read_us = now_us();
        let content = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
        let lines =
            content.trim_start_matches('\u{feff}').lines().map(|text| text.trim().to_owned()).collect();
        // The time is taken after the text, so that an edit between the two is noticed.
        Some(Self { unchanged: last_change_us(path)?..=read_us, lines })
    }
}

fn quote(line: &str) -> String {
    let start: String = line.chars().take(LONGEST_MASKED).collect();
    mask_string(&start).chars().take(LONGEST_LINE).collect()
}

#[derive(Default)]
pub struct Lookup {
    folder: PathBuf,
    /// By the id of the run, which is empty for processes started without `vramwhy run`.
    runs: BTreeMap<String, Saved>,
    packages: Packages,
    files: FxHashMap<PathBuf, Option<SourceFile>>,
}

impl Lookup {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..Self::default() }
    }

    fn saved<'a>(runs: &'a mut BTreeMap<String, Saved>, folder: &Path, run: &str) -> &'a mut Saved {
        runs.entry(run.to_owned()).or_insert_with(|| {
            let bytes = read_side_file(&folder.join(file_name::saved_names(run))).unwrap_or_default();
            let mut saved: Saved = serde_json::from_slice(&bytes).unwrap_or_default();
            // An earlier release masked no source.
            saved.lines.values_mut().flat_map(BTreeMap::values_mut).for_each(|line| *line = quote(line));
            saved
        })
    }

    pub fn symbols(&mut self, run: &str, process: &Identity, module: &Module, offset: u64) -> &[Symbol] {
        let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let saved = Self::saved(&mut self.runs, &self.folder, run);
        let known = saved.symbols.entry(format!("{} {build_id}", module.path.display()));
        known.or_default().entry(offset).or_insert_with(|| resolve(module, offset, process.started_us))
    }

    /// People edit a script while it runs, and nothing says when the program read it. So a line is
    /// quoted only if its file has not changed since the program was loaded.
    pub fn source_line(&mut self, run: &str, process: &Identity, file: &str, line: u32) -> Option<String> {
        let path = Path::new(&process.directory).join(file);
        let saved = Self::saved(&mut self.runs, &self.folder, run);
        let key = path.to_string_lossy().into_owned();
        // Two processes of one run may have started on either side of an edit.
        if saved.unchanged.get(&key).is_none_or(|unchanged| unchanged.contains(&process.loaded_us))
            && let Some(text) = saved.lines.get(&key).and_then(|lines| lines.get(&line))
        {
            return Some(text.clone());
        }
        let source = self.files.entry(path.clone()).or_insert_with(|| SourceFile::read(&path));
        // A live view meets processes that started after it read the file.
        let is_stale = |it: &SourceFile| (*it.unchanged.end()..now_us()).contains(&process.loaded_us);
        if source.as_ref().is_some_and(is_stale) {
            *source = SourceFile::read(&path);
        }
        let source = source.as_ref().filter(|source| *source.unchanged.start() <= process.loaded_us)?;
        let text = quote(source.lines.get(line.checked_sub(1)? as usize)?);
        let is_same_text = |known: &RangeInclusive<u64>| known.start() == source.unchanged.start();
        if !run.is_empty() && saved.unchanged.get(&key).is_none_or(is_same_text) {
            // On another node's clock, the process may seem to start after now.
            let until = process.loaded_us.max(*source.unchanged.end());
            saved.unchanged.insert(key.clone(), *source.unchanged.start()..=until);
            saved.lines.entry(key).or_default().insert(line, text.clone());
        }
        Some(text)
    }

    /// A line of a file that is named by its content, and so cannot have been edited.
    pub fn generated_line(&mut self, run: &str, process: &Identity, file: &str, line: u32) -> Option<String> {
        let path = Path::new(&process.directory).join(file);
        let saved = Self::saved(&mut self.runs, &self.folder, run).lines.entry(file.to_owned()).or_default();
        if let Entry::Vacant(place) = saved.entry(line) {
            let source = self.files.entry(path.clone()).or_insert_with(|| SourceFile::read(&path));
            place.insert(quote(source.as_ref()?.lines.get(line.checked_sub(1)? as usize)?));
        }
        saved.get(&line).cloned()
    }

    pub fn package(&mut self, run: &str, process: &Identity, file: &str) -> Option<String> {
        let known = Self::saved(&mut self.runs, &self.folder, run).packages.entry(file.to_owned());
        known.or_insert_with(|| self.packages.of(&Path::new(&process.directory).join(file))).clone()
    }

    /// Saves all that has been looked up for `run`.
    pub fn save(&self, run: &str) -> io::Result<()> {
        let Some(saved) = self.runs.get(run) else { return Ok(()) };
        write_privately(&self.folder.join(file_name::saved_names(run)), &serde_json::to_vec(saved)?)
    }
}
