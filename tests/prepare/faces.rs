//! Detection and alignment on real faces.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use image::codecs::jpeg::JpegEncoder;
use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};
use ingest::{Cropper, DETECTOR_FILE, Miss};
use serde_json::json;

use crate::pictures::{assert_alike, crops_by_name};
use crate::videos::ffmpeg;
use crate::{Workspace, counts, mean_difference, succeed};

const FACE: &str = "nuaa/ClientRaw/0001/0001_00_00_01_0.jpg";

/// A workspace with `nuaa/` and `yunet.onnx`.
fn workspace_with_faces() -> Option<Workspace> {
    let workspace = Workspace::new();
    symlink(testkit::shared("data/nuaa")?, workspace.path("nuaa")).unwrap();
    symlink(testkit::shared("data/yunet/face_detection_yunet_2023mar.onnx")?, workspace.path("yunet.onnx")).unwrap();
    Some(workspace)
}

fn overlap(one: [f32; 4], other: [f32; 4]) -> f32 {
    let along =
        |axis: usize| (one[axis] + one[axis + 2]).min(other[axis] + other[axis + 2]) - one[axis].max(other[axis]);
    let shared = along(0).max(0.0) * along(1).max(0.0);
    shared / (one[2] * one[3] + other[2] * other[3] - shared)
}

/// Pastes the portrait onto a canvas at a scale, and returns where its face then is.
fn paste(workspace: &Workspace, canvas: &mut RgbImage, scale: f32, left: i64, top: i64) -> [f32; 4] {
    // OpenCV's box in the portrait.
    const BOX: [f32; 4] = [268.3, 128.6, 145.9, 199.8];
    let portrait = image::open(workspace.path(FACE)).unwrap().into_rgb8();
    let scaled = imageops::resize(&portrait, (640.0 * scale) as u32, (480.0 * scale) as u32, FilterType::Triangle);
    imageops::replace(canvas, &scaled, left, top);
    let [x, y, width, height] = BOX.map(|value| value * scale);
    [x + left as f32, y + top as f32, width, height]
}

fn canvas(width: u32, height: u32) -> RgbImage {
    RgbImage::from_pixel(width, height, Rgb([120, 130, 140]))
}

#[test]
fn boxes_and_crops_agree_with_opencv() {
    let Some(workspace) = workspace_with_faces() else { return };
    let Some(python) = testkit::python() else { return };
    let peer = testkit::repository().join("bench/peer/crop_faces.py");
    let summary = workspace.run("prepare nuaa/list.csv --detector yunet.onnx --out data");
    assert_eq!((counts(&summary["splits"]), &summary["skipped"]), ([[196, 196], [32, 32], [96, 96]], &json!(0)));

    let crops: Vec<_> = workspace.crops("data").into_iter().step_by(4).collect();
    let rows: String = crops.iter().map(|(sample, _)| format!("nuaa/{}\n", sample.source)).collect();
    workspace.write("some.csv", format!("path\n{rows}"));
    succeed(Command::new(python).arg(peer).args(["some.csv", "yunet.onnx", "peer"]).current_dir(workspace.path("")));
    let theirs = fs::read_to_string(workspace.path("peer/list.csv")).unwrap();
    assert_eq!(theirs.lines().count(), 1 + crops.len());
    for (line, (sample, pixels)) in theirs.lines().skip(1).zip(&crops) {
        let cells: Vec<&str> = line.split(',').collect();
        let their_box: Vec<f32> = cells[2].split(' ').map(|number| number.parse().unwrap()).collect();
        assert!(overlap(sample.face.unwrap(), their_box.try_into().unwrap()) > 0.99, "{line}");
        let their_crop = image::open(workspace.path(&format!("peer/{}", cells[0]))).unwrap().into_rgb8();
        assert!(mean_difference(pixels, &their_crop) < 1.0, "{line}");
    }
}

