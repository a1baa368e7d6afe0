//! The file: its skeleton, its scripts and styles, its packed data, and the limit on its size.

use std::hash::{DefaultHasher, Hasher};
use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use serde_json::Value;

use super::verdict;
use crate::report::text::page::printable;
use crate::report::value::Report;

const LARGEST_PAGE: usize = 4_900_000;
const LONGEST_TEXT: usize = 1000;

macro_rules! assets {
    ($($name:literal),*) => { concat!($(include_str!(concat!("assets/", $name))),*) };
}

const STYLE: &str = assets!("theme.css", "page.css", "charts.css");
/// One module, so each file sees the names that the others declare.
const SCRIPT: &str = assets!(
    "dom.js",
    "format.js",
    "data.js",
    "theme.js",
    "pointer.js",
    "card.js",
    "series.js",
    "plot.js",
    "legend.js",
    "timeline.js",
    "segments.js",
    "flame.js",
    "holders.js",
    "ranks.js",
    "lane.js",
    "main.js"
);
const BODY: &str = assets!("body.html");
/// More than the markup of `finish` takes, and of one piece of data.
const OVERHEAD: usize = 2000;

pub struct Document {
    title: String,
    verdict: String,
    data: String,
}

impl Document {
    pub fn new(report: &Report) -> Self {
        Self { title: escape(&verdict::title(report)), verdict: verdict::markup(report), data: String::new() }
    }

    /// The bytes that are left for data.
    pub fn room(&self) -> usize {
        let parts = [STYLE, SCRIPT, BODY, &self.title, &self.verdict, &self.data];
        LARGEST_PAGE.saturating_sub(OVERHEAD + parts.iter().map(|part| part.len()).sum::<usize>())
    }

    /// The scripts tell the reader of a lane whose data they do not find.
    pub fn add_if_it_fits(&mut self, id: &str, packed: &str) {
        if packed.len() <= self.room() {
            self.data += &format!("<script type=\"text/plain\" id=\"data-{id}\">{packed}</script>\n");
        }
    }

    pub fn finish(self) -> String {
        let Self { title, verdict, data } = self;
        // Drawn from the recording's own text, so that no such text can hold it, and a run always
        // gives the same file.
        let mut hasher = DefaultHasher::new();
        [&title, &verdict, &data].iter().for_each(|part| hasher.write(part.as_bytes()));
        let nonce = format!("{:016x}", hasher.finish());
        let body = BODY.replacen("<!-- verdict -->", &verdict, 1);
        format!(
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="vramwhy {version}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style nonce="{nonce}">{STYLE}</style>
</head>
<body>
{body}{data}<script type="module" nonce="{nonce}">{SCRIPT}</script>
</body>
</html>
"#,
            version = env!("CARGO_PKG_VERSION")
        )
    }
}

fn tame(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// Text from a recording, as the content of an element or a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(tame(text), |text, (character, entity)| text.replace(character, entity))
}

fn tame_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = tame(text),
        Value::Array(items) => items.iter_mut().for_each(tame_all),
        Value::Object(fields) => fields.values_mut().for_each(tame_all),
        _ => {}
    }
}

/// JSON, deflated and in base 64, in which no text can be taken for markup.
pub fn pack(data: &impl Serialize) -> String {
    let mut value = serde_json::to_value(data).expect("the page's data has only text for keys");
    tame_all(&mut value);
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    let deflated = encoder.write_all(value.to_string().as_bytes()).and_then(|()| encoder.finish());
    base64(&deflated.expect("writing to memory does not fail"))
}

/// Without padding, which `atob` does not need.
fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = |group: &[u8]| {
        let bits: usize = group.iter().zip([16, 8, 0]).map(|(&byte, shift)| usize::from(byte) << shift).sum();
        [18, 12, 6, 0]
            .into_iter()
            .take(group.len() + 1)
            .map(move |shift| char::from(DIGITS[bits >> shift & 63]))
    };
    bytes.chunks(3).flat_map(digits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_is_that_of_rfc_4648() {
        assert_eq!(
            ["", "f", "fo", "foo", "foob"].map(|it| base64(it.as_bytes())),
            ["", "Zg", "Zm8", "Zm9v", "Zm9vYg"]
        );
    }

    #[test]
    fn no_asset_ends_its_own_element() {
        assert!(!SCRIPT.contains("</script") && !SCRIPT.contains("<!--") && !STYLE.contains("</style"));
    }
}
