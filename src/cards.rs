//! Common cards, and the memory that CUDA finds on them. That is always less than they are sold with.

use crate::units::MIB;

pub struct CardModel {
    pub name: &'static str,
    pub advertised_gb: u64,
    /// The least `total_memory` that PyTorch printed in public logs. It varies a little with the driver.
    pub capacity: u64,
}

const fn card(name: &'static str, advertised_gb: u64, mib: u64) -> CardModel {
    CardModel { name, advertised_gb, capacity: mib * MIB }
}

pub const CARD_MODELS: &[CardModel] = &[
    card("T4", 16, 14_912),
    card("V100-16GB", 16, 16_130),
    card("L4", 24, 22_562),
    card("A10G", 24, 22_587),
    card("RTX 4090", 24, 24_074),
    card("RTX 3090", 24, 24_252),
    card("RTX 5090", 32, 32_094),
    card("A100-40GB", 40, 40_326),
    card("L40S", 48, 45_457),
    card("RTX A6000", 48, 48_676),
    card("A100-80GB", 80, 81_050),
    card("H100", 80, 81_079),
    card("H200", 141, 143_156),
];

impl CardModel {
    /// Case, spaces, hyphens and the maker's brands do not matter.
    pub fn named(name: &str) -> Option<&'static Self> {
        CARD_MODELS.iter().find(|model| essentials(model.name) == essentials(name))
    }
}

fn essentials(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    name.split([' ', '-', '_']).filter(|word| !["nvidia", "geforce", "tesla"].contains(word)).collect()
}
