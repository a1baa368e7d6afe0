//! One step on a reference path, as a census writes it.

use serde::Deserialize;
use vramwhy_format::mask_string;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    /// `module` is empty for the main script.
    Global {
        module: String,
        name: String,
    },
    /// Of a function that is running or suspended, or that a traceback keeps.
    Variable {
        function: String,
        name: String,
    },
    /// The exception of this class that an `except` block is handling.
    Handled(String),
    /// Dead objects of this class, in a cycle.
    Unreachable(String),
    /// An object that no variable leads to. A frame's stack of values holds it, or native code does.
    Unnamed,
    Attribute(String),
    Index(u64),
    /// A dictionary's value, with the key as Python would print it.
    Key(String),
    Keys,
    /// A variable that a closure has captured.
    Captured(String),
    /// A cached function's result for these arguments.
    Call(String),
    /// A step that needs no writing, as from an object to its own dictionary.
    Within,
}

impl Edge {
    /// An earlier release may have written a secret that is a key or an argument.
    pub(super) fn masked(self) -> Self {
        match self {
            Self::Key(key) => Self::Key(mask_string(&key)),
            Self::Call(arguments) => Self::Call(mask_string(&arguments)),
            other => other,
        }
    }

    /// Format 1 has the text that a report would print.
    pub(super) fn from_format_1(label: &str, is_root: bool) -> Self {
        let inside =
            |open: &str, close: &str| label.strip_prefix(open)?.strip_suffix(close).map(str::to_owned);
        if let Some(key) = inside("[", "]") {
            return key.parse().map_or(Self::Key(key), Self::Index);
        }
        if let Some((function, name)) = label.trim_start_matches(" > ").split_once("(): ") {
            return Self::Variable { function: function.into(), name: name.into() };
        }
        let known = match label {
            "" => Some(Self::Within),
            ".keys()" => Some(Self::Keys),
            "a temporary" => Some(Self::Unnamed),
            _ if is_root => inside("the ", " being handled")
                .map(Self::Handled)
                .or_else(|| inside("unreachable ", "").map(Self::Unreachable)),
            _ => inside(".", "")
                .map(Self::Attribute)
                .or_else(|| inside(" > ", "").map(Self::Captured))
                .or_else(|| inside("(", ")").map(Self::Call)),
        };
        known.unwrap_or_else(|| {
            let (module, name) = label.rsplit_once('.').unwrap_or(("", label));
            Self::Global { module: module.into(), name: name.into() }
        })
    }
}
