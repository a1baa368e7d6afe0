//! The names of chunk files: `HOST-PID-START.INDEX.vw`.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkName {
    /// The same for every chunk of one process.
    pub process: String,
    pub index: u32,
}

impl ChunkName {
    /// `started_us` is when recording began, so a process that execs gets a second series.
    pub fn first(host: &[u8], pid: u32, started_us: u64) -> Self {
        Self { process: format!("{}-{pid}-{started_us}", plain(host)), index: 0 }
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
        format!("{}.{number}.holders", self.process)
    }

    pub fn parse(file_name: &str) -> Option<Self> {
        let (process, index) = file_name.strip_suffix(".vw")?.rsplit_once('.')?;
        Some(Self { process: process.to_owned(), index: index.parse().ok()? })
            .filter(|name| is_own_name(process) && name.to_string() == file_name)
    }
}

/// Whether we could have made a name that begins with `stem`. Other programs leave files of their own
/// beside ours, such as macOS's `._NAME` and a file manager's `NAME (copy)`.
pub fn is_own_name(stem: &str) -> bool {
    plain(stem.as_bytes()) == stem
}

/// The file through which one user's processes share the disk. `run` is empty without `vramwhy run`.
pub fn claims_file_name(run: &[u8], user: u32) -> String {
    let run = if run.is_empty() { "preloaded".to_owned() } else { plain(run) };
    format!("{run}.{user}.claims")
}

fn plain(text: &[u8]) -> String {
    text.iter()
        .map(|&byte| if byte.is_ascii_alphanumeric() || byte == b'-' { byte as char } else { '_' })
        .collect()
}

impl fmt::Display for ChunkName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:06}.vw", self.process, self.index)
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
