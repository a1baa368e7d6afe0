//! Another library in the same process has taken much of the card.

use std::collections::BTreeMap;

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene};
use crate::model::{Group, PYTORCH, Use};
use crate::units::{counted, size};

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let asker = if refusal.by_torch { PYTORCH.to_owned() } else { scene.names.library(refusal.origin()) };
    let mut by_library = BTreeMap::<String, Vec<&Group>>::new();
    for group in refusal.breakdown.groups.iter().filter(|group| group.what != Use::Tensors) {
        by_library.entry(scene.names.library(&group.origin)).or_default().push(group);
    }
    by_library.remove(&asker);
    let bytes = |groups: &[&Group]| groups.iter().map(|group| group.bytes).sum::<u64>();
    let (library, groups) = by_library.into_iter().max_by_key(|(_, groups)| bytes(groups))?;

    let mut finding =
        Finding::new(Kind::OtherLibrary, bytes(&groups), format!("{library} has taken much of the card"));
    scene.locate(&mut finding, groups.iter().map(|group| (group.origin.clone(), group.bytes)));
    let count = counted(groups.iter().map(|group| group.count).sum(), "allocation");
    let at_import = groups.iter().any(|group| scene.passes_through(group.origin.python, "<frozen importlib"));
    let when = if at_import { " while a module was being imported" } else { "" };
    finding.say(format!("It took {} straight from the driver, in {count}{when}.", size(finding.bytes)));
    finding.say(format!("{asker} cannot use that memory, and does not count it."));
    finding.fix = match library.as_str() {
        "JAX" => "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, or keep JAX off the GPU with JAX_PLATFORMS=cpu.".to_owned(),
        "TensorFlow" => "Set TF_FORCE_GPU_ALLOW_GROWTH=true, or hide the GPU with tf.config.set_visible_devices([], \"GPU\").".to_owned(),
        "CuPy" => "Call cupy.get_default_memory_pool().free_all_blocks() when you are done with its arrays.".to_owned(),
        _ => "Have it take less, release it before this work, or run it on another GPU.".to_owned(),
    };
    Some(finding)
}
