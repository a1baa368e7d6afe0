//! How a card is divided: as one process sees it, and among all the processes on it.

use crate::model::{Breakdown, Device};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CardUsage {
    pub in_use: u64,
    /// Taken from the card and not used: PyTorch's cache, the driver's pools, and rounding.
    pub idle: u64,
    /// Contexts, loaded code and other processes. `None` if not measured.
    pub outside: Option<u64>,
    /// When `outside` was measured, in microseconds of Unix time.
    pub measured_at: u64,
    pub total: Option<u64>,
}

impl CardUsage {
    pub fn of(breakdown: &Breakdown, device: &Device, started_us: u64) -> Self {
        Self {
            in_use: breakdown.groups.iter().map(|group| group.bytes).sum(),
            idle: breakdown.idle_cache + breakdown.graph_pools + breakdown.pool_reserve + breakdown.rounding,
            outside: breakdown.outside,
            measured_at: started_us.saturating_add(device.reading.map_or(0, |reading| reading.time)),
            total: device.total(),
        }
    }

    pub fn held(&self) -> u64 {
        self.in_use + self.idle
    }

    pub fn free(&self) -> Option<u64> {
        Some(self.total?.saturating_sub(self.held() + self.outside?))
    }

    /// The whole card, from the processes now on it. Each counts the others as outside, so only the
    /// latest measurement is used; and none from before `last_departure`, which would count a
    /// process that has gone.
    pub fn of_card(processes: &[Self], last_departure: u64) -> Self {
        let sum = |part: fn(&Self) -> u64| processes.iter().map(part).sum::<u64>();
        let total = processes.iter().find_map(|it| it.total);
        let measured = processes.iter().filter(|it| it.outside.is_some() && it.measured_at > last_departure);
        let latest = measured.max_by_key(|it| it.measured_at);
        Self {
            in_use: sum(|it| it.in_use),
            idle: sum(|it| it.idle),
            outside: latest.and_then(|it| (it.outside? + it.held()).checked_sub(sum(Self::held))),
            measured_at: latest.map_or(0, |it| it.measured_at),
            total,
        }
    }

    /// These shares, with all else that is on `card` as outside.
    pub fn on(self, card: &Self) -> Self {
        let outside = card.outside.map(|outside| outside + card.held() - self.held());
        Self { outside, measured_at: card.measured_at, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_on_one_card_are_not_counted_twice_nor_after_they_have_gone() {
        let shares = |in_use, outside, measured_at| CardUsage {
            in_use,
            idle: 1,
            outside: Some(outside),
            measured_at,
            total: Some(100),
        };
        let (early, late) = (shares(9, 4, 10), shares(19, 18, 20));
        let card = CardUsage::of_card(&[early, late], 0);
        assert_eq!((card.in_use, card.idle, card.outside, card.free()), (28, 2, Some(8), Some(62)));
        assert_eq!(early.on(&card).outside, Some(28));
        assert_eq!(CardUsage::of_card(&[late], 25).outside, None);
    }
}