#[test]
fn resized_and_reencoded_frames_are_found_and_no_two_people_are_confused() {
    let Some(workspace) = workspace_with_faces() else { return };
    workspace.run("prepare nuaa/list.csv --detector yunet.onnx --out data");
    let samples = workspace.open("data").all_samples().unwrap();
    let trained = samples.iter().filter(|sample| sample.splits[0] == Some(shards::Split::Train)).step_by(4);
    let mut list = "path,label,split\n".to_owned();
    for (number, sample) in trained.enumerate() {
        let (width, quality) = [(640, 50), (480, 90), (320, 75), (960, 60)][number % 4];
        let frame = image::open(workspace.path(&format!("nuaa/{}", sample.source))).unwrap();
        let file = fs::File::create(workspace.path(&format!("copies/{}", sample.source))).unwrap();
        frame
            .resize(width, width, FilterType::Triangle)
            .write_with_encoder(JpegEncoder::new_with_quality(file, quality))
            .unwrap();
        list += &format!("{},{},test\n", sample.source, ["live", "spoof"][sample.label as usize]);
    }
    workspace.write("copies/list.csv", &list);
    workspace.run("prepare copies/list.csv --detector yunet.onnx --out copied");

    let found = workspace.run("inspect data copied --quick");
    // Each of NUAA's splits has its own people.
    assert_eq!((&found["sets"][0]["leaks"], &found["together"]["conflicting_labels"]), (&json!([]), &json!([])));
    let leaks = found["together"]["leaks"].as_array().unwrap();
    assert_eq!(leaks.len(), list.lines().count() - 1);
    let subject =
        |copy: &serde_json::Value| &samples.iter().find(|sample| copy["source"] == *sample.source).unwrap().subject;
    assert!(leaks.iter().all(|pair| subject(&pair[0]) == subject(&pair[1])));
}

#[test]
fn small_and_huge_faces_are_found_in_large_pictures() {
    let Some(workspace) = workspace_with_faces() else { return };
    let mut expected = Vec::new();
    for (number, (scale, left, top)) in
        [(0.15, 2200, 1500), (0.5, 37, 911), (2.0, 700, 300), (6.0, -700, -600)].into_iter().enumerate()
    {
        let mut picture = canvas(2400, 1700);
        expected.push(paste(&workspace, &mut picture, scale, left, top));
        picture.save(workspace.path(&format!("set/test/live/{number}.bmp"))).unwrap();
    }
    for (name, width, height) in [("blank", 900, 700), ("dot", 1, 1), ("line", 3000, 2)] {
        canvas(width, height).save(workspace.path(&format!("set/test/live/{name}.png"))).unwrap();
    }
    assert_eq!(
        workspace.run("prepare set --detector yunet.onnx --out data")["skipped_by_reason"],
        json!({"no face": 3})
    );
    for ((sample, _), expected) in workspace.crops("data").iter().zip(expected) {
        assert!(overlap(sample.face.unwrap(), expected) > 0.75, "{sample:?} is not at {expected:?}");
    }
}

#[test]
fn a_box_file_picks_the_face_and_a_bad_one_loses_nothing() {
    let Some(workspace) = workspace_with_faces() else { return };
    let mut picture = canvas(448, 896);
    let large = paste(&workspace, &mut picture, 0.7, 0, 0);
    let small = paste(&workspace, &mut picture, 0.4, 100, 600);
    let on_small = format!("{} {} {} {} 0.99\r\n", small[0] / 2.0, small[1] / 4.0, small[2] / 2.0, small[3] / 4.0);
    let boxes =
        [on_small.as_str(), "", "10 -5 200 170 0.997", "50 50 0 40 0.9", "230 10 20 20 0.9", "5 200 9 9 1", "nan"];
    let mut labels = String::new();
    for number in 0..=boxes.len() {
        let stem = format!("Data/test/1/live/{number:06}");
        picture.save(workspace.path(&format!("set/{stem}.png"))).unwrap();
        boxes.get(number).iter().for_each(|text| workspace.write(&format!("set/{stem}_BB.txt"), text));
        labels += &format!("{stem}.png 0\n");
    }
    workspace.write("set/metas/intra_test/test_label.txt", labels);
    assert_eq!(workspace.run("prepare set --detector yunet.onnx --out data")["skipped"], 0);
    for (number, (sample, _)) in workspace.crops("data").iter().enumerate() {
        assert!(overlap(sample.face.unwrap(), if number == 0 { small } else { large }) > 0.8, "{sample:?}");
    }
}

