//! Changes to where things are in a crop.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::Result;
use common::draws::Draws;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::crop::side_of;

pub fn flip(pixels: &mut [u8]) {
    for row in pixels.chunks_exact_mut(3 * side_of(pixels)) {
        row.as_chunks_mut::<3>().0.reverse();
    }
}

pub fn erase(pixels: &mut [u8], draws: &mut Draws) {
    let side = side_of(pixels);
    let (rows, columns) = rectangle(side, 0.02..0.2, 0.5..2.0, draws);
    for row in rows {
        pixels[row * 3 * side..][3 * columns.start..3 * columns.end].fill(0);
    }
}

/// Enlarges a random part to fill the crop.
pub fn crop(pixels: &mut [u8], draws: &mut Draws) -> Result<()> {
    thread_local!(static RESIZER: RefCell<Resizer> = RefCell::default());
    let side = side_of(pixels);
    let (rows, columns) = rectangle(side, 1.0 / 1.3..1.0, 0.9..1.1, draws);
    let original = pixels[rows.start * 3 * side..rows.end * 3 * side].to_vec();
    let source = TypedImageRef::<U8x3>::from_buffer(side as u32, rows.len() as u32, &original)?;
    let mut target = TypedImage::<U8x3>::from_buffer(side as u32, side as u32, pixels)?;
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    let options = options.crop(columns.start as f64, 0.0, columns.len() as f64, rows.len() as f64);
    Ok(RESIZER.with_borrow_mut(|resizer| resizer.resize_typed(&source, &mut target, &options))?)
}

/// The rows and columns of a rectangle with a share of the crop's area, and a ratio of width to height.
fn rectangle(side: usize, area: Range<f32>, aspect: Range<f32>, draws: &mut Draws) -> (Range<usize>, Range<usize>) {
    let pixels = draws.uniform(area) * (side * side) as f32;
    let ratio = draws.uniform(aspect);
    let mut span = |squared: f32| {
        let length = side.min(squared.sqrt() as usize);
        let start = draws.below(side - length + 1);
        start..start + length
    };
    (span(pixels / ratio), span(pixels * ratio))
}

/// Scales and rotates about the centre, then shifts by shares of the side. What comes from outside is black.
pub fn warp(pixels: &mut [u8], shift: [f32; 2], scale: f32, degrees: f32) {
    // A black frame lets every point near the crop blend four neighbours without a test.
    let side = side_of(pixels);
    let framed_side = side + 2;
    const ONE: f32 = 65536.0;
    let mut framed = vec![0u64; framed_side * framed_side];
    let inner_rows = framed.chunks_exact_mut(framed_side).skip(1);
    for (source, target) in pixels.chunks_exact(3 * side).zip(inner_rows) {
        for ([red, green, blue], target) in source.as_chunks::<3>().0.iter().zip(&mut target[1..]) {
            *target = u64::from(*red) | u64::from(*green) << 16 | u64::from(*blue) << 32;
        }
    }
    // Blends all three channels at once; `weight` is out of 256.
    let blend = |first: u64, second: u64, weight: u64| {
        ((first * (256 - weight) + second * weight + 0x80_0080_0080) >> 8) & 0xff_00ff_00ff
    };

    // The series is exact in f32 for small angles, and unlike the C library's sine it is the same on every machine.
    let angle = degrees.to_radians();
    let square = angle * angle;
    let sine = angle * (1.0 - square / 6.0 * (1.0 - square / 20.0));
    let cosine = (1.0 - sine * sine).sqrt() / scale;
    let sine = sine / scale;
    let centre = (side - 1) as f32 / 2.0;
    let step_x = (cosine * ONE) as i32;
    let step_y = (sine * ONE) as i32;
    for (row, target) in pixels.chunks_exact_mut(3 * side).enumerate() {
        let across = -centre - shift[0] * side as f32;
        let down = row as f32 - centre - shift[1] * side as f32;
        let mut x = ((cosine * across - sine * down + centre + 1.0) * ONE) as i32;
        let mut y = ((sine * across + cosine * down + centre + 1.0) * ONE) as i32;
        for pixel in target.as_chunks_mut::<3>().0 {
            let left = (x >> 16) as usize;
            let top = (y >> 16) as usize;
            let mut blended = 0;
            if left <= side && top <= side {
                let along = |start: usize| blend(framed[start], framed[start + 1], (x >> 8 & 255) as u64);
                blended = blend(
                    along(top * framed_side + left),
                    along((top + 1) * framed_side + left),
                    (y >> 8 & 255) as u64,
                );
            }
            *pixel = [blended as u8, (blended >> 16) as u8, (blended >> 32) as u8];
            x += step_x;
            y += step_y;
        }
    }
}
