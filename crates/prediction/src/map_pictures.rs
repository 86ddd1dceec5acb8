//! The pictures that `predict --maps` writes: each face beside its clue map.

use std::io::Cursor;

use anyhow::Result;
use image::{ImageFormat, ImageReader, RgbImage, imageops};
use shards::crop;
use storage::{OutputFile, Store};

use crate::Face;

pub struct MapPictures(Store);

impl MapPictures {
    pub fn open(location: &str) -> Result<MapPictures> {
        Store::open(location).map(MapPictures)
    }

    /// Writes one picture, and says where.
    pub fn save(&self, face: Face) -> Result<String> {
        let picture = crop::picture(face.pixels);
        let mut pair = RgbImage::new(2 * picture.width(), picture.height());
        imageops::replace(&mut pair, &picture, 0, 0);
        imageops::replace(&mut pair, &report::overlay(&picture, face.map), picture.width().into(), 0);
        let size = pair.dimensions();
        let mut png = Cursor::new(Vec::new());
        pair.write_to(&mut png, ImageFormat::Png)?;
        let file = OutputFile::claim_in(&self.0, &name(&face), "--maps", move |start: &[u8]| has_size(start, size))?;
        file.write(png.into_inner())
    }
}

/// The file's position keeps apart equal names from different folders.
fn name(face: &Face) -> String {
    let stem = face.input.path().and_then(|path| path.file_stem()).unwrap_or_default().to_string_lossy();
    let plain = |letter: char| if letter.is_alphanumeric() || letter == '-' { letter } else { '_' };
    let frame = face.frame.map(|frame| format!("-frame-{frame}")).unwrap_or_default();
    format!("{}-{}{frame}.png", face.position + 1, String::from_iter(stem.chars().take(50).map(plain)))
}

/// Whether a file starts as a PNG of this size.
fn has_size(start: &[u8], size: (u32, u32)) -> bool {
    ImageReader::with_format(Cursor::new(start), ImageFormat::Png).into_dimensions().is_ok_and(|found| found == size)
}
