//! Bytes by category.

use std::ops::{Add, Index, IndexMut};

use strum::VariantArray;

use crate::frameworks::Category;

/// In floating point, since they are scaled and are estimates, and so that no recording can overflow them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Parts([f64; Category::VARIANTS.len()]);

impl Parts {
    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn with(mut self, category: Category, bytes: f64) -> Self {
        self[category] += bytes;
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (Category, f64)> {
        Category::VARIANTS.iter().copied().zip(self.0)
    }

    pub fn only(&self, test: impl Fn(Category) -> bool) -> Self {
        self.iter().filter(|&(category, _)| test(category)).collect()
    }

    pub fn times(&self, factor: f64) -> Self {
        Self(self.0.map(|bytes| bytes * factor))
    }

    /// With the batch multiplied by `factor`.
    pub fn at_batch(&self, factor: f64) -> Self {
        self.only(Category::scales_with_batch).times(factor) + self.only(|it| !it.scales_with_batch())
    }

    pub fn larger(self, other: Self) -> Self {
        if other.total() > self.total() { other } else { self }
    }
}

impl FromIterator<(Category, f64)> for Parts {
    fn from_iter<I: IntoIterator<Item = (Category, f64)>>(items: I) -> Self {
        items.into_iter().fold(Self::default(), |parts, (category, bytes)| parts.with(category, bytes))
    }
}

impl Add for Parts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }
}

impl Index<Category> for Parts {
    type Output = f64;

    fn index(&self, category: Category) -> &f64 {
        &self.0[category as usize]
    }
}

impl IndexMut<Category> for Parts {
    fn index_mut(&mut self, category: Category) -> &mut f64 {
        &mut self.0[category as usize]
    }
}
