//! The options of `PYTORCH_CUDA_ALLOC_CONF` that the model follows.

use std::fmt;
use std::str::FromStr;

use crate::units::MIB;

/// PyTorch refuses less for either size, and uses this much where no rounding is given.
const SMALLEST_MB: u64 = 20;
/// The limits on splitting that are tried when the user names none.
const USUAL_SPLITS_MB: [u64; 2] = [128, 512];
const MODELLED: &str =
    "expandable_segments, max_split_size_mb, max_non_split_rounding_mb and per_process_memory_fraction";
const NOT_MODELLED: &[&str] = &[
    "backend",
    "expandable_segments_reserve",
    "expandable_segments_reserve_by_class",
    "garbage_collection_threshold",
    "graph_capture_record_stream_reuse",
    "large_segment_size_mb",
    "roundup_power2_divisions",
    "throw_on_cudamalloc_oom",
];
/// These are about host memory and locking.
const WITHOUT_EFFECT: &[&str] = &[
    "pinned_free_catch_all",
    "pinned_max_cached_size_mb",
    "pinned_max_round_threshold_mb",
    "pinned_num_register_threads",
    "pinned_reserve_segment_size_mb",
    "pinned_use_background_threads",
    "pinned_use_cuda_host_register",
    "release_lock_on_cudamalloc",
];

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Settings {
    pub expandable: bool,
    pub max_split_mb: Option<u64>,
    pub rounding_mb: Option<u64>,
    pub fraction: Option<f64>,
}

impl Settings {
    /// What the variable's value asks for, and the options in it that the model cannot follow.
    pub fn from_environment(value: &str) -> (Self, Vec<String>) {
        let mut settings = Self::default();
        let mut left_out = options(value);
        left_out.retain(|option| settings.set(option).is_err());
        (settings, left_out)
    }

    /// The other settings that are worth a try. They keep the limit that these have.
    pub fn alternatives(self) -> Vec<Self> {
        let plain = Self { fraction: self.fraction, ..Self::default() };
        let splits = USUAL_SPLITS_MB.map(|mb| Self { max_split_mb: Some(mb), ..plain });
        let all = [plain, Self { expandable: true, ..plain }].into_iter().chain(splits);
        all.filter(|other| *other != self).collect()
    }

    /// Blocks of this size or more are never split, nor given to smaller requests.
    pub fn max_split(&self) -> u64 {
        self.max_split_mb.map_or(u64::MAX, |mb| mb.saturating_mul(MIB))
    }

    /// Whether a free block may be given to a request that it is large enough for.
    #[inline]
    pub fn allows(&self, request: u64, block: u64) -> bool {
        if request < self.max_split() {
            block < self.max_split()
        } else {
            block - request < self.rounding_mb.unwrap_or(SMALLEST_MB).saturating_mul(MIB)
        }
    }

    fn set(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once([':', '=']).unwrap_or((option, ""));
        let megabytes = || {
            value.parse().ok().filter(|&mb| mb >= SMALLEST_MB).ok_or_else(|| {
                format!("{name} takes a whole number of MiB, {SMALLEST_MB} or more, as in {name}:128")
            })
        };
        match name {
            "expandable_segments" => {
                let truth = value.to_ascii_lowercase().parse();
                self.expandable =
                    truth.map_err(|_| format!("{name} takes True or False, as in {name}:True"))?
            }
            "max_split_size_mb" => self.max_split_mb = Some(megabytes()?),
            "max_non_split_rounding_mb" => self.rounding_mb = Some(megabytes()?),
            "per_process_memory_fraction" => {
                let fraction = value.parse().ok().filter(|&it: &f64| it > 0.0 && it <= 1.0);
                let fraction = fraction
                    .ok_or_else(|| format!("{name} takes a number above 0 and up to 1, as in {name}:0.5"))?;
                self.fraction = (fraction < 1.0).then_some(fraction);
            }
            "backend" if value == "native" => {}
            _ if WITHOUT_EFFECT.contains(&name) => {}
            _ if NOT_MODELLED.contains(&name) => {
                return Err(format!("{option} is not modelled. The replay follows {MODELLED}"));
            }
            _ => return Err(format!("unknown setting {name:?}. The replay follows {MODELLED}")),
        }
        Ok(())
    }
}

/// Splits at the commas outside brackets. PyTorch ignores white space anywhere.
fn options(text: &str) -> Vec<String> {
    let mut in_list = false;
    let is_separator = |c: char| {
        in_list = c == '[' || (in_list && c != ']');
        c == ',' && !in_list
    };
    let text: String = text.split_whitespace().collect();
    text.split(is_separator).filter(|option| !option.is_empty()).map(str::to_owned).collect()
}

impl FromStr for Settings {
    type Err = String;

    /// Also takes the whole assignment, as it would be pasted from a shell script.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_once("ALLOC_CONF=").map_or(text, |(_, value)| value);
        let text = text.trim().trim_matches(['"', '\'']);
        let mut settings = Self::default();
        if text != "default" {
            options(text).iter().try_for_each(|option| settings.set(option))?;
        }
        Ok(settings)
    }
}

/// As PyTorch takes them. The defaults are the empty string.
impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [
            self.expandable.then(|| "expandable_segments:True".to_owned()),
            self.max_split_mb.map(|mb| format!("max_split_size_mb:{mb}")),
            self.rounding_mb.map(|mb| format!("max_non_split_rounding_mb:{mb}")),
            self.fraction.map(|fraction| format!("per_process_memory_fraction:{fraction}")),
        ];
        out.write_str(&options.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

impl serde::Serialize for Settings {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        text.parse::<Settings>().map(|settings| settings.to_string())
    }

    #[test]
    fn settings_are_read_as_people_type_them() {
        for text in [
            "expandable_segments:True,max_split_size_mb:128",
            " max_split_size_mb: 128, expandable_segments=true,",
            "export PYTORCH_CUDA_ALLOC_CONF=\"expandable_segments:True,max_split_size_mb:128\"",
            "backend:native,expandable_segments:True,pinned_num_register_threads:8,max_split_size_mb:128",
        ] {
            assert_eq!(read(text).unwrap(), "expandable_segments:True,max_split_size_mb:128", "{text}");
        }
        for text in ["", "default", "expandable_segments:False", "per_process_memory_fraction:1.0"] {
            assert_eq!(read(text).unwrap(), "", "{text}");
        }
    }

    #[test]
    fn what_cannot_be_followed_is_named() {
        for (text, complaint) in [
            ("expandable_segment:True", "unknown setting \"expandable_segment\""),
            ("expandable_segments", "takes True or False"),
            ("max_split_size_mb:8", "20 or more"),
            ("per_process_memory_fraction:nan", "up to 1"),
            ("backend:cudaMallocAsync", "backend:cudaMallocAsync is not modelled"),
            ("roundup_power2_divisions:[256:1,>:4]", "[256:1,>:4] is not modelled"),
        ] {
            assert!(read(text).unwrap_err().contains(complaint), "{text}");
        }
    }
}
