//! The card had room, and a limit that someone set refused the request.

use anyhow::{Context, Result};
use vramwhy_format::Kind as Memory;

use crate::diagnose::{Diagnosis, Family, Kind, Refusal, RuleContext};

pub const KIND: Kind = Kind { name: "memory-limit", family: Family::CardHadRoom };

/// The driver rounds a request up, and keeps a little for itself.
const MARGIN: u64 = 64 << 20;
/// The most by which PyTorch rounds a request up to a segment.
const SEGMENT_ROUNDING: u64 = 20 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryLimit {
    /// PyTorch's own limit for the process, which lies between these. They are equal if its error states it.
    OfProcess {
        at_least: u64,
        at_most: u64,
    },
    OfDriverPool,
    /// The driver refused, while it reported room.
    Outside,
}

/// Also makes the limit the context's budget, so that other findings are weighed against it.
pub fn find(context: &mut RuleContext<'_>, refusal: &Refusal<'_>) -> Result<Diagnosis> {
    let failure = &refusal.failed.failure;
    let free = failure.free.filter(|&free| refusal.request > 0 && free >= refusal.request + MARGIN);
    let free = free.context("the card had no room for the request")?;
    let limit = if refusal.by_pool && !refusal.failed.follows_attempt {
        let stated = context.process.stated_limit();
        let reserved = refusal.breakdown.cache.reserved();
        context.budget = stated.unwrap_or(reserved + refusal.request);
        MemoryLimit::OfProcess {
            at_least: stated.unwrap_or(reserved),
            at_most: stated.unwrap_or(reserved + refusal.request + SEGMENT_ROUNDING),
        }
    } else if failure.kind == Memory::Pooled {
        MemoryLimit::OfDriverPool
    } else {
        MemoryLimit::Outside
    };
    Ok(context.locate(Diagnosis::new(KIND, limit, free), [(refusal.origin().clone(), refusal.request)]))
}
