//! Gives every command that reads a recording whatever libFuzzer invents. See `scripts/fuzz`.
//!
//! An input is a census's file and then chunk files, end to end, so that real ones can seed it.
//! Checksums are put right, or no change would get past them. One that begins as a pickle does is a snapshot.
#![no_main]

use std::fs;
use std::path::Path;

use vramwhy_format::{ChunkName, HEADER_LEN, Header, Mark};

const MOST_CHUNKS: usize = 5;
const COMMANDS: [&[&str]; 11] = [
    &["report"],
    &["report", "--json", "--details"],
    &["report", "--at", "0.5"],
    &["report", "--html", "/dev/null"],
    &["whatif"],
    &["check"],
    &["diff", "run@peak"],
    &["export", "--format", "pytorch", "-o", "-"],
    &["export", "--format", "perfetto", "-o", "-"],
    &["export", "--format", "pprof", "-o", "-"],
    &["export", "--format", "jsonl", "-o", "-"],
];

fn write_chunk(folder: &Path, name: &ChunkName, file: &[u8]) {
    let Ok(header) = Header::parse(file) else { return };
    let body = &file[HEADER_LEN..];
    let ledger = Mark::default().after(&body[..body.len().min(header.ledger.len as usize)]);
    let header = Header { ledger, committed: Mark::default().after(body), ..header };
    let path = folder.join(name.with_index(header.index).to_string());
    fs::write(path, [&header.to_bytes(), body].concat()).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = Path::new("run");
    let _ = fs::remove_dir_all(folder);
    fs::create_dir(folder).unwrap();
    let command = COMMANDS[Mark::default().after(input).checksum as usize % COMMANDS.len()];
    let run = || vramwhy::main_with(["vramwhy"].iter().chain(command).chain(&["run"]));
    if input.first() == Some(&0x80) {
        fs::write(folder.join("snapshot.pickle"), input).unwrap();
        run();
        return;
    }
    let starts = (0..input.len()).filter(|&at| input[at..].starts_with(b"VRAMWHY\0")).take(MOST_CHUNKS);
    let edges: Vec<usize> = starts.chain([input.len()]).collect();
    let name = ChunkName::first(b"fuzz", 1, 1);
    fs::write(folder.join(name.of_census(1)), &input[..edges[0]]).unwrap();
    edges.windows(2).for_each(|edge| write_chunk(folder, &name, &input[edge[0]..edge[1]]));
    run();
});
