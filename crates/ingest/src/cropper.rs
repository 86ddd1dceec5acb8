//! From an image or video file to face crops. `prepare` and `predict` both come through here.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use common::fault::{refusal, refuse};
use common::hub::{HubFile, Pin};
use image::RgbImage;
use serde::{Deserialize, Serialize};
use shards::format::{Codec, Description, Thumbnail, checksum};
use storage::Bytes;

pub(crate) use crate::crop::Miss;
use crate::crop::{Crop, Frame, Input, OtherFace};
use crate::face::{self, Detector, Face, Rectangle};
use crate::media_kind::{MediaKind, read_head};
use crate::memory::Memory;
use crate::picture::{self, Picture};
use crate::{Options, limits, video};

/// A data set keeps the weights that found its faces under this name.
pub const DETECTOR_FILE: &str = "detector.onnx";

const HUB_FILE: &str = "face_detection_yunet_2023mar.onnx";
const HUB_DETECTOR: HubFile = HubFile {
    repository: "opencv/face_detection_yunet",
    name: HUB_FILE,
    pin: Some(Pin {
        commit: "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
        sha256: "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    }),
};
/// As a share of the picture's longer side. It is one cell of a thumbnail.
const SMALL_FACE: f32 = 0.125;
/// The version of the cropping method. Raise it when the same settings would give other crops.
const VERSION: u32 = 2;

/// How a data set's faces were cropped. Its manifest holds this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cropping {
    pub version: u32,
    /// The checksum of YuNet's weights; `None` if the images were crops already.
    pub detector: Option<String>,
    /// The least score of a face.
    pub confidence: f64,
    /// How many times as wide and high as the face's box a crop is.
    pub enlarge: f64,
    /// Frames taken from each video.
    pub frames: u32,
}

impl Default for Cropping {
    fn default() -> Cropping {
        Cropping {
            version: VERSION,
            detector: None,
            confidence: 0.5,
            enlarge: Options::DEFAULT_MARGIN,
            frames: Options::DEFAULT_FRAMES,
        }
    }
}

pub struct Cropper {
    pub(crate) cropping: Cropping,
    pub(crate) codec: Codec,
    pub(crate) side: usize,
    pub(crate) weights: Option<Bytes>,
    pub(crate) memory: Memory,
    detector: Option<Detector>,
    /// Whether to look for faces beside the cropped one. Shards do not store them, so `prepare` skips that search.
    finds_other_faces: bool,
}

impl Cropper {
    /// Crops as a prepared data set was cropped. `detector` is a path or a storage URL; unset means the hub's file.
    pub fn new(description: &Description, detector: Option<&str>) -> Result<Cropper> {
        let stored: Option<Cropping> = serde_json::from_value(description.cropping.clone())
            .map_err(|error| refusal!("the crop settings are damaged ({error}). Prepare the data set again"))?;
        let cropping = stored.unwrap_or_default();
        if cropping.version > VERSION {
            refuse!(
                "the faces were cropped by version {} of the method, and this cluemap knows up to version {VERSION}. \
                 Upgrade cluemap",
                cropping.version
            );
        }
        let expected = cropping.detector.clone();
        let cropper = Cropper::load(cropping, description.codec, description.side, expected.is_some(), detector)?;
        if cropper.cropping.detector != expected {
            refuse!(
                "{} is not the detector that cropped the training faces, so its crops would differ. \
                 Pass `--detector DATA/{DETECTOR_FILE}`, where DATA is the prepared data set",
                detector.unwrap_or(HUB_FILE)
            );
        }
        Ok(Cropper { finds_other_faces: true, ..cropper })
    }

    /// Like [`Cropper::new`], for files that are added to a prepared data set.
    pub(crate) fn for_adding(description: &Description, detector: Option<&str>) -> Result<Cropper> {
        Ok(Cropper { finds_other_faces: false, ..Cropper::new(description, detector)? })
    }

    /// Crops as `prepare` does with these options.
    pub fn for_options(options: &Options) -> Result<Cropper> {
        let cropping = Cropping { enlarge: options.margin, frames: options.frames, ..Cropping::default() };
        Cropper::load(cropping, options.codec, options.side, !options.cropped, options.detector.as_deref())
    }

    fn load(
        mut cropping: Cropping,
        codec: Codec,
        side: usize,
        detects: bool,
        location: Option<&str>,
    ) -> Result<Cropper> {
        let memory = Memory::from_environment()?;
        if !detects {
            return Ok(Cropper {
                cropping,
                codec,
                side,
                weights: None,
                memory,
                detector: None,
                finds_other_faces: false,
            });
        }
        let weights = read_weights(location)?;
        let detector = Detector::new(&weights, cropping.confidence as f32).map_err(|cause| {
            let name = location.unwrap_or(HUB_FILE);
            refusal!("{name} is not a YuNet face detector: {cause}. Pass `--detector` the file {HUB_FILE}")
        })?;
        cropping.detector = Some(format!("{:016x}", checksum(&weights)));
        Ok(Cropper {
            cropping,
            codec,
            side,
            weights: Some(weights),
            memory,
            detector: Some(detector),
            finds_other_faces: false,
        })
    }

    /// The pixels that training would see of an input, the loss of JPEG storage included. An image gives one frame.
    /// Any number of threads may call this, and together they stay within the memory budget.
    pub fn crop_input(&self, input: &Input) -> Result<Vec<Frame>> {
        let mut frames = match input {
            Input::File(path) => self.crop_file(path)?,
            Input::Encoded(bytes) => self.crop_encoded(bytes)?,
            Input::Pixels(pixels) => match picture::check_size(pixels.width(), pixels.height()) {
                Ok(()) => vec![Frame { number: None, crop: self.crop(Picture::opaque(pixels.clone()), None) }],
                Err(cause) => vec![Frame::unreadable(cause.to_string())],
            },
        };
        if self.codec != Codec::Png {
            for crop in frames.iter_mut().filter_map(|frame| frame.crop.as_mut().ok()) {
                shards::format::decode(&self.codec.encode(&crop.pixels)?, &mut crop.pixels)?;
            }
        }
        Ok(frames)
    }

    fn crop_file(&self, path: &Path) -> Result<Vec<Frame>> {
        Ok(match kind_and_size(path) {
            Err(cause) => vec![Frame::unreadable(cause.to_string())],
            Ok((MediaKind::Video, _)) => self.crop_video(path)?,
            Ok((MediaKind::Picture, size)) => {
                let _memory = self.memory.files.reserve(size);
                match fs::read(path) {
                    Ok(bytes) => vec![self.crop_image(&bytes, None)],
                    Err(error) => vec![Frame::unreadable(error.to_string())],
                }
            }
        })
    }

    fn crop_encoded(&self, bytes: &[u8]) -> Result<Vec<Frame>> {
        let kind = MediaKind::of(bytes).unwrap_or(MediaKind::Picture);
        if let Err(cause) = check_file_size(kind, bytes.len() as u64) {
            return Ok(vec![Frame::unreadable(cause.to_string())]);
        }
        if kind == MediaKind::Picture {
            return Ok(vec![self.crop_image(bytes, None)]);
        }
        // ffmpeg must be able to seek.
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, bytes)?;
        self.crop_video(file.path())
    }

    /// `hint` is where the data set says the face is, in fractions of the image.
    pub(crate) fn crop_image(&self, bytes: &[u8], hint: Option<Rectangle>) -> Frame {
        match picture::decode(bytes, &self.memory.pixels) {
            Ok((picture, _memory)) => Frame { number: None, crop: self.crop(picture, hint) },
            Err(cause) => Frame::unreadable(cause.to_string()),
        }
    }

    pub(crate) fn crop_video(&self, path: &Path) -> Result<Vec<Frame>> {
        let mut frames = Vec::new();
        video::frames(path, self.cropping.frames, &self.memory.pixels, &mut |number, pixels| {
            let crop = pixels.map_err(Miss::Unreadable).and_then(|pixels| self.crop(Picture::opaque(pixels), None));
            frames.push(Frame { number, crop });
        })?;
        Ok(frames)
    }

    fn crop(&self, picture: Picture, hint: Option<Rectangle>) -> Result<Crop, Miss> {
        let source_size = [picture.pixels.width(), picture.pixels.height()];
        let [across, down] = source_size.map(|side| side as f32);
        let Some(detector) = &self.detector else {
            let ambiguity = picture.ambiguity(&Rectangle { x: 0.0, y: 0.0, width: across, height: down });
            let thumbnail = Thumbnail::of(&picture.pixels);
            let pixels = shards::crop::resize(picture.pixels, self.side).into_raw();
            return Ok(Crop { pixels, face: None, source_size, other_faces: Vec::new(), ambiguity, thumbnail });
        };
        let hint = hint.map(|Rectangle { x, y, width, height }| Rectangle {
            x: x * across,
            y: y * down,
            width: width * across,
            height: height * down,
        });
        let face = face::find_face(detector, &picture.pixels, hint).ok_or(Miss::NoFace)?;
        let others =
            if self.finds_other_faces { face::other_faces(detector, &picture.pixels, &face) } else { Vec::new() };
        let describe = |other: &Face| OtherFace {
            bounds: other.outline().to_array(),
            score: other.score,
            relative_size: (other.bounds.area() / face.bounds.area()).sqrt(),
        };
        let crop = face::align(&picture.pixels, &face, self.cropping.enlarge as f32, self.side);
        // The detector's box moves when a picture is resized, so copies are known by the whole picture. But that hardly
        // shows who a small face is.
        let is_small = face.bounds.width.max(face.bounds.height) < SMALL_FACE * across.max(down);
        Ok(Crop {
            thumbnail: Thumbnail::of(if is_small { &crop } else { &picture.pixels }),
            pixels: crop.into_raw(),
            face: Some(face.outline().to_array()),
            source_size,
            other_faces: others.iter().map(describe).collect(),
            ambiguity: picture.ambiguity(&face.outline()),
        })
    }
}

