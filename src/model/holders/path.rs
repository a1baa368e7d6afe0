//! A reference path from a variable to some tensors, and its spelling in Python.

use std::fmt::{self, Write};

use crate::trace::Edge;

const LONGEST: usize = 120;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathStep {
    Edge(Edge),
    /// The object of this class that no variable leads to.
    Unnamed(String),
    AnyItem,
    AnyCall,
    /// Steps that differ from one tensor to the next.
    Various,
    /// The autograd graph of the tensor that the steps so far lead to.
    Graph,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct HolderPath(pub Vec<PathStep>);

impl HolderPath {
    pub fn root(&self) -> Option<&Edge> {
        if let PathStep::Edge(edge) = self.0.first()? { Some(edge) } else { None }
    }

    fn last_variable(&self) -> Option<(usize, &str, &str)> {
        self.0.iter().enumerate().rev().find_map(|(place, step)| match step {
            PathStep::Edge(Edge::Variable { function, name }) => Some((place, &**function, &**name)),
            _ => None,
        })
    }

    /// The function in which [`Self::expression`] has its meaning.
    pub fn function(&self) -> Option<&str> {
        self.last_variable().map(|(_, function, _)| function)
    }

    /// What one would type to reach the end of the path.
    pub fn expression(&self) -> String {
        match self.last_variable() {
            Some((place, _, name)) => spell(name, &self.0[place + 1..]),
            None => self.to_string(),
        }
    }

    /// The steps after those of `start`, which this path begins with.
    pub fn after(&self, start: &Self) -> Self {
        Self(self.0[start.0.len()..].to_vec())
    }

    /// The same path, with its indices left open, and its keys too if `opens_keys`.
    pub fn opened(&self, opens_keys: bool) -> Self {
        let open = |step: &PathStep| match step {
            PathStep::Edge(Edge::Index(_)) => PathStep::AnyItem,
            PathStep::Edge(Edge::Key(key)) if opens_keys || !key.starts_with(['\'', '"', 'b']) => {
                PathStep::AnyItem
            }
            other => other.clone(),
        };
        Self(self.0.iter().map(open).collect())
    }
}

fn spell(start: &str, steps: &[PathStep]) -> String {
    let mut text = start.to_owned();
    for step in steps {
        let onward = if text.is_empty() { "" } else { " > " };
        let _ = match step {
            PathStep::Edge(Edge::Global { module, name }) if module.is_empty() => write!(text, "{name}"),
            PathStep::Edge(Edge::Global { module, name }) => write!(text, "{module}.{name}"),
            PathStep::Edge(Edge::Variable { function, name }) => write!(text, "{onward}{function}(): {name}"),
            PathStep::Edge(Edge::Handled(class)) => write!(text, "the {class} being handled"),
            PathStep::Edge(Edge::Unreachable(class)) => write!(text, "unreachable {class}"),
            PathStep::Edge(Edge::Attribute(name)) => write!(text, ".{name}"),
            PathStep::Edge(Edge::Index(index)) => write!(text, "[{index}]"),
            PathStep::Edge(Edge::Key(key)) => write!(text, "[{key}]"),
            PathStep::Edge(Edge::Keys) => write!(text, ".keys()"),
            PathStep::Edge(Edge::Captured(name)) => write!(text, " > {name}"),
            PathStep::Edge(Edge::Call(arguments)) => write!(text, "({arguments})"),
            PathStep::Edge(Edge::Within | Edge::Unnamed) => Ok(()),
            PathStep::Unnamed(class) => write!(text, "<unnamed {class}>"),
            PathStep::AnyItem => write!(text, "[*]"),
            PathStep::AnyCall => write!(text, "(*)"),
            PathStep::Various => write!(text, "…"),
            PathStep::Graph => {
                text.insert_str(0, "the graph of ");
                Ok(())
            }
        };
    }
    let extra = text.chars().count().saturating_sub(LONGEST);
    let (head, tail) = (text.chars().take(LONGEST / 3), text.chars().skip(LONGEST / 3 + extra));
    if extra == 0 { text } else { head.chain(['…']).chain(tail).collect() }
}

impl fmt::Display for HolderPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&spell("", &self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path() -> HolderPath {
        let edges = [
            Edge::Variable { function: "main".into(), name: "log".into() },
            Edge::Index(12),
            Edge::Key("'a(): [b]'".into()),
            Edge::Attribute("grad".into()),
        ];
        HolderPath(edges.map(PathStep::Edge).into())
    }

    #[test]
    fn a_key_that_looks_like_syntax_stays_a_key() {
        assert_eq!(path().to_string(), "main(): log[12]['a(): [b]'].grad");
        assert_eq!((path().function(), &*path().expression()), (Some("main"), "log[12]['a(): [b]'].grad"));
    }

    #[test]
    fn indices_are_opened_before_keys() {
        assert_eq!(path().opened(false).expression(), "log[*]['a(): [b]'].grad");
        assert_eq!(path().opened(true).expression(), "log[*][*].grad");
    }
}
