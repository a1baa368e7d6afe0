//! Who the cards are. A card's number is its NVML index, which need not be its CUDA ordinal.

use crate::settings::SETTINGS;

pub const MAX_CARDS: usize = 16;
pub const NAME: &str = "Simulated GPU";

pub fn uuid(card: usize) -> [u8; 16] {
    // The cards differ in their first bytes, so that a short prefix names one of them.
    (0x51a0_0000_6b1d_4c0e_9f37_0123_4567_89ab_u128 | (card as u128) << 96).to_be_bytes()
}

pub fn uuid_text(card: usize) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid(card)));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

pub fn pci_bus(card: usize) -> i32 {
    card as i32 + 1
}

pub fn pci_bus_id(card: usize) -> String {
    format!("0000:{:02X}:00.0", pci_bus(card))
}

/// The cards that CUDA_VISIBLE_DEVICES lets through, by ordinal. The list ends at the first bad entry.
pub fn visible() -> Vec<usize> {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else {
        return (0..SETTINGS.card_count).collect();
    };
    list.split(',').map_while(|entry| named_by(entry.trim())).collect()
}

fn named_by(entry: &str) -> Option<usize> {
    if !entry.starts_with("GPU-") {
        return entry.parse().ok().filter(|&card| card < SETTINGS.card_count);
    }
    let mut matches = (0..SETTINGS.card_count).filter(|&card| uuid_text(card).starts_with(entry));
    matches.next().filter(|_| matches.next().is_none())
}
