//! What a module does to the size of the tensor that passes through it.

use crate::trace::work::ModuleObject;

/// A tensor has a width at each of its positions, which are its tokens or pixels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transform {
    Matrix {
        input: u64,
        output: u64,
    },
    Embedding {
        rows: u64,
        width: u64,
    },
    /// `scale` is what it multiplies the positions by.
    Convolution {
        input: u64,
        output: u64,
        scale: f64,
        is_pointwise: bool,
    },
    Resize(f64),
    /// It leaves one position.
    Collapse,
    None,
}

/// What PEFT's wrappers of a layer derive from.
pub const ADAPTER_CLASS: &str = "LoraLayer";

/// The names of a matrix's two widths, in PyTorch and in Transformers' `Conv1D`.
const MATRIX_WIDTHS: [(&str, &str); 2] = [("in_features", "out_features"), ("nx", "nf")];

impl Transform {
    pub fn of(module: &ModuleObject) -> Self {
        let numbers = &module.numbers;
        let pair = |first, second| numbers.count(first).zip(numbers.count(second));
        let class = module.class.as_str();
        let dimensions =
            [("1d", 1), ("3d", 3)].iter().find(|(end, _)| class.ends_with(end)).map_or(2, |it| it.1);
        let area = |name| match numbers.all(name) {
            [side] => side.powi(dimensions),
            sides => sides.iter().product(),
        };
        // A wrapper, such as PEFT's, copies the widths of the layer inside it and has no weight itself.
        if numbers.count("elements").is_none() {
            return match class {
                _ if class.starts_with("Adaptive") => Self::Collapse,
                _ if class.contains("Pool") => Self::Resize(1.0 / area("stride").max(1.0)),
                _ if class.ends_with("PatchMerging") => Self::Resize(0.25),
                _ if class.starts_with("Upsampl") && area("scale_factor") > 1.0 => {
                    Self::Resize(area("scale_factor"))
                }
                _ if class.starts_with("Upsampl") => Self::Resize(4.0),
                _ => Self::None,
            };
        }
        if let Some((input, output)) = MATRIX_WIDTHS.iter().find_map(|&(input, output)| pair(input, output)) {
            Self::Matrix { input, output }
        } else if let Some((rows, width)) = pair("num_embeddings", "embedding_dim") {
            Self::Embedding { rows, width }
        } else if let Some((input, output)) = pair("in_channels", "out_channels") {
            let stride = area("stride").max(1.0);
            let scale = if numbers.is_on("transposed") { stride } else { 1.0 / stride };
            Self::Convolution { input, output, scale, is_pointwise: area("kernel_size") == 1.0 }
        } else if let Some(width) = numbers.count("embed_dim") {
            // `MultiheadAttention` makes its queries, keys and values with one weight.
            Self::Matrix { input: width, output: width.saturating_mul(3) }
        } else {
            Self::None
        }
    }

    /// The width of its output, if it multiplies by a weight.
    pub fn output(self) -> Option<u64> {
        match self {
            Self::Matrix { output, .. } | Self::Convolution { output, .. } => Some(output),
            _ => None,
        }
    }
}

/// A sort key for a module's children. They mostly run in the order that they were defined in, but the
/// U-Nets of diffusers define their middle last.
pub fn running_order(name: &str) -> u8 {
    match name {
        "up_blocks" => 1,
        "conv_norm_out" | "conv_act" | "conv_out" => 2,
        _ => 0,
    }
}

/// Whether the model casts its logits to float32 for the loss, as those of Transformers for text do.
pub fn upcasts_logits(class: &str) -> bool {
    class.ends_with("ForCausalLM") || class.ends_with("LMHeadModel")
}
