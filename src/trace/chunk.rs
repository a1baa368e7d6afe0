//! Reads one chunk file, and decides how much of it can be trusted.
//!
//! Files are read and never mapped: the size cap may shorten one at any moment.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use vramwhy_format::{
    ChunkName, ChunkWriter, HEADER_LEN, Header, HeaderError, LARGEST_CHUNK, Mark, Record, fact,
};

use super::side_file::write_privately;

pub enum ChunkError {
    /// Gone since the folder was listed, or created an instant before its process died.
    Absent,
    Newer(u32),
    Unreadable(String),
}

#[derive(Clone)]
pub struct Chunk {
    pub header: Header,
    /// The ledger, which is verified, and then the events that can be used.
    pub(super) body: Vec<u8>,
    /// What became of the other events, in words.
    pub loss: Option<&'static str>,
    /// Where a longer copy may lie that this machine cannot reach.
    pub unreached_spool: Option<PathBuf>,
    pub(super) spool: Option<PathBuf>,
}

impl Chunk {
    pub fn read(folder: &Path, name: &ChunkName) -> Result<Self, ChunkError> {
        let mut chunk = Self::read_file(&folder.join(name.to_string()), name.index)?;
        let is_final = chunk.header.flags & (Header::SEALED | Header::COLLECTED) != 0;
        let (Some(spool), false) = (chunk.spool_folder(), is_final) else { return Ok(chunk) };
        let spool = spool.join(name.in_spool());
        match Self::read_file(&spool, name.index) {
            Ok(spooled)
                if spooled.header.ledger == chunk.header.ledger && spooled.body.len() >= chunk.body.len() =>
            {
                Ok(Self { spool: Some(spool), ..spooled })
            }
            _ => {
                chunk.unreached_spool = Some(spool);
                Ok(chunk)
            }
        }
    }

    /// One that was never a file.
    pub fn of(writer: ChunkWriter, index: u32) -> Self {
        let (header, body) = writer.finish(index);
        Self { header, body, loss: None, unreached_spool: None, spool: None }
    }

    /// Moves the chunk from its spool to `folder`. Its process must have ended.
    pub fn collect_from_spool(folder: &Path, name: &ChunkName) -> io::Result<()> {
        let Ok(Self { header, body, spool: Some(spool), loss: None, .. }) = Self::read(folder, name) else {
            return Ok(());
        };
        let header = Header { flags: header.flags | Header::COLLECTED, ..header };
        write_privately(&folder.join(name.to_string()), &[&header.to_bytes(), &body[..]].concat())?;
        fs::remove_file(spool)
    }

    fn read_file(path: &Path, index: u32) -> Result<Self, ChunkError> {
        let unreadable =
            |why: &dyn std::fmt::Display| ChunkError::Unreadable(format!("{} {why}", path.display()));
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => ChunkError::Absent,
            _ => unreadable(&format_args!("cannot be read: {error}")),
        };
        let about = fs::metadata(path).map_err(failed)?;
        // Opening a pipe would wait for ever.
        if !about.is_file() {
            return Err(unreadable(&"is not a file"));
        }
        let file = File::open(path).map_err(failed)?;
        let take = |len: u64| {
            let mut bytes = Vec::with_capacity(len.min(about.len()) as usize);
            (&file).take(len).read_to_end(&mut bytes).map(|_| bytes).map_err(failed)
        };
        // The header is read first, so a writer that is still at work has finished all that it covers.
        let start = take(HEADER_LEN as u64)?;
        let header = Header::parse(&start).map_err(|error| match error {
            HeaderError::TooShort if start.is_empty() => ChunkError::Absent,
            HeaderError::TooShort => unreadable(&"is cut short"),
            HeaderError::NotARecording => unreadable(&"is not a vramwhy recording"),
            HeaderError::Newer(version) => ChunkError::Newer(version),
        })?;
        if header.ledger.len > LARGEST_CHUNK {
            let limit = LARGEST_CHUNK >> 20;
            return Err(unreadable(&format_args!("claims more than the limit of {limit} MiB")));
        }
        // A damaged length for the events need not cost the ledger too.
        let is_credible = header.committed.len <= LARGEST_CHUNK;
        let mut body =
            take(header.ledger.len.max(if is_credible { header.committed.len } else { 0 }).into())?;
        let (ledger, events) =
            body.split_at_checked(header.ledger.len as usize).ok_or_else(|| unreadable(&"is cut short"))?;
        if Mark::default().after(ledger) != header.ledger || header.index != index {
            return Err(unreadable(&"is damaged"));
        }
        let loss = if is_credible && body.len() < header.committed.len as usize {
            Some("is cut short")
        } else if header.ledger.after(events) != header.committed {
            body.truncate(header.ledger.len as usize);
            Some("is damaged")
        } else {
            None
        };
        Ok(Self { header, body, loss, unreached_spool: None, spool: None })
    }

    /// Whether neither damage nor the size cap has taken any of its events.
    pub fn is_whole(&self) -> bool {
        self.loss.is_none() && self.header.flags & Header::CUT == 0
    }

    pub fn ledger(&self) -> &[u8] {
        &self.body[..self.header.ledger.len as usize]
    }

    pub fn events(&self) -> &[u8] {
        &self.body[self.header.ledger.len as usize..]
    }

    fn ledger_records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut ledger = self.ledger();
        std::iter::from_fn(move || Record::decode(&mut ledger).ok())
    }

    pub fn setting(&self, name: &str) -> Option<String> {
        let value = self.ledger_records().find_map(|record| match record {
            Record::Setting(found) if found.name == name.as_bytes() => Some(found.value),
            _ => None,
        });
        value.map(|value| String::from_utf8_lossy(value).into())
    }

    fn spool_folder(&self) -> Option<&Path> {
        self.ledger_records().find_map(|record| match record {
            Record::Fact(it) if it.key == fact::SPOOL.as_bytes() => {
                Some(OsStr::from_bytes(it.value).as_ref())
            }
            _ => None,
        })
    }
}
