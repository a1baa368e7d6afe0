//! A value for each device, found fast enough to be looked up at every event.

/// Ordinals are small: the decoder refuses others.
#[derive(Clone)]
pub struct ByDevice<T>(Vec<Option<T>>);

impl<T> Default for ByDevice<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> ByDevice<T> {
    #[inline]
    pub fn get(&self, ordinal: u32) -> Option<&T> {
        self.0.get(ordinal as usize)?.as_ref()
    }

    /// Adds the device if it is new.
    #[inline]
    pub fn entry(&mut self, ordinal: u32) -> &mut T {
        if self.0.len() <= ordinal as usize {
            self.widen_to(ordinal);
        }
        self.0[ordinal as usize].get_or_insert_default()
    }

    #[cold]
    fn widen_to(&mut self, ordinal: u32) {
        self.0.resize_with(ordinal as usize + 1, || None);
    }

    pub fn ordinals(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.0).filter_map(|(ordinal, value)| value.as_ref().map(|_| ordinal))
    }
}
