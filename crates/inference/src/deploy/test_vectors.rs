//! What someone needs to crop in another language: a description, and a drawn picture with the crops and scores that
//! some faces in it give.

use anyhow::Result;
use image::RgbImage;
use ingest::Options;
use run_state::export::Preprocessing;
use serde_json::json;
use shards::crop;
use shards::format::Codec;
use storage::Bytes;

use crate::deploy::OnnxFile;

const DESCRIPTION_FILE: &str = "porting/README.md";
const PICTURE_FILE: &str = "porting/picture.png";
const VECTORS_FILE: &str = "porting/vectors.json";
const PICTURE_SIZE: (u32, u32) = (480, 400);

/// A made-up result of the detector.
struct Vector {
    crop_file: &'static str,
    /// Left, top, width and height.
    face: [f32; 4],
    angle: f32,
}

/// At the usual settings, the first face is shrunk, the second enlarged, and the third runs over the picture's edge.
const VECTORS: [Vector; 3] = [
    Vector { crop_file: "porting/crop-1.png", face: [110.5, 50.25, 250.0, 300.0], angle: 0.1 },
    Vector { crop_file: "porting/crop-2.png", face: [180.0, 130.0, 101.3, 127.9], angle: -0.25 },
    Vector { crop_file: "porting/crop-3.png", face: [-20.0, -10.0, 170.0, 230.0], angle: 0.0 },
];

/// Some crops of this side that show nobody.
pub fn crops(side: usize) -> Vec<u8> {
    let picture = picture();
    VECTORS
        .iter()
        .flat_map(|it| ingest::cut_out(&picture, it.face, it.angle, Options::DEFAULT_MARGIN, side).into_raw())
        .collect()
}

/// `margin` is `None` for a model that takes ready-made crops.
pub fn files(settings: &Preprocessing, margin: Option<f64>, model: &OnnxFile) -> Result<Vec<(&'static str, Bytes)>> {
    let margin = margin.unwrap_or(Options::DEFAULT_MARGIN);
    let picture = picture();
    let mut png = std::io::Cursor::new(Vec::new());
    picture.write_to(&mut png, image::ImageFormat::Png)?;
    let mut files =
        vec![(DESCRIPTION_FILE, include_str!("porting.md").into()), (PICTURE_FILE, png.into_inner().into())];
    let mut faces = Vec::new();
    for Vector { crop_file, face, angle } in VECTORS {
        let mut stored = ingest::cut_out(&picture, face, angle, margin, settings.crop_side);
        shards::format::decode(&settings.codec.encode(&stored)?, &mut stored)?;
        let input = crop::resize(stored, settings.side);
        let name = crop_file.rsplit('/').next();
        faces.push(json!({ "box": face, "angle": angle, "crop": name, "score": model.scores(&input)?[0] }));
        files.push((crop_file, Codec::Png.encode(&input)?.into()));
    }
    let vectors = json!({
        "margin": margin,
        "crop_side": settings.crop_side,
        "codec": settings.codec,
        "side": settings.side,
        "faces": faces,
    });
    files.push((VECTORS_FILE, serde_json::to_vec_pretty(&vectors)?.into()));
    Ok(files)
}

fn picture() -> RgbImage {
    crop::resample(&ingest::demo::drawn_face(), PICTURE_SIZE.0, PICTURE_SIZE.1, Default::default())
}
