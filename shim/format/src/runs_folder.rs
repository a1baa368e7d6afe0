//! The folder, under the working directory, for runs that name none.

use std::fs::File;
use std::io::Write;
use std::path::Path;

pub const DEFAULT_RUNS_FOLDER: &str = "vramwhy-runs";

/// The folder of runs that the recording in `folder` lies in, if it lies in one.
pub fn runs_folder_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|parent| parent.ends_with(DEFAULT_RUNS_FOLDER))
}

/// Has git ignore `runs_folder`, unless the user has a `.gitignore` of their own there.
pub fn hide_from_git(runs_folder: &Path) {
    // This is a convenience, and no reason to stop recording.
    let _ = File::create_new(runs_folder.join(".gitignore")).and_then(|mut file| file.write_all(b"*\n"));
}
