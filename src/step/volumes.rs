//! How large each module's output is for one sample, worked out from the model's input and from the
//! widths and strides of its modules. Only the ratios between modules are relied on.

use rustc_hash::FxHashMap;

use crate::frameworks::{Transform, running_order};
use crate::model::ModuleTree;
use crate::trace::work::Input;

/// What a convolutional network does to its positions where it doubles its width.
const HALVED_IMAGE: f64 = 0.25;

pub struct Volumes {
    /// The places of the modules, in the order that they are taken to run in.
    pub order: Vec<usize>,
    /// The rest are by place. A module's volume is its width times its positions, and those of its children.
    pub volumes: Vec<f64>,
    pub positions: Vec<f64>,
}

struct Walk<'a> {
    tree: &'a ModuleTree,
    found: Volumes,
    width: u64,
    positions: f64,
    first_positions: f64,
    decoder_positions: Option<f64>,
    /// Whether a module has changed the positions since a convolution last changed the width.
    was_resized: bool,
    has_upsampler: bool,
    /// A U-Net may list its upsamplers apart, and not in their order. It returns to the size that each
    /// width had on the way down.
    positions_by_width: Option<FxHashMap<u64, f64>>,
}

pub fn is_tokens(input: &Input) -> bool {
    input.shape.len() == 2 && input.dtype.starts_with("int")
}

impl Volumes {
    pub fn of(tree: &ModuleTree, root: usize, inputs: &[Input]) -> Self {
        let transforms = || tree.subtree(root).map(|place| Transform::of(tree.get(place)));
        let starts_with_convolution =
            matches!(transforms().find(|it| it.output().is_some()), Some(Transform::Convolution { .. }));
        let product = |sizes: &[u64]| sizes.iter().map(|&size| size as f64).product::<f64>().max(1.0);
        let positions =
            inputs.iter().find(|input| input.shape.len() >= 2).map_or(1.0, |input| match &input.shape[1..] {
                sizes if is_tokens(input) => product(sizes),
                [_channels, sizes @ ..] if starts_with_convolution => product(sizes),
                sizes => product(&sizes[..sizes.len() - 1]),
            });
        let is_target =
            |input: &&Input| is_tokens(input) && ["decoder_input_ids", "labels"].contains(&&*input.name);
        let is_upsampler =
            |it| matches!(it, Transform::Resize(scale) | Transform::Convolution { scale, .. } if scale > 1.0);
        let lists_upsamplers = |list: usize| {
            tree.children(list).count() > 1
                && tree.children(list).all(|it| is_upsampler(Transform::of(tree.get(it))))
        };
        let zeros = vec![0.0; tree.count()];
        let mut walk = Walk {
            tree,
            found: Self { order: Vec::new(), volumes: zeros.clone(), positions: zeros },
            width: 1,
            positions,
            first_positions: positions,
            decoder_positions: inputs.iter().find(is_target).map(|input| product(&input.shape[1..])),
            was_resized: true,
            has_upsampler: transforms().any(is_upsampler),
            positions_by_width: tree.subtree(root).any(lists_upsamplers).then(FxHashMap::default),
        };
        walk.visit(root);
        walk.found
    }
}

impl Walk<'_> {
    fn visit(&mut self, place: usize) -> f64 {
        self.found.order.push(place);
        let module = self.tree.get(place);
        if let Some(positions) = self.decoder_positions.filter(|_| module.name == "decoder") {
            self.positions = positions;
        }
        let mut children: Vec<usize> = self.tree.children(place).collect();
        children.sort_by_key(|&child| running_order(&self.tree.get(child).name));
        let before = (self.width, self.positions);
        // A block that pools its input only to weigh its channels hands on what it was given.
        let is_gate = self.tree.layer_of(place).is_some()
            && children.iter().any(|&it| Transform::of(self.tree.get(it)) == Transform::Collapse);
        let transform = Transform::of(module);
        let own = self.apply(transform);
        self.found.positions[place] = self.positions;
        let own = if children.is_empty() || transform.output().is_some() { own } else { 0.0 };
        let volume = own + children.into_iter().map(|child| self.visit(child)).sum::<f64>();
        self.found.volumes[place] = volume;
        if is_gate {
            (self.width, self.positions) = before;
            self.found.volumes[place] += self.width as f64 * self.positions;
        }
        self.found.volumes[place]
    }

    /// Returns the volume of its output.
    fn apply(&mut self, transform: Transform) -> f64 {
        match transform {
            Transform::Matrix { output: width, .. } | Transform::Embedding { width, .. } => {
                self.width = width
            }
            // A block's shortcut runs beside its other convolutions, and may be defined before or after them.
            Transform::Convolution { input, output, scale, is_pointwise: true } if scale < 1.0 => {
                let is_before = input == self.width;
                return output as f64 * self.positions * if is_before { scale } else { 1.0 };
            }
            Transform::Convolution { input, output, scale, is_pointwise } => {
                if scale != 1.0 {
                    self.resize(scale);
                }
                if input != output && !is_pointwise {
                    // Pooling and interpolation are often functions, which the tree does not show.
                    if !self.was_resized && output == input.saturating_mul(2) {
                        self.resize(HALVED_IMAGE);
                    } else if !self.has_upsampler && output <= input / 2 {
                        self.resize(1.0 / HALVED_IMAGE);
                    }
                    self.was_resized = scale > 1.0;
                }
                if let Some(known) = &mut self.positions_by_width {
                    self.positions = *known.entry(output).or_insert(self.positions);
                }
                self.width = output;
            }
            Transform::Resize(scale) => self.resize(scale),
            Transform::Collapse => self.positions = 1.0,
            Transform::None => {}
        }
        self.width as f64 * self.positions
    }

    fn resize(&mut self, scale: f64) {
        // A decoder of images begins with fewer positions than it ends with.
        let most = if self.has_upsampler { f64::from(u32::MAX) } else { self.first_positions };
        self.positions = (self.positions * scale).min(most).max(1.0);
        self.was_resized = true;
    }
}