#[test]
fn the_cropper_gives_the_pixels_that_were_stored() {
    let Some(workspace) = workspace_with_faces() else { return };
    let Some(_) = testkit::program("ffmpeg") else { return };
    fs::copy(workspace.path(FACE), workspace.path("set/test/live/face.jpg")).unwrap();
    let mut film = Command::new("ffmpeg");
    film.args(["-v", "error", "-loop", "1", "-i", FACE, "-frames:v", "6", "set/test/live/film.mp4"]);
    succeed(film.current_dir(workspace.path("")));
    workspace.image("blank.png", 0);
    for (out, options) in [("png", "--frames 3"), ("jpeg", "--frames 3 --jpeg 80")] {
        workspace.run(&format!("prepare set --detector yunet.onnx --out {out} {options}"));
        let detector = workspace.path(&format!("{out}/{DETECTOR_FILE}"));
        let cropper = Cropper::new(&workspace.open(out).manifest().description, detector.to_str()).unwrap();
        let crop = |name: &str| cropper.crop_input(&ingest::Input::File(workspace.path(name))).unwrap();
        let frames = [crop("set/test/live/face.jpg"), crop("set/test/live/film.mp4")].concat();
        let stored: Vec<_> = workspace.crops(out).into_iter().map(|(sample, pixels)| (sample.frame, pixels)).collect();
        assert_eq!(stored.len(), 4);
        assert!(frames.into_iter().map(|frame| (frame.number, frame.crop.unwrap().pixels)).eq(stored));
        assert!(matches!(crop("blank.png")[0].crop, Err(Miss::NoFace)));
        assert!(matches!(crop("yunet.onnx")[0].crop, Err(Miss::Unreadable(_))));
    }
}

#[test]
fn turned_faces_come_out_upright() {
    let Some(workspace) = workspace_with_faces() else { return };
    let mut large = canvas(1800, 1200);
    paste(&workspace, &mut large, 0.6, 1200, 100);
    let mut uprights = vec![large];
    let list = fs::read_to_string(workspace.path("nuaa/list.csv")).unwrap();
    let paths = list.lines().skip(1).step_by(90).map(|line| line.split(',').next().unwrap());
    uprights.extend(paths.map(|path| image::open(workspace.path(&format!("nuaa/{path}"))).unwrap().into_rgb8()));
    for (number, upright) in uprights.iter().enumerate() {
        let path = |ending: &str| workspace.path(&format!("set/test/live/{number}{ending}"));
        upright.save(path(".png")).unwrap();
        imageops::rotate90(upright).save(path(" 90.bmp")).unwrap();
        imageops::rotate180(upright).save(path(" 180.bmp")).unwrap();
        imageops::rotate270(upright).save(path(" 270.bmp")).unwrap();
    }
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--detector yunet.onnx"), 0.1), 3 * uprights.len());
    // The box is where the face lies in the file.
    let boxes: Vec<_> = workspace.crops("data").into_iter().map(|(sample, _)| sample.face.unwrap()).collect();
    let [_, _, turned_by_90, [x, y, width, height]] = boxes[..4] else { unreachable!() };
    assert!(overlap(turned_by_90, [1200.0 - y - height, x, height, width]) > 0.97);
}

#[test]
fn faces_that_lie_aslant_come_out_upright() {
    let Some(workspace) = workspace_with_faces() else { return };
    let Some(_) = testkit::program("ffmpeg") else { return };
    image::open(workspace.path(FACE)).unwrap().save(workspace.path("set/test/live/face.png")).unwrap();
    for degrees in [45, 135, 225, 315] {
        ffmpeg(
            &workspace,
            &format!("-i {FACE} -vf rotate={degrees}*PI/180"),
            &format!("set/test/live/face {degrees}.png"),
        );
    }
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--detector yunet.onnx"), 15.0), 4);
}

