//! The kernel's count of processes that it has killed in our control group for lack of host memory.

use std::fs;
use std::path::Path;

pub fn count() -> Option<u64> {
    count_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn count_under(root: &Path, membership: &str) -> Option<u64> {
    membership.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (hierarchy, file) = match controllers {
            "" => (root.to_owned(), "memory.events"),
            "memory" => (root.join("memory"), "memory.oom_control"),
            _ => return None,
        };
        // A container sees its own group as the root, and a leaf may not account for memory.
        let folder = hierarchy.join(group.trim_start_matches('/'));
        let mut groups = folder.ancestors().take_while(|it| it.starts_with(&hierarchy));
        let events = groups.find_map(|it| fs::read_to_string(it.join(file)).ok())?;
        events.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_control_groups_are_read() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        fs::create_dir_all(root.path().join("memory")).unwrap();
        fs::write(root.path().join("job/memory.events"), "oom 4\noom_kill 2\noom_group_kill 0\n").unwrap();
        fs::write(root.path().join("memory/memory.oom_control"), "oom_kill_disable 0\noom_kill 7\n").unwrap();
        assert_eq!(count_under(root.path(), "0::/job/step\n"), Some(2));
        assert_eq!(count_under(root.path(), "5:cpu:/x\n4:memory:/docker/abc\n"), Some(7));
        assert_eq!(count_under(root.path(), "0::/elsewhere\n"), None);
    }
}
