//! Symbols and source lines. `vramwhy run` saves them in the folder, so that a copy of it reads the
//! same anywhere. Without that they come from this machine's files, if those have not changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::limits::read_note;
use super::packages::Packages;
use super::symbols::{Symbols, is_unchanged_since};
use super::{Identity, Module, Symbol};
use crate::launch::write_privately;

const LONGEST_LINE: usize = 200;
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
}

pub struct Lookup {
    folder: PathBuf,
    /// By the id of the run, which is empty for processes started without `vramwhy run`.
    runs: BTreeMap<String, Saved>,
    symbols: Symbols,
    packages: Packages,
    files: FxHashMap<PathBuf, Vec<String>>,
}

fn saved_file(folder: &Path, run: &str) -> PathBuf {
    folder.join(format!("{}.names.json", run.replace('/', "_")))
}

impl Lookup {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            runs: BTreeMap::new(),
            symbols: Symbols::default(),
            packages: Packages::default(),
            files: FxHashMap::default(),
        }
    }

    fn saved<'a>(runs: &'a mut BTreeMap<String, Saved>, folder: &Path, run: &str) -> &'a mut Saved {
        runs.entry(run.to_owned()).or_insert_with(|| {
            let bytes = read_note(&saved_file(folder, run)).unwrap_or_default();
            serde_json::from_slice(&bytes).unwrap_or_default()
        })
    }

    pub fn symbols(&mut self, run: &str, process: &Identity, module: &Module, offset: u64) -> &[Symbol] {
        let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let known = Self::saved(&mut self.runs, &self.folder, run)
            .symbols
            .entry(format!("{} {build_id}", module.path.display()));
        known
            .or_default()
            .entry(offset)
            .or_insert_with(|| self.symbols.resolve(module, offset, process.started_us))
    }

    pub fn source_line(&mut self, run: &str, process: &Identity, file: &str, line: u32) -> Option<String> {
        let path = Path::new(&process.directory).join(file);
        let saved = &mut Self::saved(&mut self.runs, &self.folder, run).lines;
        let key = path.to_string_lossy().into_owned();
        if let Some(text) = saved.get(&key).and_then(|lines| lines.get(&line)) {
            return Some(text.clone());
        }
        // People edit a script while it runs. Quoting the new text would point at the wrong code.
        if !is_unchanged_since(&path, process.started_us) || path.metadata().ok()?.len() > LARGEST_SOURCE_FILE
        {
            return None;
        }
        let lines = self.files.entry(path).or_insert_with_key(|path| {
            let content = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
            content
                .trim_start_matches('\u{feff}')
                .lines()
                .map(|text| text.trim().chars().take(LONGEST_LINE).collect())
                .collect()
        });
        let text = lines.get(line.checked_sub(1)? as usize)?;
        if !run.is_empty() {
            saved.entry(key).or_default().insert(line, text.clone());
        }
        Some(text.clone())
    }

    pub fn package(&mut self, run: &str, process: &Identity, file: &str) -> Option<String> {
        let known = Self::saved(&mut self.runs, &self.folder, run).packages.entry(file.to_owned());
        known.or_insert_with(|| self.packages.of(&Path::new(&process.directory).join(file))).clone()
    }

    /// Saves all that has been looked up for `run`.
    pub fn save(&self, run: &str) -> io::Result<()> {
        let Some(saved) = self.runs.get(run) else { return Ok(()) };
        write_privately(&saved_file(&self.folder, run), &serde_json::to_vec(saved)?)
    }
}
