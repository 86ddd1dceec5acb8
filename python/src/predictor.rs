//! Cropping and predicting. Python brings the function that scores the crops.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::{Context, Result};
use common::fault::{refusal, refuse};
use image::RgbImage;
use ingest::{Frame, Miss, Options};
use prediction::{Face, Hooks, Input, Model, Scored};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use run_state::export::Package;
use storage::Store;

use crate::detached;

/// One input, as `_inputs.py` passes it.
#[derive(FromPyObject)]
enum Given {
    Encoded(PyBackedBytes),
    /// The width, the height and the RGB bytes.
    Pixels(u32, u32, PyBackedBytes),
    Path(PathBuf),
}

impl Given {
    fn into_input(self) -> Result<Input> {
        Ok(match self {
            Given::Encoded(bytes) => Input::Encoded(bytes.to_vec()),
            Given::Pixels(width, height, bytes) => {
                Input::Pixels(RgbImage::from_raw(width, height, bytes.to_vec()).context("the pixels are too few")?)
            }
            Given::Path(path) => Input::File(path),
        })
    }
}

/// An export's [`Model`] as JSON, and its ONNX file.
#[pyfunction]
pub fn onnx_export(python: Python, location: &str) -> PyResult<(String, Vec<u8>)> {
    detached(python, || {
        let store = Store::open(location)?;
        let Some(package) = Package::read(&store)? else {
            refuse!(
                "there is no export at {location}, and onnxruntime needs one; make it with `cluemap export --onnx`"
            );
        };
        let (file, threshold) = package.onnx(&store)?;
        let model = Model { threshold, ..Model::of_export(&store, &package)? };
        Ok((serde_json::to_string(&model)?, file.into()))
    })
}

#[pyclass(frozen)]
pub struct Predictor {
    predictor: prediction::Predictor,
    #[pyo3(get)]
    expects_crops: bool,
}

#[pymethods]
impl Predictor {
    /// `model` is a [`Model`] as JSON.
    #[new]
    fn new(python: Python, model: &str, cropped: bool) -> PyResult<Predictor> {
        detached(python, || {
            let model: Model = serde_json::from_str(model)?;
            Ok(Predictor {
                predictor: prediction::Predictor::new(&model, cropped)?,
                expects_crops: model.expects_crops(),
            })
        })
    }

    /// The predictions as JSON, and the clue maps, whose positions stand in it as `clue_map`.
    /// `score` takes some crops' bytes, and gives their scores and maps as bytes of f32.
    fn predict(&self, python: Python, given: Vec<Given>, score: Py<PyAny>) -> PyResult<(String, Vec<Vec<u8>>)> {
        detached(python, || {
            let mut inputs = Vec::new();
            let mut left_out = Vec::new();
            for one in given {
                let Given::Path(path) = one else {
                    inputs.push(one.into_input()?);
                    continue;
                };
                let listing = prediction::list_files(&[path])?;
                inputs.extend(listing.files.into_iter().map(Input::File));
                left_out.extend(listing.left_out);
            }
            let maps = RefCell::new(Vec::new());
            let hooks = Hooks {
                score: &|pixels| {
                    let answer: [PyBackedBytes; 2] =
                        Python::attach(|python| score.bind(python).call1((pixels,))?.extract())?;
                    let [scores, maps] = answer.map(|bytes| bytemuck::pod_collect_to_vec(&bytes));
                    Ok(Scored { scores, maps })
                },
                keep_map: &|face: Face| {
                    maps.borrow_mut().push(bytemuck::cast_slice(face.map).to_vec());
                    Ok((maps.borrow().len() - 1).to_string())
                },
                progress: &|_, _| {},
            };
            let predictions = self.predictor.predict(&inputs, &left_out, &hooks)?;
            Ok((serde_json::to_string(&predictions)?, maps.take()))
        })
    }

    fn crop(&self, python: Python, given: Given) -> PyResult<Vec<Cropped>> {
        detached(python, || faces(self.predictor.crop(&given.into_input()?)?))
    }
}

/// The pixels, the face's box, and the frame's number.
type Cropped = (Vec<u8>, Option<[f32; 4]>, Option<u32>);

#[pyclass(frozen)]
pub struct Cropper(ingest::Cropper);

#[pymethods]
impl Cropper {
    #[new]
    fn new(python: Python, side: usize, margin: f64, detector: Option<String>) -> PyResult<Cropper> {
        detached(python, || {
            let (sides, margins) = (config::SIDES, ingest::limits::MARGINS);
            if !sides.contains(&side) || !margins.contains(&margin) {
                refuse!("size is {side} and margin is {margin}; keep them within {sides:?} and {margins:?}");
            }
            ingest::Cropper::for_options(&Options { side, margin, detector, ..Options::new("", "") }).map(Cropper)
        })
    }

    fn crop(&self, python: Python, given: Given) -> PyResult<Vec<Cropped>> {
        detached(python, || faces(self.0.crop_input(&given.into_input()?)?))
    }
}

/// Leaves out the frames that have no face, and refuses an input that cannot be read.
fn faces(frames: Vec<Frame>) -> Result<Vec<Cropped>> {
    let face = |Frame { number, crop }| match crop {
        Ok(crop) => Some(Ok((crop.pixels, crop.face, number))),
        Err(Miss::Unreadable(cause)) if number.is_none() => Some(Err(refusal!("the input cannot be read: {cause}"))),
        Err(_) => None,
    };
    frames.into_iter().filter_map(face).collect()
}
