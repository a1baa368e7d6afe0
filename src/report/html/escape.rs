//! Makes text from a recording safe to show on the page.

use crate::report::printable;

const LONGEST_TEXT: usize = 1000;

/// Shortens long text, and spells out its control characters.
pub fn sanitize(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// For the content of an element, or a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(sanitize(text), |text, (character, entity)| text.replace(character, entity))
}
