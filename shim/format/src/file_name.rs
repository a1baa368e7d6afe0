//! The name of every file in a run's folder.

use std::fmt;

const CHUNK: &str = ".vw";
const CENSUS: &str = ".holders";
const RUN_RECORD: &str = ".run.json";
const SAVED_NAMES: &str = ".names.json";
const SAMPLES: &str = ".gpus.jsonl";
const SAMPLER_LOCK: &str = ".gpus.lock";
const CLAIMS: &str = ".claims";
const REPORTED: &str = ".reported";
/// A chunk has this extension until its start has been written.
pub const DRAFT_EXTENSION: &str = "new";

/// `HOST-PID-START.INDEX.vw`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkName {
    /// The same for every chunk of one process.
    pub process: String,
    pub index: u32,
}

impl ChunkName {
    /// `started_us` is when recording began, so a process that execs gets a second series.
    pub fn first(host: &[u8], pid: u32, started_us: u64) -> Self {
        Self { process: format!("{}{pid}-{started_us}", host_prefix(host)), index: 0 }
    }

    pub fn with_index(&self, index: u32) -> Self {
        Self { process: self.process.clone(), index }
    }

    /// The file name of this chunk while it is mapped in a spool.
    pub fn in_spool(&self) -> String {
        format!("vramwhy-{self}.spool")
    }

    /// The name of the file that this process's census `number` writes.
    pub fn of_census(&self, number: u32) -> String {
        format!("{}.{number}{CENSUS}", self.process)
    }

    pub fn parse(file_name: &str) -> Option<Self> {
        let (process, index) = file_name.strip_suffix(CHUNK)?.rsplit_once('.')?;
        let name = Self { process: process.to_owned(), index: index.parse().ok()? };
        (is_plain(process) && name.to_string() == file_name).then_some(name)
    }
}

/// How the names of one node's chunks and samples begin.
pub fn host_prefix(host: &[u8]) -> String {
    format!("{}-", plain(host))
}

/// What one `vramwhy run` started, and how that ended.
pub fn run_record(run: &str) -> String {
    format!("{run}{RUN_RECORD}")
}

/// The symbols and source lines that were looked up for a run.
pub fn saved_names(run: &str) -> String {
    format!("{}{SAVED_NAMES}", run.replace('/', "_"))
}

/// The NVML samples that a node is adding to.
pub fn latest_samples(host: &[u8]) -> String {
    format!("{}latest{SAMPLES}", host_prefix(host))
}

/// The samples before those of [`latest_samples`].
pub fn older_samples(host: &[u8]) -> String {
    format!("{}older{SAMPLES}", host_prefix(host))
}

/// The one sampler of a node holds a lock on this file.
pub fn sampler_lock(host: &[u8]) -> String {
    format!("{}latest{SAMPLER_LOCK}", host_prefix(host))
}

/// The file through which one user's processes share the disk. `run` is empty without `vramwhy run`.
pub fn claims(run: &[u8], user: u32) -> String {
    let run = if run.is_empty() { "preloaded".to_owned() } else { plain(run) };
    format!("{run}.{user}{CLAIMS}")
}

/// The task that creates this file prints the report of a job of `tasks` tasks.
pub fn reported(last_run: &str, tasks: usize) -> String {
    format!("{}.{tasks}{REPORTED}", last_run.replace('/', "_"))
}

pub fn is_run_record(name: &str) -> bool {
    name.strip_suffix(RUN_RECORD).is_some_and(is_plain)
}

pub fn is_samples(name: &str) -> bool {
    name.strip_suffix(SAMPLES).is_some_and(is_plain)
}

/// Whether a file of this name is, or would pass for, part of a recording.
pub fn is_ours(name: &str) -> bool {
    ChunkName::parse(name).is_some()
        || is_run_record(name)
        || is_samples(name)
        || [SAVED_NAMES, CENSUS, SAMPLER_LOCK, CLAIMS, REPORTED].iter().any(|ending| name.ends_with(ending))
}

/// Whether we could have made a name that begins with `stem`. Other programs leave files of their own
/// beside ours, such as macOS's `._NAME` and a file manager's `NAME (copy)`.
fn is_plain(stem: &str) -> bool {
    plain(stem.as_bytes()) == stem
}

fn plain(text: &[u8]) -> String {
    text.iter()
        .map(|&byte| if byte.is_ascii_alphanumeric() || byte == b'-' { byte as char } else { '_' })
        .collect()
}

impl fmt::Display for ChunkName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:06}{CHUNK}", self.process, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_plain_file_name_and_parses_back() {
        let name = ChunkName::first(b"node/1.lab", 42, 1_700).with_index(3);
        assert_eq!(name.to_string(), "node_1_lab-42-1700.000003.vw");
        assert_eq!(ChunkName::parse(&name.to_string()), Some(name));
        assert_eq!(ChunkName::parse("notes.vw"), None);
        assert_eq!(ChunkName::parse("._node_1_lab-42-1700.000003.vw"), None);
    }
}
