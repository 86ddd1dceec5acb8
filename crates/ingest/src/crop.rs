//! What the cropper takes, and what it makes of that.

use std::fmt;
use std::path::{Path, PathBuf};

use image::RgbImage;
use shards::format::Thumbnail;

/// An image or a video.
pub enum Input {
    File(PathBuf),
    /// The content of such a file.
    Encoded(Vec<u8>),
    Pixels(RgbImage),
}

impl Input {
    pub fn path(&self) -> Option<&Path> {
        if let Input::File(path) = self { Some(path) } else { None }
    }
}

/// An image, or one frame of a video.
#[derive(Debug, Clone)]
pub struct Frame {
    /// The frame's number in its video.
    pub number: Option<u32>,
    pub crop: Result<Crop, Miss>,
}

impl Frame {
    /// Stands for a file that could not be opened.
    pub(crate) fn unreadable(cause: String) -> Frame {
        Frame { number: None, crop: Err(Miss::Unreadable(cause)) }
    }
}

#[derive(Debug, Clone)]
pub struct Crop {
    /// RGB, `[row, column, channel]`.
    pub pixels: Vec<u8>,
    /// Left, top, width and height in the source as a viewer shows it; `None` if it was a crop already.
    pub face: Option<[f32; 4]>,
    /// The source's width and height.
    pub source_size: [u32; 2],
    /// The largest comes first. Faces down to a quarter of the cropped one's size are searched for.
    pub other_faces: Vec<OtherFace>,
    pub ambiguity: Option<Ambiguity>,
    /// By this, copies of the picture are found.
    pub thumbnail: Thumbnail,
}

/// A face beside the one that was cropped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct OtherFace {
    /// Left, top, width and height.
    pub bounds: [f32; 4],
    /// How sure the detector is, up to 1.
    pub score: f32,
    /// The square root of its area over the cropped face's, so 0.5 means half as wide and half as high.
    pub relative_size: f32,
}

/// Why someone who opens the file may not see the face that was cropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ambiguity {
    /// The crop has the colours that lie under the transparency.
    Transparent,
    /// The crop is of the first picture of an animation or a document.
    SeveralPictures,
}

impl fmt::Display for Ambiguity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Ambiguity::Transparent => "the picture is transparent where the face is",
            Ambiguity::SeveralPictures => "the file is animated or has several pages",
        })
    }
}

/// Why there is no crop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Miss {
    NoFace,
    Unreadable(String),
}
