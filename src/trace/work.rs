//! The lines of a census that describe the work: its models, its libraries' settings and its loop.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Numbers, flags and shapes, by their names in Python.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Numbers(BTreeMap<String, Vec<f64>>);

impl Numbers {
    pub fn all(&self, name: &str) -> &[f64] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// `None` unless it is at least 1.
    pub fn count(&self, name: &str) -> Option<u64> {
        self.all(name).first().map(|&value| value as u64).filter(|&value| value > 0)
    }

    /// `None` if it is not set.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).first().map(|&value| value != 0.0)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }
}

/// An `nn.Module`. They are numbered as they appear, which is the order of `named_modules()`.
#[derive(Debug, Clone, Deserialize)]
pub struct ModuleObject {
    pub address: u64,
    pub parent: Option<usize>,
    pub name: String,
    #[serde(rename = "type")]
    pub class: String,
    /// Only the first module of each class has these.
    pub bases: Vec<String>,
    pub numbers: Numbers,
    /// Its own parameters and buffers, with their gradients and optimizer state.
    pub serials: Vec<u64>,
}

/// Those of a library's object, or the variables of one of its running functions.
#[derive(Debug, Clone, Deserialize)]
pub struct LibrarySettings {
    /// The class that the object derives from, or the function.
    pub of: String,
    #[serde(rename = "type")]
    pub class: String,
    pub package: String,
    pub numbers: Numbers,
    /// For an optimizer, the serials of its parameters' gradients, in order.
    #[serde(default)]
    pub gradients: Vec<u64>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Input {
    /// Empty for a positional argument.
    pub name: String,
    pub shape: Vec<u64>,
    pub dtype: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct TrainingLoop {
    /// The arguments of the outermost module that is running.
    pub inputs: Vec<Input>,
    /// Whether a variable keeps that module's output during backward.
    pub keeps_output: bool,
    /// Whether `zero_grad()` comes after the forward pass.
    pub zeroes_late: bool,
}
