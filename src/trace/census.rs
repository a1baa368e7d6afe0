//! Reads the file that a census wrote: a JSON value on each line, in the order that it was found.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;

const LARGEST_FILE: u64 = 256 << 20;

/// A little more than the snapshot allows itself.
const LONGEST_WAIT: Duration = Duration::from_secs(17);

/// One object on a path. Nodes are numbered in the order that they appear.
#[derive(Debug, Deserialize)]
pub struct Node {
    pub parent: Option<usize>,
    /// A root's name, or what is written after the parent to reach this.
    pub label: String,
    pub root: Option<Root>,
    pub sort: Sort,
    #[serde(rename = "type")]
    pub type_name: String,
    pub length: Option<u64>,
    /// The `maxlen` of a deque, or the `maxsize` of a cache.
    pub limit: Option<u64>,
}

/// From the most telling to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    User,
    Garbage,
    Library,
    /// A variable of a function that is running inside a model's `forward`.
    Forward,
    #[serde(other)]
    Temporary,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    Module,
    Optimizer,
    Exception,
    Cache,
    Mapping,
    Sequence,
    #[serde(other)]
    Other,
}

#[derive(Debug, Deserialize)]
pub struct TensorObject {
    pub serial: u64,
    pub node: usize,
    pub role: Option<String>,
    pub has_graph: bool,
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<String>,
    /// The bytes that its elements take, which for a view may be far less than its block.
    pub visible: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    Node(Node),
    Tensor(TensorObject),
    /// These blocks are saved for backward in the graphs behind these nodes.
    Saved {
        serials: Vec<u64>,
        anchors: Vec<usize>,
    },
    /// How many times the typical weight is used in the live graphs.
    Passes {
        count: u64,
    },
    /// These blocks are held only by exceptions, or by variables that no running code reads again.
    /// The nodes are the objects that it does not reach.
    FinishedWith {
        serials: Vec<u64>,
        nodes: Vec<usize>,
    },
    Cycle {
        node: usize,
        path: String,
    },
    End {
        problem: Option<String>,
    },
}

/// The lines that can be read. If the snapshot is still at work, as it is after its process has
/// been killed, this waits for it.
pub fn read(path: &Path) -> Vec<Line> {
    let is_sound = path.metadata().is_ok_and(|about| about.is_file() && about.len() <= LARGEST_FILE);
    let Some(file) = is_sound.then(|| File::open(path).ok()).flatten() else { return Vec::new() };
    let deadline = Instant::now() + LONGEST_WAIT;
    while matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock))
        && Instant::now() < deadline
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    let values = BufReader::new(file.take(LARGEST_FILE))
        .lines()
        .map_while(|line| serde_json::from_str(&line.ok()?).ok());
    // Nodes are numbered by position, so nothing after a broken line can be trusted. A whole line
    // of an unknown sort is from a later release, and is passed over.
    values.filter_map(|value: serde_json::Value| serde_json::from_value(value).ok()).collect()
}
