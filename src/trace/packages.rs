//! Which installed Python package a file belongs to, by the metadata that its installer wrote.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::side_file::read_side_file;

#[derive(Default)]
pub struct Packages {
    /// The top-level files and folders that the `RECORD` files of each folder list.
    listed: FxHashMap<PathBuf, FxHashSet<String>>,
}

fn listed_in(folder: &Path) -> FxHashSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut names = FxHashSet::default();
    for metadata in entries.filter(|path| path.extension().is_some_and(|it| it == "dist-info")) {
        let record = read_side_file(&metadata.join("RECORD")).unwrap_or_default();
        let text = String::from_utf8_lossy(&record);
        names.extend(text.lines().filter_map(|line| line.split([',', '/']).next()).map(str::to_owned));
    }
    names
}

impl Packages {
    /// The name that it is imported by. An editable install lists no sources, so those stay the user's.
    pub fn of(&mut self, file: &Path) -> Option<String> {
        file.ancestors().find_map(|top| {
            let (folder, name) = (top.parent()?, top.file_name()?.to_str()?);
            let listed = self.listed.entry(folder.to_owned()).or_insert_with(|| listed_in(folder));
            listed.contains(name).then(|| name.trim_end_matches(".py").to_owned())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_record_lists_is_installed() {
        let folder = tempfile::tempdir().unwrap();
        let metadata = folder.path().join("peft-0.22.0.dist-info");
        fs::create_dir(&metadata).unwrap();
        fs::write(metadata.join("RECORD"), "peft/tuners/lora.py,sha256=x,1\r\nsix.py,,\r\n").unwrap();
        let of = |file: &str| Packages::default().of(&folder.path().join(file));
        assert_eq!(of("peft/tuners/lora.py").as_deref(), Some("peft"));
        assert_eq!(of("six.py").as_deref(), Some("six"));
        assert_eq!(of("train.py"), None);
        assert_eq!(of("models/peft/mine.py"), None);
    }
}
