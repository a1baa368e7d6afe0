//! Tells which line of one run is which line of another, though the code has been edited or moved.

use std::collections::{BTreeMap, BTreeSet};

use super::value::{AFTER, BEFORE};
use crate::model::Site;
use crate::report::relative_file;

/// A function with more candidate pairs than this is generated code, and is not aligned.
const MOST_PAIRS: usize = 1 << 20;

/// A site, with its file named from the working directory or from its package.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteKey {
    file: String,
    function: String,
    line: Option<u32>,
    source: Option<String>,
}

impl SiteKey {
    pub fn new(site: &Site, directory: &str) -> Self {
        let file = relative_file(site, directory).to_owned();
        Self { file, function: site.function.clone(), line: site.line, source: site.source.clone() }
    }
}

/// Every line of a run that matters, with the bytes that it holds.
pub type BytesBySite = BTreeMap<SiteKey, u64>;

/// The partner in `after` of each line of `before` that has one.
pub fn partners(before: &BytesBySite, after: &BytesBySite) -> BTreeMap<SiteKey, SiteKey> {
    let files = partner_files(before, after);
    let mut matching =
        Matching { unpaired: [before.keys().collect(), after.keys().collect()], found: BTreeMap::new() };
    let file = |key: &SiteKey, side: usize| match side {
        BEFORE => files.get(key.file.as_str()).map(|&file| file.to_owned()),
        _ => Some(key.file.clone()),
    };
    matching.pair_unique(|it, side| Some((file(it, side)?, it.function.clone(), it.source.clone()?)));
    // The function was renamed, or went to another file.
    matching.pair_unique(|it, side| Some((file(it, side)?, it.source.clone()?)));
    matching.pair_unique(|it, _| Some((it.function.clone(), it.source.clone()?)));
    for [old, new] in matching.group(|it, side| Some((file(it, side)?, it.function.clone()))) {
        let score = |one: &SiteKey, other: &SiteKey| {
            similarity(one, other, before[one] == after[other], old.len() == new.len())
        };
        align(&old, &new, score).into_iter().for_each(|(one, other)| matching.pair(one, other));
    }
    matching.found
}

struct Matching<'a> {
    /// The lines of each run that have no partner yet.
    unpaired: [BTreeSet<&'a SiteKey>; 2],
    found: BTreeMap<SiteKey, SiteKey>,
}

impl<'a> Matching<'a> {
    fn pair(&mut self, before: &SiteKey, after: &SiteKey) {
        self.unpaired[BEFORE].remove(before);
        self.unpaired[AFTER].remove(after);
        self.found.insert(before.clone(), after.clone());
    }

    fn group<K: Ord>(&self, key: impl Fn(&SiteKey, usize) -> Option<K>) -> Vec<[Vec<&'a SiteKey>; 2]> {
        let mut groups = BTreeMap::<K, [Vec<&SiteKey>; 2]>::new();
        for (side, sites) in self.unpaired.iter().enumerate() {
            for (key, site) in sites.iter().filter_map(|&site| Some((key(site, side)?, site))) {
                groups.entry(key).or_default()[side].push(site);
            }
        }
        groups.into_values().collect()
    }

    fn pair_unique<K: Ord>(&mut self, key: impl Fn(&SiteKey, usize) -> Option<K>) {
        for [before, after] in self.group(key) {
            if let ([before], [after]) = (&before[..], &after[..]) {
                self.pair(before, after);
            }
        }
    }
}

/// Pairs files by how much of the end of their paths is the same, and then by how many of their lines are.
fn partner_files<'a>(before: &'a BytesBySite, after: &'a BytesBySite) -> BTreeMap<&'a str, &'a str> {
    let texts = |sites: &'a BytesBySite| {
        let mut files = BTreeMap::<&str, BTreeSet<&str>>::new();
        sites.keys().for_each(|it| files.entry(&it.file).or_default().extend(it.source.as_deref()));
        files
    };
    let mut before = texts(before);
    let mut after = texts(after);
    let mut candidates = Vec::new();
    for (&old, old_lines) in &before {
        for (&new, new_lines) in &after {
            let same_end =
                old.rsplit('/').zip(new.rsplit('/')).take_while(|(one, other)| one == other).count();
            let score = (old == new, same_end, old_lines.intersection(new_lines).count());
            if score > (false, 0, 0) {
                candidates.push((score, old, new));
            }
        }
    }
    candidates.sort_unstable();
    let mut files = BTreeMap::new();
    for (_, old, new) in candidates.into_iter().rev() {
        if before.contains_key(old) && after.remove(new).is_some() {
            before.remove(old);
            files.insert(old, new);
        }
    }
    if before.len() == 1 && after.len() == 1 {
        files.extend(before.into_keys().zip(after.into_keys()));
    }
    files
}

/// How good a pair two lines of one function make. 0 is no pair.
fn similarity(before: &SiteKey, after: &SiteKey, same_bytes: bool, same_count: bool) -> u32 {
    let hints = 3 * u32::from(before.line == after.line) + 4 * u32::from(same_bytes);
    match (&before.source, &after.source) {
        (Some(old), Some(new)) if old == new => 1000 + hints,
        (Some(old), Some(new)) => match percent_kept(old, new) {
            ..50 => 0,
            kept => kept + hints,
        },
        _ => hints + 4 * u32::from(same_count),
    }
}

