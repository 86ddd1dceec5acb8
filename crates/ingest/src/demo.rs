//! A small data set of drawn faces, which a model learns in seconds.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use common::fault::refuse;
use config::DEFAULT_SIDE as SIDE;
use image::{Rgb, RgbImage};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use shards::Split;
use storage::Store;

use crate::{Options, Summary};

const SUBJECTS: [(Split, u64); 3] = [(Split::Train, 12), (Split::Dev, 4), (Split::Test, 4)];
/// Each subject has four images of each of these.
const ATTACKS: [Option<Attack>; 4] = [None, None, Some(Attack::Print), Some(Attack::Replay)];
const IMAGES_PER_SUBJECT: u64 = 16;

type Colour = [f32; 3];

#[derive(Clone, Copy)]
enum Attack {
    Print,
    Replay,
}

/// Draws the images and their `list.csv` into `folder`, and prepares them into `out`. It may be run again.
pub fn prepare(folder: &Path, out: &str) -> Result<Summary> {
    let mut list = String::from("path,label,subject,split,attack\n");
    let mut images = Vec::new();
    let splits = SUBJECTS.into_iter().flat_map(|(split, count)| (0..count).map(move |_| split));
    for (subject, split) in (1..).zip(splits) {
        for (number, attack) in (0..IMAGES_PER_SUBJECT).zip(ATTACKS.into_iter().cycle()) {
            let (label, attack_name) = match attack {
                None => ("live", ""),
                Some(Attack::Print) => ("spoof", "print"),
                Some(Attack::Replay) => ("spoof", "replay"),
            };
            let name = format!("{subject:02}_{number:02}.png");
            writeln!(list, "{name},{label},{subject:02},{split},{attack_name}")?;
            images.push((folder.join(name), subject, number, attack));
        }
    }
    let failure = || format!("cannot write the demo's images to {}", folder.display());
    // The list is written first, and shows a later run that the folder is the demo's.
    let list_path = folder.join("list.csv");
    let is_ours = fs::read(&list_path).is_ok_and(|stored| stored == list.as_bytes());
    if !is_ours {
        if fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some()) {
            refuse!(
                "{} holds other files than the demo's, which are left as they are. Choose another `--out`",
                folder.display()
            );
        }
        Store::open(&folder.to_string_lossy())?.put("list.csv", list.into())?;
    }
    let saved =
        images.par_iter().try_for_each(|(path, subject, number, attack)| draw(*subject, *number, *attack).save(path));
    saved.with_context(failure)?;
    crate::prepare(&Options { cropped: true, ..Options::new(&list_path.to_string_lossy(), out) }, &|_, _| {})
}

/// One of the live faces.
pub fn drawn_face() -> RgbImage {
    draw(1, 0, None)
}

/// A subject fixes the face's colours and shape. The image's number moves it and changes the room.
fn draw(subject: u64, number: u64, attack: Option<Attack>) -> RgbImage {
    let mut person = ChaCha8Rng::seed_from_u64(subject);
    let tone: f32 = person.random_range(0.55..1.0);
    let skin = [225.0, 170.0, 135.0].map(|value| value * tone);
    let hair = [70.0, 50.0, 35.0].map(|value| value * person.random_range(0.6..1.3f32));
    let face_width = person.random_range(0.29..0.35);
    let eye_distance = person.random_range(0.11..0.15);

    let mut shot = ChaCha8Rng::seed_from_u64(subject << 32 | number);
    let wall = [110.0, 105.0, 90.0].map(|value| value * shot.random_range(0.7..1.2f32));
    let [centre_x, centre_y]: [f32; 2] = std::array::from_fn(|_| shot.random_range(0.46..0.54));
    let light: f32 = shot.random_range(-0.4..0.4);
    let phase: f32 = shot.random_range(0.0..6.0);

    RgbImage::from_fn(SIDE as u32, SIDE as u32, |column, row| {
        let x = column as f32 / SIDE as f32 - centre_x;
        let y = row as f32 / SIDE as f32 - centre_y;
        // Below 1 inside a pair of ellipses that mirror each other.
        let oval = |across: f32, down: f32, width: f32, height: f32| {
            ((x.abs() - across) / width).powi(2) + ((y - down) / height).powi(2)
        };
        let face = oval(0.0, 0.03, face_width, 0.4);
        let parts = [
            (oval(eye_distance, -0.06, 0.025, 0.025), hair),
            (oval(eye_distance, -0.06, 0.06, 0.03), [225.0; 3]),
            (oval(eye_distance, -0.13, 0.07, 0.012), hair),
            (oval(0.0, 0.08, 0.04, 0.05), skin.map(|value| 0.85 * value)),
            (oval(0.0, 0.23, 0.11, 0.03), [150.0, 60.0, 60.0]),
            (face, skin.map(|value| value * (1.0 - 0.3 * face + light * x))),
            (oval(0.0, -0.06, face_width + 0.05, 0.4), hair),
        ];
        let colour = parts.into_iter().find(|(distance, _)| *distance < 1.0).map_or(wall, |(_, colour)| colour);
        let noise: f32 = shot.random_range(-4.0..4.0);
        Rgb(present(colour, attack, column, row, phase).map(|value| (value + noise) as u8))
    })
}

/// What a camera sees of a colour that is shown on paper or on a screen.
fn present(colour: Colour, attack: Option<Attack>, column: u32, row: u32, phase: f32) -> Colour {
    match attack {
        None => colour,
        Some(Attack::Print) => {
            let ink_dot = if column % 4 < 2 && row % 4 < 2 { -45.0 } else { 15.0 };
            colour.map(|value| 0.55 * value + 105.0 + ink_dot)
        }
        Some(Attack::Replay) => {
            let moire = 28.0 * (0.9 * row as f32 + 0.15 * column as f32 + phase).sin();
            let [red, green, blue] = colour.map(|value| 0.75 * value + moire);
            [red + 35.0, green + 60.0, blue + 100.0]
        }
    }
}
