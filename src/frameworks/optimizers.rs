//! How much memory each optimizer takes, in copies of the weights that it trains.

use crate::trace::work::LibrarySettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OptimizerCost {
    pub state: u64,
    /// What its step makes for all parameters at once.
    pub temporaries: u64,
    pub can_fuse: bool,
}

/// The class in `torch.optim`, its state, its temporaries without weight decay, and whether it takes `fused`.
const OPTIMIZERS: &[(&str, u64, u64, bool)] = &[
    ("Adam", 2, 1, true),
    ("AdamW", 2, 1, true),
    ("Adamax", 2, 1, false),
    ("NAdam", 2, 1, false),
    ("RAdam", 2, 1, false),
    ("Adadelta", 2, 2, false),
    ("Adagrad", 1, 2, false),
    ("RMSprop", 1, 1, false),
    ("SGD", 0, 0, true),
];

impl OptimizerCost {
    /// `None` for one that is not known. Other packages reuse PyTorch's names, with smaller state.
    pub fn of(optimizer: &LibrarySettings) -> Option<Self> {
        if optimizer.class == "Adafactor" {
            return Some(Self { state: 0, temporaries: 0, can_fuse: false });
        }
        let is_it =
            |(class, ..): &&(&str, _, _, _)| *class == optimizer.class && optimizer.package == "torch";
        let &(class, mut state, mut temporaries, can_fuse) = OPTIMIZERS.iter().find(is_it)?;
        let options = &optimizer.numbers;
        state += u64::from(options.is_on("momentum")) + u64::from(options.is_on("amsgrad"));
        // Decay is added to a copy of the gradients.
        temporaries += u64::from(options.is_on("weight_decay") && class != "AdamW");
        if options.is_on("fused") || options.flag("foreach") == Some(false) {
            temporaries = 0;
        }
        Some(Self { state, temporaries, can_fuse })
    }
}
