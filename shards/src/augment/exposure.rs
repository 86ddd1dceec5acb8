//! Another exposure and white balance, as a camera might have chosen.
//!
//! Where live faces and attacks were filmed apart, a model tells them apart by brightness and by clipped highlights.
//! Each face is brought to a level that does not depend on its own, so that neither says anything about the label.

use std::ops::Range;

use super::colour::map_levels;
use crate::SIDE;
use crate::draws::Draws;

/// The face's mean level, from deep shade to burnt out.
const LEVELS: Range<f32> = 40.0..250.0;
/// Beyond these gains, the coarse steps of 8 bits would give the change away.
const LEAST_GAIN: f32 = 0.33;
const MOST_GAIN: f32 = 4.0;
/// Each colour's own gain.
const CAST: Range<f32> = 0.9..1.1;

/// Exposes the crop anew, with probability `share`.
pub fn vary(share: f32, pixels: &mut [u8], draws: &mut Draws) {
    if draws.chance(share) {
        let gain = (draws.uniform(LEVELS) / face_level(pixels)).clamp(LEAST_GAIN, MOST_GAIN);
        let gains: [f32; 3] = std::array::from_fn(|_| gain * draws.uniform(CAST));
        map_levels(pixels, |channel, value| value * gains[channel]);
    }
}

/// The mean of the middle half each way, which holds no background.
pub(super) fn face_level(pixels: &[u8]) -> f32 {
    let rows = pixels.chunks_exact(3 * SIDE).skip(SIDE / 4).take(SIDE / 2);
    let sum: u32 = rows.flat_map(|row| &row[3 * SIDE / 4..][..3 * SIDE / 2]).map(|&value| u32::from(value)).sum();
    sum as f32 / (3 * SIDE * SIDE / 4) as f32
}
