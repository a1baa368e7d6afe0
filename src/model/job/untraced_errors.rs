//! Out-of-memory errors from calls that the shim does not hook, which only an uncaught exception tells of.

use crate::model::Process;

pub fn settle_untraced_errors(processes: &mut [Process]) {
    // A parent raises its worker's error again, in the same words.
    if processes.iter().any(|it| it.failures.ends_on_a_refusal() || it.fatal_failure().is_some()) {
        return;
    }
    for process in processes {
        let has_died_of_one = process.ending.is_failure()
            && process.exception.as_ref().is_some_and(|error| is_cudas_error(&error.message));
        let fullest = process.devices.iter().max_by_key(|(_, device)| device.at_end.driver);
        if has_died_of_one && let Some((&ordinal, device)) = fullest {
            process.failures.add_untraced(ordinal, device.end);
        }
    }
}

/// The error of PyTorch's allocator does not count. It would have been recorded, had it been this process's.
fn is_cudas_error(message: &str) -> bool {
    let message = message.to_lowercase().replace('_', " ");
    message.contains("cuda") && message.contains("out of memory") && !message.contains("tried to allocate")
}
