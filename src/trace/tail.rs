//! Follows a chunk that is still being written, and reads only what has been added to it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use vramwhy_format::{ChunkName, HEADER_LEN, Header, LARGEST_CHUNK, Mark};

use super::Chunk;

pub struct Tail {
    /// The chunk's spool, if it has one, and then its file in the folder.
    copies: Vec<PathBuf>,
    ledger: Mark,
    read: Mark,
    /// Whether the writer has moved on to the next chunk.
    pub is_sealed: bool,
}

impl Tail {
    /// Begins where `chunk` ends.
    pub fn after(chunk: &Chunk, folder: &Path, name: &ChunkName) -> Self {
        let spool = chunk.spool.clone().or(chunk.unreached_spool.clone());
        Self {
            copies: spool.into_iter().chain([folder.join(name.to_string())]).collect(),
            ledger: chunk.header.ledger,
            read: match chunk.loss {
                None => chunk.header.committed,
                Some(_) => chunk.header.ledger.after(chunk.events()),
            },
            is_sealed: chunk.header.flags & Header::SEALED != 0,
        }
    }

    /// The records added since the last call. `None` if the chunk is gone, cut or damaged.
    ///
    /// Only the header tells of news: a store to a mapping changes neither size nor time of a file.
    pub fn read_more(&mut self) -> Option<Vec<u8>> {
        let (header, news) = self.copies.iter().find_map(|path| self.read_from(path))?;
        self.read = header.committed;
        self.is_sealed = header.flags & Header::SEALED != 0;
        Some(news)
    }

    fn read_from(&self, path: &Path) -> Option<(Header, Vec<u8>)> {
        // Opening a pipe would wait for ever.
        if !path.is_file() {
            return None;
        }
        let mut file = File::open(path).ok()?;
        let mut start = [0; HEADER_LEN];
        file.read_exact(&mut start).ok()?;
        let header = Header::parse(&start).ok().filter(|header| header.ledger == self.ledger)?;
        let added =
            header.committed.len.checked_sub(self.read.len).filter(|&added| added <= LARGEST_CHUNK)?;
        let mut news = Vec::new();
        if added > 0 {
            file.seek(SeekFrom::Current(self.read.len.into())).ok()?;
            file.take(added.into()).read_to_end(&mut news).ok()?;
        }
        (header.flags & Header::CUT == 0 && self.read.after(&news) == header.committed)
            .then_some((header, news))
    }
}
