//! Crops inputs as the training data was cropped, and has them scored.

use std::path::PathBuf;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Result};
use common::per_process::on_all_cores;
use ingest::{Cropper, Frame, Input, Miss};
use rayon::prelude::*;
use shards::crop;

use crate::{Finding, Model, Prediction, Predictions};

const INPUTS_AT_ONCE: usize = 16;

/// Any number of threads may share one.
pub struct Predictor {
    cropper: Cropper,
    side: usize,
    threshold: f64,
}

/// What the caller of [`Predictor::predict`] brings.
pub struct Hooks<'a> {
    /// Runs the network on some crops, given as `[image, row, column, channel]`.
    pub score: &'a dyn Fn(&[u8]) -> Result<Scored>,
    /// Keeps a clue map, and says where.
    pub keep_map: &'a dyn Fn(Face) -> Result<String>,
    /// Is told how many inputs are done, and how many there are.
    pub progress: &'a dyn Fn(u64, u64),
}

pub struct Scored {
    pub scores: Vec<f32>,
    /// As `[image, row, column]`, or empty if nobody asked for them.
    pub maps: Vec<f32>,
}

/// A crop with its clue map.
pub struct Face<'a> {
    pub input: &'a Input,
    /// That input's position.
    pub position: usize,
    pub frame: Option<u32>,
    pub pixels: &'a [u8],
    pub map: &'a [f32],
}

impl Predictor {
    /// If `cropped`, the inputs are face crops already.
    pub fn new(model: &Model, cropped: bool) -> Result<Predictor> {
        let mut description = model.cropping.description.clone();
        if cropped {
            description.cropping.take();
        }
        let cropper = Cropper::new(&description, model.cropping.detector.as_deref())?;
        Ok(Predictor { cropper, side: model.side, threshold: model.threshold })
    }

    /// An input's crops, resized to the side of the network's input as the training crops were.
    pub fn crop(&self, input: &Input) -> Result<Vec<Frame>> {
        let mut frames = self.cropper.crop_input(input)?;
        for face in frames.iter_mut().filter_map(|frame| frame.crop.as_mut().ok()) {
            face.pixels = crop::resize(crop::picture(&face.pixels), self.side).into_raw();
        }
        Ok(frames)
    }

    /// One prediction per input, in their order. The next inputs are cropped while the last are scored.
    pub fn predict(&self, inputs: &[Input], left_out: &[PathBuf], hooks: &Hooks) -> Result<Predictions> {
        let left_out = left_out.iter().map(|path| path.to_string_lossy().into()).collect();
        let mut predictions = Predictions { threshold: self.threshold, files: Vec::new(), left_out };
        thread::scope(|scope| {
            let (sender, receiver) = sync_channel(1);
            scope.spawn(move || {
                inputs.chunks(INPUTS_AT_ONCE).try_for_each(|inputs| {
                    let frames =
                        on_all_cores(|| inputs.par_iter().map(|input| self.crop(input)).collect::<Result<_>>());
                    sender.send((inputs, frames)).ok()
                })
            });
            for (done, frames) in receiver {
                self.add(&mut predictions, done, frames?, hooks)?;
                (hooks.progress)(predictions.files.len() as u64, inputs.len() as u64);
            }
            anyhow::Ok(())
        })?;
        Ok(predictions)
    }

    /// Scores some inputs' frames together.
    fn add(&self, to: &mut Predictions, inputs: &[Input], frames: Vec<Vec<Frame>>, hooks: &Hooks) -> Result<()> {
        let crops = frames.iter().flatten().filter_map(|frame| frame.crop.as_ref().ok());
        let pixels = Vec::from_iter(crops.map(|crop| crop.pixels.as_slice())).concat();
        let scored = (!pixels.is_empty()).then(|| (hooks.score)(&pixels)).transpose()?;
        let mut scores = scored.iter().flat_map(|scored| &scored.scores);
        let mut maps = scored.iter().flat_map(|scored| scored.maps.chunks(self.side * self.side));
        for (input, frames) in inputs.iter().zip(frames) {
            let mut findings = Vec::new();
            for Frame { number, crop } in frames {
                let finding = match crop {
                    Err(Miss::NoFace) => Finding::no_face("no face was found"),
                    Err(Miss::Unreadable(reason)) => Finding::unreadable(reason),
                    Ok(crop) => {
                        let face =
                            |map| Face { input, position: to.files.len(), frame: number, pixels: &crop.pixels, map };
                        let clue_map = maps.next().map(face).map(hooks.keep_map).transpose()?;
                        let score = *scores.next().context("a crop has no score")?;
                        Finding { clue_map, ..Finding::of_crop(&crop, score.into(), self.threshold) }
                    }
                };
                findings.push(Finding { frame: number, ..finding });
            }
            let path = input.path().map(|path| path.to_string_lossy().into());
            to.files.push(Prediction::new(path, findings, self.threshold));
        }
        Ok(())
    }
}
