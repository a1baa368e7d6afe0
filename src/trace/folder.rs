//! What a folder holds: a series of chunks for each process, and a note for each `vramwhy run`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use anyhow::{Result, anyhow, bail};
use vramwhy_format::{ChunkName, file_name, identity, variable};

use super::side_file::read_side_file;
use super::{Chunk, ChunkError, Lookup, RunRecord, Sample};

/// The chunk files of one process, in order. Some may be missing.
#[derive(Default)]
pub struct Series {
    pub folder: PathBuf,
    pub chunks: Vec<ChunkName>,
    /// One for all the processes of the folder.
    pub lookup: Arc<Mutex<Lookup>>,
    /// The only chunk, if it was made from a snapshot.
    imported: Option<Chunk>,
}

impl Series {
    pub fn imported(chunk: Chunk) -> Self {
        let chunks = vec![ChunkName::first(b"snapshot", 0, 0).with_index(chunk.header.index)];
        Self { chunks, imported: Some(chunk), ..Self::default() }
    }

    pub fn read(&self, index: u32) -> Result<Chunk, ChunkError> {
        match &self.imported {
            Some(chunk) if chunk.header.index == index => Ok(chunk.clone()),
            Some(_) => Err(ChunkError::Absent),
            None => {
                Chunk::read(&self.folder, &self.chunks.first().ok_or(ChunkError::Absent)?.with_index(index))
            }
        }
    }

    /// The id of the `vramwhy run` that started the process: empty if none did, and `None` if the
    /// first chunk cannot be read.
    pub fn run(&self) -> Option<String> {
        Some(Chunk::read(&self.folder, self.chunks.first()?).ok()?.setting(variable::RUN).unwrap_or_default())
    }
}

pub struct Folder {
    pub path: PathBuf,
    pub series: Vec<Series>,
    pub runs: Vec<RunRecord>,
    sample_files: Vec<String>,
    /// What could not be read, in words.
    pub problems: Vec<String>,
}

const HOW_TO_RECORD: &str = "Record a run with `vramwhy run -o DIR -- python train.py`.";

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let entries = fs::read_dir(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("{shown} does not exist.\n{HOW_TO_RECORD}"),
            io::ErrorKind::NotADirectory => {
                anyhow!("{shown} is a file. Name the folder that a run was recorded in.")
            }
            _ => anyhow!("cannot read {shown}: {error}"),
        })?;
        let mut names: Vec<String> =
            entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort();
        let folder = Self::from_names(path, &names);
        if !folder.series.is_empty() || !folder.runs.is_empty() {
            return Ok(folder);
        }
        if let Some(problem) = folder.problems.first() {
            bail!("{problem}");
        }
        if names.is_empty() {
            bail!(
                "{shown} is empty: no process has recorded in it.\n\
                 A process that never uses CUDA leaves no file. {HOW_TO_RECORD}"
            );
        }
        match names.iter().rev().map(|name| path.join(name)).find(|inner| holds_recording(inner)) {
            Some(inner) => {
                bail!("{shown} holds runs but is not one. Try `vramwhy report {}`.", inner.display())
            }
            None => bail!("{shown} holds no vramwhy recording (no .vw files).\n{HOW_TO_RECORD}"),
        }
    }

    pub fn of_imports(path: &Path, series: Vec<Series>) -> Self {
        Self { series, ..Self::from_names(path, &[]) }
    }

    fn from_names(path: &Path, names: &[String]) -> Self {
        let mut by_process = BTreeMap::<String, Vec<ChunkName>>::new();
        let mut runs = Vec::new();
        let mut problems = Vec::new();
        for name in names {
            if let Some(chunk) = ChunkName::parse(name) {
                by_process.entry(chunk.process.clone()).or_default().push(chunk);
            } else if file_name::is_run_record(name) {
                let file = path.join(name);
                match read_side_file(&file).and_then(|bytes| RunRecord::parse(&bytes)) {
                    Ok(run) => runs.push(run),
                    Err(error) => problems.push(format!("Cannot read {}: {error}.", file.display())),
                }
            }
        }
        let lookup = Arc::new(Mutex::new(Lookup::new(path)));
        let into_series = |mut chunks: Vec<ChunkName>| {
            chunks.sort();
            Series { folder: path.to_owned(), chunks, lookup: lookup.clone(), imported: None }
        };
        Self {
            path: path.to_owned(),
            series: by_process.into_values().map(into_series).collect(),
            runs,
            problems,
            sample_files: names.iter().filter(|name| file_name::is_samples(name)).cloned().collect(),
        }
    }

    /// Leaves out the processes and samples of other nodes.
    pub fn narrow_to_this_node(&mut self) {
        let prefix = file_name::host_prefix(&identity::host_name());
        self.series.retain(|series| series.chunks[0].process.starts_with(&prefix));
        self.sample_files.retain(|name| name.starts_with(&prefix));
    }

    /// What NVML said. A line that a kill cut short is passed over.
    pub fn samples(&self) -> Vec<Sample> {
        let files = self.sample_files.iter().filter_map(|name| read_side_file(&self.path.join(name)).ok());
        let parse = |line: &[u8]| serde_json::from_slice(line).ok();
        files.flat_map(|file| Vec::from_iter(file.split(|&byte| byte == b'\n').filter_map(parse))).collect()
    }
}

pub fn holds_recording(folder: &Path) -> bool {
    let mut names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.any(|name| {
        name.to_str().is_some_and(|name| ChunkName::parse(name).is_some() || file_name::is_run_record(name))
    })
}
