//! Frames from videos, through ffmpeg.

use std::fs;
use std::process::Command;

use image::{Rgb, RgbImage};
use ingest::Cropper;
use serde_json::json;

use crate::pictures::{assert_alike, crops_by_name};
use crate::{Workspace, counts, refuse, succeed};

pub fn ffmpeg(workspace: &Workspace, arguments: &str, output: &str) {
    let mut command = Command::new("ffmpeg");
    succeed(
        command
            .args(["-v", "error"])
            .args(arguments.split(' '))
            .arg(workspace.path(output))
            .current_dir(workspace.path("")),
    );
}

/// Writes a clip whose frame `n` has the brightness `16 + 5 × (n mod 40)`.
pub fn counting_clip(workspace: &Workspace, name: &str, frames: u32, codec: &str) {
    let pictures = "color=size=32x32:rate=25,format=yuv420p,geq=lum='16+5*mod(N,40)':cb=128:cr=128";
    ffmpeg(workspace, &format!("-f lavfi -i {pictures} -frames:v {frames} -q:v 1 -c:v {codec}"), name);
}

/// Which frame of a counting clip a crop shows.
fn counted(pixels: &[u8]) -> u32 {
    (f64::from(pixels[0]) * 219.0 / 255.0 / 5.0).round() as u32
}

#[test]
fn frames_are_evenly_spaced_in_short_and_long_videos() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    let clips = [
        ("brief.mov", 3, "mjpeg", vec![0, 1, 2]),
        ("it's: short.avi", 40, "mpeg4 -bf 2", vec![5, 15, 25, 35]),
        ("long.mp4", 2504, "mpeg4 -bf 2", vec![313, 939, 1565, 2191]),
    ];
    for (name, frames, codec, _) in &clips {
        counting_clip(&workspace, &format!("set/test/live/{name}"), *frames, codec);
    }
    workspace.write("set/test/live/broken.mp4", "not a video");
    let summary = workspace.run("prepare set --cropped --frames 4 --out data");
    assert_eq!(summary["skipped_by_reason"], json!({"unreadable": 4}));
    let crops = workspace.crops("data");
    for (name, _, _, expected) in clips {
        let frames: Vec<_> =
            crops.iter().filter(|(sample, _)| sample.video.as_ref().unwrap().ends_with(name)).collect();
        assert_eq!(frames.iter().map(|(sample, _)| sample.frame.unwrap()).collect::<Vec<_>>(), expected);
        for ((_, pixels), number) in frames.into_iter().zip(expected) {
            assert_eq!(counted(pixels), number % 40, "{name}");
        }
    }
}

#[test]
fn a_phones_rotation_is_honoured() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    // White on the left, as stored.
    ffmpeg(&workspace, "-f lavfi -i color=white:size=32x32,pad=64:32 -frames:v 2 -c:v mpeg4", "stored.mp4");
    // A quarter turn clockwise goes into the track header's matrix, as a phone writes it.
    let mut video = fs::read(workspace.path("stored.mp4")).unwrap();
    let matrix = video.windows(4).position(|name| name == b"tkhd").unwrap() + 44;
    video[matrix..][..20].copy_from_slice([0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).as_flattened());
    workspace.write("set/test/live/turned.mp4", video);
    workspace.run("prepare set --cropped --frames 1 --out data");
    let (_, pixels) = &workspace.crops("data")[0];
    let is_white = |row: usize, column: usize| pixels[(row * 224 + column) * 3] > 128;
    assert_eq!([is_white(9, 9), is_white(9, 214), is_white(214, 9), is_white(214, 214)], [true, true, false, false]);
}

#[test]
fn without_ffmpeg_the_message_says_how_to_install_it() {
    let workspace = Workspace::new();
    workspace.write("set/test/live/clip.mp4", "");
    refuse(
        workspace.command("prepare set --cropped --out data").env("PATH", workspace.path("")),
        &["apt-get install ffmpeg"],
    );
    assert!(!workspace.path("data").exists());
}

#[test]
fn a_video_data_set_is_prepared_once_for_all_its_protocols() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    counting_clip(&workspace, "clip.avi", 16, "mjpeg");
    for (split, user) in [("Train", "01"), ("Dev", "21"), ("Test", "36")] {
        for kind in [1, 2, 4] {
            fs::copy(workspace.path("clip.avi"), workspace.path(&format!("oulu/{split}_files/1_1_{user}_{kind}.avi")))
                .unwrap();
        }
        let lines = format!("+1,1_1_{user}_1\n-1,1_1_{user}_2\n");
        workspace.write(&format!("oulu/Protocols/Protocol_1/{split}.txt"), format!("{lines}-2,1_1_{user}_4\n"));
        workspace.write(&format!("oulu/Protocols/Protocol_4/{split}_6.txt"), lines);
    }
    assert_eq!(counts(&workspace.run("prepare oulu --cropped --out data")["splits"]), [[8, 16]; 3]);
    let fold = workspace.run("inspect data --protocol 4.6");
    assert_eq!((counts(&fold["splits"]), &fold["attacks"]), ([[8, 8]; 3], &json!({"print": 24})));
}