#[test]
fn a_close_up_gets_the_same_box_at_every_size() {
    let Some(workspace) = workspace_with_faces() else { return };
    let portrait = image::open(workspace.path(FACE)).unwrap().crop_imm(233, 120, 216, 216);
    let sides = [300, 560, 640, 720, 721];
    for side in sides {
        let close_up = portrait.resize_exact(side, side, FilterType::CatmullRom);
        close_up.save(workspace.path(&format!("set/test/live/{side}.bmp"))).unwrap();
    }
    workspace.run("prepare set --detector yunet.onnx --out data --max-skipped 0");
    let crops = workspace.crops("data");
    let in_fractions = |position: usize| crops[position].0.face.unwrap().map(|value| value / sides[position] as f32);
    for (position, side) in sides.iter().enumerate() {
        let agreement = overlap(in_fractions(position), in_fractions(0));
        assert!(agreement > 0.9, "at {side} pixels the overlap is {agreement}");
    }
}

#[test]
fn other_faces_are_listed_with_their_sizes_whichever_way_they_lie() {
    let Some(workspace) = workspace_with_faces() else { return };
    let mut picture = canvas(2000, 1000);
    paste(&workspace, &mut picture, 0.8, 0, 0);
    let mut picture = imageops::rotate180(&picture);
    let largest = paste(&workspace, &mut picture, 1.2, 0, 0);
    let smallest = paste(&workspace, &mut picture, 0.36, 1000, 100);
    picture.save(workspace.path("set/test/live/three.bmp")).unwrap();
    workspace.run("prepare set --detector yunet.onnx --out data");
    let cropper =
        Cropper::new(&workspace.open("data").manifest().description, workspace.path("yunet.onnx").to_str()).unwrap();
    let crop =
        |name: &str| cropper.crop_input(&ingest::Input::File(workspace.path(name))).unwrap().remove(0).crop.unwrap();
    assert_eq!(crop(FACE).other_faces, []);
    let three = crop("set/test/live/three.bmp");
    let [upside_down, small] = three.other_faces[..] else { panic!("{:?}", three.other_faces) };
    assert!(overlap(three.face.unwrap(), largest) > 0.8 && overlap(small.bounds, smallest) > 0.7);
    assert!((upside_down.relative_size - 0.8 / 1.2).abs() < 0.07 && (small.relative_size - 0.36 / 1.2).abs() < 0.05);
}

#[test]
fn a_wider_margin_has_the_usual_crop_in_its_middle_and_travels_with_the_data() {
    let Some(workspace) = workspace_with_faces() else { return };
    let mut picture = canvas(900, 700);
    paste(&workspace, &mut picture, 1.0, 100, 100);
    picture.save(workspace.path("set/test/live/0.bmp")).unwrap();
    workspace.run("prepare set --detector yunet.onnx --out usual --size 96");
    assert_eq!(workspace.run("prepare set --detector yunet.onnx --out wide --size 192 --margin 2.4")["margin"], 2.4);

    let wide = workspace.crops("wide").remove(0).1;
    let middle = imageops::crop_imm(&shards::crop::picture(&wide), 48, 48, 96, 96).to_image();
    assert!(mean_difference(&workspace.crops("usual")[0].1, &middle) < 2.0);

    let store = storage::Store::open(workspace.path("wide").to_str().unwrap()).unwrap();
    let description = shards::format::Manifest::read(&store).unwrap().description;
    let cropper = Cropper::new(&description, workspace.path("yunet.onnx").to_str()).unwrap();
    assert!(
        cropper
            .crop_input(&ingest::Input::File(workspace.path("set/test/live/0.bmp")))
            .unwrap()
            .remove(0)
            .crop
            .unwrap()
            .pixels
            == wide
    );
}
