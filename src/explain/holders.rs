//! Holders as parts of sentences.

use super::library_advice::for_container;
use crate::model::{Holder, HolderPath, PathStep};
use crate::trace::Edge;
use crate::units::{capitalised, counted, size};

/// Whether it is a name such as `<module>` or `<lambda>`.
pub fn is_anonymous(function: &str) -> bool {
    function.starts_with('<') && function.ends_with('>')
}

/// A path as a noun, such as "`log` in main()".
pub fn noun(path: &HolderPath) -> String {
    match (path.function(), path.0.first()) {
        (Some(function), _) if !is_anonymous(function) => {
            format!("`{}` in {function}()", path.expression())
        }
        (Some(_), _) => format!("`{}`", path.expression()),
        (None, Some(PathStep::Unnamed(class))) => match HolderPath(path.0[1..].to_vec()).to_string() {
            rest if rest.is_empty() => format!("a {class} that no variable names"),
            rest => format!("`{rest}` of a {class} that no variable names"),
        },
        (None, Some(PathStep::Edge(Edge::Handled(class)))) => format!("the {class} that is being handled"),
        _ => format!("`{path}`"),
    }
}

/// A holder at the start of a sentence.
pub fn selection(holder: Option<&Holder>) -> String {
    holder.map_or("The program".to_owned(), |holder| capitalised(&noun(&holder.owner)))
}

/// As [`selection`], with a container's class and length.
pub fn container(holder: Option<&Holder>) -> String {
    let about = holder.and_then(|it| Some(format!(" ({}, {})", it.type_name, counted(it.length?, "item"))));
    selection(holder) + &about.unwrap_or_default()
}

/// Such as "holds 2 GiB", or "holds 1 GiB of 2 GiB" if `holder` has only a part of `bytes`.
pub fn holds(holder: Option<&Holder>, bytes: u64) -> String {
    match holder.filter(|holder| holder.bytes < bytes / 20 * 19) {
        Some(holder) if holder.may_hold_more => {
            format!("holds at least {} of {}", size(holder.bytes), size(bytes))
        }
        Some(holder) => format!("holds {} of {}", size(holder.bytes), size(bytes)),
        None => format!("holds {}", size(bytes)),
    }
}

/// The remedy for a container that is not simply emptied.
pub fn own_fix(holder: Option<&Holder>) -> Option<&'static str> {
    holder?.container.map(for_container)
}

/// Such as ", most of all `cache`".
pub fn most_of_all(holder: Option<&Holder>) -> String {
    holder.map(|holder| format!(", most of all {}", noun(&holder.path))).unwrap_or_default()
}