#[test]
fn frames_keep_their_numbers_and_shapes_when_the_size_changes() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    let mut stream = Vec::new();
    for (size, first, frames) in [("64x48", 0, 15), ("32x24", 15, 10), ("48x64", 25, 15)] {
        let pictures = format!("color=size={size}:rate=10,format=yuv420p,geq=lum='16+5*(N+{first})':cb=128:cr=128");
        ffmpeg(
            &workspace,
            &format!("-f lavfi -i {pictures} -frames:v {frames} -preset ultrafast -qp 1 -y"),
            "part.h264",
        );
        stream.extend(fs::read(workspace.path("part.h264")).unwrap());
    }
    workspace.write("whole.h264", stream);
    ffmpeg(&workspace, "-r 10 -i whole.h264 -c copy", "set/test/live/clip.mp4");
    assert_eq!(workspace.run("prepare set --cropped --out data --max-skipped 1")["skipped"], 0);
    let numbers: Vec<_> =
        workspace.crops("data").iter().map(|(sample, pixels)| (sample.frame, counted(pixels))).collect();
    assert_eq!(numbers, [2, 7, 12, 17, 22, 27, 32, 37].map(|number| (Some(number), number)));
    let sizes = source_sizes(&workspace, "set/test/live/clip.mp4");
    assert_eq!([sizes[2], sizes[3], sizes[7]], [[64, 48], [32, 24], [48, 64]]);
}

#[test]
fn oblong_pixels_are_made_square() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    ffmpeg(&workspace, "-f lavfi -i color=size=48x32,setsar=4/3 -frames:v 1 -c:v mpeg4", "set/test/live/clip.mp4");
    workspace.run("prepare set --cropped --out data");
    assert_eq!(source_sizes(&workspace, "set/test/live/clip.mp4"), [[64, 32]]);
}

fn source_sizes(workspace: &Workspace, name: &str) -> Vec<[u32; 2]> {
    let cropper = Cropper::new(&workspace.open("data").manifest().description, None).unwrap();
    cropper
        .crop_input(&ingest::Input::File(workspace.path(name)))
        .unwrap()
        .into_iter()
        .map(|frame| frame.crop.unwrap().source_size)
        .collect()
}

/// Writes `set/test/live/still.png`, a gradient of colours no brighter than skin.
fn still(workspace: &Workspace) {
    let colour = |x: u32, y: u32| Rgb([20 + x as u8, 10 + 2 * y as u8, 150 - (x + y) as u8 / 2]);
    RgbImage::from_fn(144, 72, colour).save(workspace.path("set/test/live/still.png")).unwrap();
}

#[test]
fn range_and_matrix_are_honoured_wherever_they_are_stated() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    still(&workspace);
    for (codec, extension) in [("libvpx", "webm"), ("libvpx-vp9", "webm"), ("libx264", "mp4")] {
        for (range, matrix) in [("pc", "bt709"), ("pc", "smpte170m"), ("tv", "bt709")] {
            let filter = format!("scale=out_range={range}:out_color_matrix={matrix},format=yuv420p");
            let coding = format!("-c:v {codec} -b:v 4M -qmax 4 -color_range {range} -colorspace {matrix}");
            let name = format!("set/test/live/still {codec} {range} {matrix}.{extension}");
            ffmpeg(&workspace, &format!("-i set/test/live/still.png -vf {filter} {coding}"), &name);
        }
    }
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--cropped"), 1.5), 9);
}

#[test]
fn hdr_and_wide_gamuts_give_the_colours_of_an_ordinary_picture() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    still(&workspace);
    for (transfer, primaries) in [("arib-std-b67", "bt2020"), ("smpte2084", "bt2020"), ("iec61966-2-1", "smpte432")] {
        let from = "tin=iec61966-2-1:pin=bt709:min=gbr:rin=full";
        let filter = format!("format=gbrpf32le,zscale={from}:t={transfer}:p={primaries}:m=bt2020nc:r=limited:npl=203");
        let tags = format!("-colorspace bt2020nc -color_primaries {primaries} -color_trc {transfer}");
        let arguments = format!("-i set/test/live/still.png -vf {filter},format=yuv420p10le -c:v libx264 -qp 4 {tags}");
        ffmpeg(&workspace, &arguments, &format!("set/test/live/still {transfer}.mov"));
    }
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--cropped"), 2.0), 3);
}
