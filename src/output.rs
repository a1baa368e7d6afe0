//! Where a command writes: stdout, or a file that appears whole or not at all, and never in place of a recording.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;
use vramwhy_format::{HEADER_LEN, Header, HeaderError, file_name};

use crate::report::printable;
use crate::sys::{self, SignalSet};

/// The exit status for bad use, or input that cannot be read. clap exits with it too.
pub const BAD_USE: u8 = 2;
const BUFFER: usize = 1 << 16;

/// Unlike `eprintln!`, this does not panic when the terminal has gone.
pub fn complain(message: &str) {
    let lines: Vec<String> = message.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "vramwhy: {}", lines.join("\n"));
}

pub fn print(content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    allow_broken_pipe(fill(io::stdout().lock(), content))
        .map_err(|error| anyhow!("cannot write the output: {error}"))
}

pub fn print_text(text: impl AsRef<[u8]>) -> Result<()> {
    print(|out| out.write_all(text.as_ref()))
}

fn fill(sink: impl Write, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER, sink);
    content(&mut out)?;
    out.flush()
}

/// A reader that has seen enough, as `head` does, is no error.
fn allow_broken_pipe(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub struct Output {
    /// As the user gave it.
    name: PathBuf,
    sink: Sink,
}

enum Sink {
    Stdout,
    Draft(NamedTempFile, PathBuf),
    /// A pipe, a device or an open descriptor, which renaming would replace and not write to.
    Stream(File),
}

impl Output {
    /// `-` is stdout. Open it before the run is read, so that a bad name costs no wait.
    pub fn open(name: &Path) -> Result<Self> {
        if name == "-" {
            return Ok(Self { name: name.to_owned(), sink: Sink::Stdout });
        }
        let shown = name.display();
        // A link is written through, and so is judged by what it leads to.
        let path = name.canonicalize().unwrap_or_else(|_| name.to_owned());
        let existing = path.metadata().ok();
        ensure!(
            !path.is_dir() && !name.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "{shown} is a folder. Name a file to write."
        );
        ensure!(
            !is_of_a_recording(&path),
            "{shown} is, or would pass for, part of a recording. Choose another name."
        );
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| name.starts_with(it));
        let sink = if is_descriptor || existing.as_ref().is_some_and(|about| !about.is_file()) {
            File::options().append(true).open(name).map(Sink::Stream)
        } else {
            draft(&path, existing.map(|about| about.permissions())).map(|draft| Sink::Draft(draft, path))
        };
        // The kind alone, since the whole error names the draft, which the user never asked for.
        let sink = sink.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("cannot write {shown}: its folder does not exist"),
            kind => anyhow!("cannot write {shown}: {kind}"),
        })?;
        Ok(Self { name: name.to_owned(), sink })
    }

    pub fn is_terminal(&self) -> bool {
        match &self.sink {
            Sink::Stdout => io::stdout().is_terminal(),
            Sink::Stream(file) => file.is_terminal(),
            Sink::Draft(..) => false,
        }
    }

    pub fn write(self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let outcome = match self.sink {
            Sink::Stdout => return print(content),
            Sink::Stream(file) => allow_broken_pipe(fill(file, content)),
            // A network filesystem may report that it is full only when asked to sync.
            Sink::Draft(draft, path) => fill(draft.as_file(), content)
                .and_then(|()| draft.as_file().sync_data())
                .and_then(|()| draft.persist(path).map(drop).map_err(|failed| failed.error)),
        };
        outcome.with_context(|| format!("cannot write {}", self.name.display()))
    }
}

fn is_of_a_recording(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(HEADER_LEN as u64).read_to_end(&mut start));
    }
    file_name::is_ours(&name) || matches!(Header::parse(&start), Ok(_) | Err(HeaderError::Newer(_)))
}

/// A new file beside `path`. It is removed when dropped, or if a signal ends the process.
fn draft(path: &Path, replaced: Option<Permissions>) -> io::Result<NamedTempFile> {
    let interrupts = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
    // With SIGXFSZ blocked, a limit on file size is an error like any other.
    SignalSet::of(&[&interrupts[..], &[libc::SIGXFSZ]].concat()).block();
    let not_ignored: Vec<_> = interrupts.into_iter().filter(|&signal| !sys::reset_signal(signal)).collect();

    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let permissions = replaced.unwrap_or(Permissions::from_mode(0o666));
    let draft = tempfile::Builder::new().prefix(".vramwhy-").permissions(permissions).tempfile_in(folder)?;
    let draft_path = draft.path().to_owned();
    std::thread::Builder::new().spawn(move || {
        let signal = SignalSet::of(&not_ignored).wait();
        let _ = fs::remove_file(draft_path);
        sys::die_of(signal);
    })?;
    Ok(draft)
}