/// How much of their text two lines share, counted in pairs of neighbouring bytes.
fn percent_kept(old: &str, new: &str) -> u32 {
    let mut unused: Vec<&[u8]> = old.as_bytes().windows(2).collect();
    let mut shared = 0;
    for piece in new.as_bytes().windows(2) {
        if let Some(index) = unused.iter().position(|&it| it == piece) {
            unused.swap_remove(index);
            shared += 1;
        }
    }
    (200 * shared / (old.len() + new.len()).max(1)) as u32
}

/// The pairs with the highest total score that keep both lists in order.
fn align<'a>(
    before: &[&'a SiteKey],
    after: &[&'a SiteKey],
    score: impl Fn(&SiteKey, &SiteKey) -> u32,
) -> Vec<(&'a SiteKey, &'a SiteKey)> {
    if before.len() * after.len() > MOST_PAIRS {
        let unchanged = |&old: &&'a SiteKey| Some((old, after[after.binary_search(&old).ok()?]));
        return before.iter().filter_map(unchanged).collect();
    }
    let mut best = vec![vec![0; after.len() + 1]; before.len() + 1];
    for (row, old) in before.iter().enumerate() {
        for (column, new) in after.iter().enumerate() {
            let unpaired = best[row][column + 1].max(best[row + 1][column]);
            best[row + 1][column + 1] = unpaired.max(best[row][column] + score(old, new));
        }
    }
    let mut row = before.len();
    let mut column = after.len();
    let mut pairs = Vec::new();
    while best[row][column] > 0 {
        if best[row][column] == best[row - 1][column] {
            row -= 1;
        } else if best[row][column] == best[row][column - 1] {
            column -= 1;
        } else {
            row -= 1;
            column -= 1;
            pairs.push((before[row], after[column]));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is `file function line bytes source`, and has no source if that is `?`.
    fn pairs(before: &[&str], after: &[&str]) -> Vec<(u32, u32)> {
        let key = |text: &&str| {
            let words: Vec<&str> = text.splitn(5, ' ').collect();
            let source = Some(words[4].to_owned()).filter(|source| source != "?");
            let line = words[2].parse().ok();
            let key = SiteKey { file: words[0].into(), function: words[1].into(), line, source };
            (key, words[3].parse().unwrap())
        };
        let found = partners(&before.iter().map(key).collect(), &after.iter().map(key).collect());
        let mut pairs: Vec<_> =
            found.iter().map(|(old, new)| (old.line.unwrap(), new.line.unwrap())).collect();
        pairs.sort_unstable();
        pairs
    }

    #[test]
    fn text_counts_for_more_than_a_line_number() {
        let (x, y) = ("x = torch.empty(n)", "y = model(x)");
        let before = [&*format!("a.py f 1 8 {x}"), &format!("a.py f 2 8 {y}")];
        let after = [&*format!("a.py f 1 8 {y}"), &format!("a.py f 2 8 {x}")];
        assert_eq!(pairs(&before, &after), [(1, 2), (2, 1)]);
    }

    #[test]
    fn lines_with_one_text_keep_their_order() {
        let before = ["a.py f 10 1 x = g(x)", "a.py f 11 2 x = g(x)"];
        assert_eq!(pairs(&before, &["a.py f 11 5 x = g(x)", "a.py f 12 6 x = g(x)"]), [(10, 11), (11, 12)]);
        assert_eq!(pairs(&before, &["a.py f 11 2 x = g(x)"]), [(11, 11)]);
    }

    #[test]
    fn an_edited_line_is_followed_and_an_unrelated_one_is_not() {
        let before = ["a.py f 3 8 x = torch.empty(32, 1024)"];
        assert_eq!(
            pairs(&before, &["a.py f 3 8 loss.backward()", "a.py f 7 9 x = torch.empty(64, 2048)"]),
            [(3, 7)]
        );
        assert_eq!(pairs(&before, &["a.py f 3 8 loss.backward()"]), []);
    }

    #[test]
    fn files_and_functions_may_be_renamed() {
        let before = ["/old/a/util.py f 1 8 p(1)", "/old/b/util.py f 2 8 p(1)", "v1.py g 3 8 x = make(100)"];
        let after = ["/new/a/util.py h 5 8 p(1)", "/new/b/util.py f 6 8 p(1)", "v2.py g 7 8 x = make(200)"];
        assert_eq!(pairs(&before, &after), [(1, 5), (2, 6), (3, 7)]);
    }

    #[test]
    fn without_source_order_and_size_decide() {
        let before = ["a.py f 10 1 ?", "a.py f 11 2 ?"];
        assert_eq!(pairs(&before, &["a.py f 11 1 p()", "a.py f 12 2 q()"]), [(10, 11), (11, 12)]);
        assert_eq!(pairs(&before, &["a.py f 11 2 ?", "a.py f 30 9 ?"]), [(11, 11)]);
        assert_eq!(pairs(&before, &["a.py g 10 1 ?"]), []);
    }
}
