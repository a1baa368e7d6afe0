//! The value of `--capacity`: a size, or the name of a card.

use crate::cards::{CARD_MODELS, CardModel};
use crate::units::{MIB, size};
use crate::whatif::LARGEST_CARD;

pub fn parse_capacity(text: &str) -> Result<u64, String> {
    if let Some(model) = CardModel::named(text) {
        return Ok(model.capacity);
    }
    match vramwhy_format::parse_size(text) {
        Some(..MIB) => Err("that is under 1 MiB. Give a unit, as in 24G or 24576MiB".to_owned()),
        Some(LARGEST_CARD..) => Err(format!("that is not under {}", size(LARGEST_CARD))),
        Some(bytes) => Ok(bytes),
        None => {
            let names: Vec<&str> = CARD_MODELS.iter().map(|model| model.name).collect();
            Err(format!("expected a size such as 24G or 24576MiB, or one of {}", names.join(", ")))
        }
    }
}
