//! Runs a file with RTen, so that checking an export needs neither Python nor onnxruntime.

use anyhow::{Context, Result};
use rten::{Model, ModelOptions, ValueView};

/// Bounds the memory of the activations.
const IMAGES_AT_ONCE: usize = 4;

pub struct Runner {
    model: Model,
    side: usize,
}

impl Runner {
    /// The graph runs as it is written, with no operators fused, so that every value can be asked for.
    pub fn new(file: Vec<u8>, side: usize) -> Result<Runner> {
        let model = ModelOptions::with_all_ops().enable_optimization(false).load(file)?;
        Ok(Runner { model, side })
    }

    /// One score for each crop in `pixels`.
    pub fn scores(&self, pixels: &[u8]) -> Result<Vec<f32>> {
        let mut scores = Vec::new();
        self.visit(pixels, &[crate::OUTPUT.to_owned()], |_, values| scores.extend(values))?;
        Ok(scores)
    }

    /// Runs a few crops at a time, and shows `visitor` each named value, after its position in `names`.
    pub(crate) fn visit(&self, pixels: &[u8], names: &[String], mut visitor: impl FnMut(usize, &[f32])) -> Result<()> {
        let Runner { model, side } = self;
        let image_bytes = 3 * side * side;
        let outputs = names.iter().map(|name| model.node_id(name)).collect::<Result<Vec<_>, _>>()?;
        for part in pixels.chunks(IMAGES_AT_ONCE * image_bytes) {
            let crops = ValueView::from_shape([part.len() / image_bytes, *side, *side, 3], part)?;
            let results = model.run(vec![(model.node_id(crate::INPUT)?, crops.into())], &outputs, None)?;
            for (position, result) in results.into_iter().enumerate() {
                visitor(position, &result.into_tensor::<f32>().context("a value is not in f32")?.into_data());
            }
        }
        Ok(())
    }
}