/// The crop of a face whose box is known, as left, top, width and height. `angle` is that of the line through its eyes,
/// in radians, clockwise on screen.
pub fn cut_out(picture: &RgbImage, [x, y, width, height]: [f32; 4], angle: f32, margin: f64, side: usize) -> RgbImage {
    let face = Face { bounds: Rectangle { x, y, width, height }, turn: 0.0, tilt: angle, score: 1.0 };
    face::align(picture, &face, margin as f32, side)
}

/// The kind and size of a local file. Fails if the file is over the limits.
fn kind_and_size(path: &Path) -> Result<(MediaKind, u64)> {
    let size = fs::metadata(path)?.len();
    let kind = MediaKind::to_open(path, &read_head(path)?);
    check_file_size(kind, size)?;
    Ok((kind, size))
}

pub(crate) fn check_file_size(kind: MediaKind, size: u64) -> Result<()> {
    let limit = match kind {
        MediaKind::Picture => limits::IMAGE_BYTES,
        MediaKind::Video => limits::VIDEO_BYTES,
    };
    anyhow::ensure!(size <= limit, "it has {} MiB, and the limit is {} MiB", size.div_ceil(1 << 20), limit >> 20);
    Ok(())
}

fn read_weights(location: Option<&str>) -> Result<Bytes> {
    if let Some(location) = location {
        return storage::read_file(location).context("cannot read the face detector");
    }
    storage::hub::read(&HUB_DETECTOR).context(
        "cannot get the face detector. Pass a copy of it with `--detector FILE`, \
         or `--cropped` if the images are face crops already",
    )
}
