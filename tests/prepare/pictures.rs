//! Pictures give the crop of what a viewer shows. Pillow, with littleCMS and libheif, writes them and is the viewer.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ingest::{Ambiguity, Cropper, MediaKind};

use crate::videos::counting_clip;
use crate::{Workspace, mean_difference, python};

/// Debian's `libgs-common` installs these.
const PROFILES: &str = "/usr/share/color/icc/ghostscript";

const PRELUDE: &str = r#"
import cv2, numpy as np, pillow_heif, struct
from PIL import Image, ImageCms, PngImagePlugin
pillow_heif.register_heif_opener()
y, x = np.mgrid[:240, :320]
pixels = np.stack([40 + x * 0.6, 30 + y * 0.7, 200 - (x + y) * 0.3], -1).astype(np.uint8)
colour, grey = Image.fromarray(pixels), Image.fromarray(pixels[..., 0])
srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
def in_profile(name: str, mode: str = "RGB") -> Image.Image:
    return ImageCms.profileToProfile(colour, srgb, f"profiles/{name}.icc", outputMode=mode)
def shown(picture: Image.Image, name: str) -> Image.Image:
    result = ImageCms.profileToProfile(picture, f"profiles/{name}.icc", "profiles/srgb.icc", outputMode="RGB")
    return Image.fromarray(np.asarray(result))
def chunk(name: bytes, content: bytes) -> PngImagePlugin.PngInfo:
    chunks = PngImagePlugin.PngInfo()
    chunks.add(name, content)
    return chunks
light = np.where(pixels <= 10, pixels / 255 / 12.92, ((pixels / 255 + 0.055) / 1.055) ** 2.4)
def pq(nits: np.ndarray) -> np.ndarray:
    power = (nits / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
"#;

/// A workspace where `program` has written pictures into `set/test/live`.
fn workspace_with(program: &str) -> Option<Workspace> {
    let interpreter = testkit::python()?;
    if !Path::new(PROFILES).exists() {
        return testkit::skip("Debian's libgs-common");
    }
    let workspace = Workspace::new();
    symlink(PROFILES, workspace.path("profiles")).unwrap();
    workspace.path("set/test/live/any");
    python(&interpreter, &workspace, &format!("{PRELUDE}\nfolder = 'set/test/live/'\n{program}"));
    Some(workspace)
}

/// Prepares `set` with no skip and no warning, and gives each file's first crop by the file's name.
pub fn crops_by_name(workspace: &Workspace, options: &str) -> BTreeMap<String, Vec<u8>> {
    let output = workspace.command(&format!("prepare set --out data --max-skipped 0 {options}")).output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !messages.contains("may not look"), "{messages}");
    stored_by_name(workspace)
}

fn stored_by_name(workspace: &Workspace) -> BTreeMap<String, Vec<u8>> {
    let name_of = |source: &str| source.rsplit('/').next().unwrap().to_owned();
    workspace.crops("data").into_iter().rev().map(|(sample, pixels)| (name_of(&sample.source), pixels)).collect()
}

/// Compares each file `NAME something` with `NAME.png`, and returns how many it compared.
pub fn assert_alike(crops: &BTreeMap<String, Vec<u8>>, allowed: f64) -> usize {
    let difference = |(name, pixels): (&String, &Vec<u8>)| {
        let (plain, _) = name.split_once(' ')?;
        Some((name.clone(), mean_difference(pixels, &crops[&format!("{plain}.png")])))
    };
    let differences: Vec<_> = crops.iter().filter_map(difference).collect();
    assert!(differences.iter().all(|(_, levels)| *levels <= allowed), "{differences:#?}");
    differences.len()
}

#[test]
fn colour_profiles_are_applied() {
    let program = r#"
for name, mode, extensions in [
    ("a98", "RGB", "jpg png tif webp"), ("rommrgb", "RGB", "jpg png"),
    ("default_cmyk", "CMYK", "jpg tif"), ("sgray", "L", "jpg png"),
]:
    picture = in_profile(name, mode)
    shown(picture, name).save(f"{folder}{name}.png")
    profile = open(f"profiles/{name}.icc", "rb").read()
    for extension in extensions.split():
        quality = {} if extension == "tif" else {"quality": 98}
        picture.save(f"{folder}{name} tagged.{extension}", icc_profile=profile, **quality)
colour.save(folder + "plain.png")
Image.fromarray(np.round(light * 255).astype(np.uint8)).save(folder + "plain linear.png", pnginfo=chunk(b"gAMA", struct.pack(">I", 100000)))
to_p3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
p3 = np.round(255 * (1.055 * (light @ to_p3.T) ** (1 / 2.4) - 0.055)).astype(np.uint8)
Image.fromarray(p3).save(folder + "plain display-p3.png", pnginfo=chunk(b"cICP", bytes([12, 13, 0, 1])))
"#;
    let Some(workspace) = workspace_with(program) else { return };
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--cropped"), 2.0), 12);
}

#[test]
fn srgb_and_damaged_profiles_change_nothing() {
    let program = r#"
colour.save(folder + "plain.png")
colour.save(folder + "plain littlecms.png", icc_profile=srgb.tobytes())
colour.save(folder + "plain ghostscript.png", icc_profile=open("profiles/srgb.icc", "rb").read())
colour.save(folder + "plain damaged.png", icc_profile=srgb.tobytes()[:200])
colour.save(folder + "plain mismatched.png", icc_profile=open("profiles/default_cmyk.icc", "rb").read())
colour.save(folder + "plain gamma.png", pnginfo=chunk(b"gAMA", struct.pack(">I", 45455)))
"#;
    let Some(workspace) = workspace_with(program) else { return };
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--cropped"), 0.0), 5);
}

#[test]
fn heic_is_read_with_its_tiles_rotation_profile_and_depth() {
    let program = r#"
best = {"quality": 95, "format": "HEIF"}
colour.save(folder + "plain.png")
colour.save(folder + "plain whole.heic", **best)
colour.save(folder + "plain misnamed.jpg", **best)
exif = Image.Exif()
exif[0x112] = 6
wide = in_profile("a98")
wide.transpose(2).save(folder + "plain phone.heic", exif=exif.tobytes(), tile_size=128, icc_profile=wide.info["icc_profile"], **best)
written = open(folder + "plain phone.heic", "rb").read()
assert b"grid" in written and b"irot" in written
def save_deep(name: str, samples: np.ndarray, **codes: int) -> None:
    deep = pillow_heif.from_bytes("RGB;16", (320, 240), np.round(samples * 65535).astype(np.uint16).tobytes())
    deep.save(folder + name, quality=95, **codes)
save_deep("plain 10-bit.heic", pixels / 255)
Image.fromarray(np.round(255 * (1.055 * (light / 2) ** (1 / 2.4) - 0.055)).astype(np.uint8)).save(folder + "dim.png")
save_deep("dim hdr.heic", pq(203 * light / 2), color_primaries=1, transfer_characteristics=16, matrix_coefficients=6, full_range_flag=1)
"#;
    let Some(workspace) = workspace_with(program) else { return };
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--cropped"), 2.0), 5);
}

#[test]
fn a_format_that_cannot_be_read_is_named() {
    let program = r#"
colour.save(folder + "good.png")
colour.save(folder + "1.jpg", "GIF")
colour.save(folder + "2.jpg", "AVIF")
colour.save("whole.heic")
open(folder + "3.jpg", "wb").write(open("whole.heic", "rb").read()[:-100])
"#;
    let Some(workspace) = workspace_with(program) else { return };
    workspace.run("prepare set --cropped --out data --max-skipped 1");
    let skips = workspace.open("data").all_skipped().unwrap();
    for (name, format) in [("1.jpg", "GIF"), ("2.jpg", "AVIF"), ("3.jpg", "HEIC file cannot be decoded")] {
        let skip = skips.iter().find(|skip| skip.source.ends_with(name)).unwrap();
        assert!(skip.detail.as_ref().unwrap().contains(format), "{skip:?}");
    }
}

#[test]
fn samples_in_the_low_bits_of_16_fill_the_range() {
    let program = r#"
grey.save(folder + "grey.png")
for bits in [8, 10, 12, 14]:
    for extension in ["png", "tif"]:
        cv2.imwrite(f"{folder}grey {bits}.{extension}", np.round(pixels[..., 0] / 255 * (2**bits - 1)).astype(np.uint16))
bright = np.minimum(2 * pixels[..., 0].astype(np.uint16), 255)
cv2.imwrite(folder + "bright.png", bright.astype(np.uint8))
cv2.imwrite(folder + "bright rounded-up.png", np.round(bright * 257 / 64).astype(np.uint16))
dark = pixels[..., 0] // 16
cv2.imwrite(folder + "dark.png", dark)
cv2.imwrite(folder + "dark widened.png", dark.astype(np.uint16) * 257)
cv2.imwrite(folder + "dark shifted.png", dark.astype(np.uint16) << 8)
"#;
    let Some(workspace) = workspace_with(program) else { return };
    assert_eq!(assert_alike(&crops_by_name(&workspace, "--cropped"), 0.0), 11);
}

#[test]
fn a_jpeg_may_lack_its_end_marker_but_no_pixels() {
    let program = r#"
noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
for kind, options in {"baseline": {}, "progressive": {"progressive": True}, "restarts": {"restart_marker_rows": 1}}.items():
    noise.save(f"{folder}{kind}.png", "JPEG", quality=90, **options)
    whole = open(f"{folder}{kind}.png", "rb").read()
    lengths = {f"{kind} open": -2, f"cut-{kind}-late": -40, f"cut-{kind}-early": len(whole) // 2}
    if kind == "progressive":
        lengths["cut-between-scans"] = whole.rindex(b"\xff\xc4")
    for name, length in lengths.items():
        open(f"{folder}{name}.jpg", "wb").write(whole[:length])
        open(f"{folder}{name}-padded.jpg", "wb").write(whole[:length] + bytes(5000))
"#;
    let Some(workspace) = workspace_with(program) else { return };
    assert_eq!(workspace.run("prepare set --cropped --out data --max-skipped 1")["skipped"], 14);
    assert!(workspace.open("data").all_skipped().unwrap().iter().all(|skip| skip.source.contains("/cut-")));
    assert_eq!(assert_alike(&stored_by_name(&workspace), 0.0), 6);
}

#[test]
fn files_are_known_by_their_content() {
    let Some(_) = testkit::program("ffmpeg") else { return };
    let workspace = Workspace::new();
    let mut list = String::from("path,label,split\npicture.mp4,live,test\n");
    workspace.image("picture.png", 7);
    fs::rename(workspace.path("picture.png"), workspace.path("picture.mp4")).unwrap();
    assert_eq!(MediaKind::of_file(&workspace.path("picture.mp4")).unwrap(), Some(MediaKind::Picture));
    let containers = ["mp4", "mov", "3gp", "avi", "mkv", "webm", "mpg", "ts", "m2ts", "wmv", "flv"];
    for container in containers {
        let codec = match container {
            "webm" => "libvpx",
            "mpg" | "ts" | "m2ts" => "mpeg2video",
            "flv" => "flv",
            _ => "mpeg4",
        };
        counting_clip(&workspace, &format!("clip.{container}"), 8, codec);
        let name = format!("{container}.jpg");
        fs::rename(workspace.path(&format!("clip.{container}")), workspace.path(&name)).unwrap();
        assert_eq!(MediaKind::of_file(&workspace.path(&name)).unwrap(), Some(MediaKind::Video), "{container}");
        list += &format!("{name},live,test\n");
    }
    workspace.write("list.csv", list);
    workspace.run("prepare list.csv --cropped --frames 2 --out data --max-skipped 0");
    assert_eq!(workspace.crops("data").len(), 1 + 2 * containers.len());
    assert_eq!(MediaKind::of(b"The free text that starts as a QuickTime file does"), None);
}

#[test]
fn transparency_and_further_pictures_are_reported() {
    let program = r#"
def with_opacity(opacity: np.ndarray) -> Image.Image:
    return Image.fromarray(np.dstack([pixels, opacity.astype(np.uint8)]))
with_opacity(np.full_like(x, 255)).save(folder + "plain opaque.png")
with_opacity(255 * (((x - 160) / 160) ** 2 + ((y - 120) / 120) ** 2 < 1)).save(folder + "plain cut-out.png")
for extension in ["png", "webp", "tif", "heic"]:
    with_opacity(0 * x).save(f"{folder}transparent.{extension}")
for extension in ["png", "webp", "tif"]:
    colour.save(f"{folder}several.{extension}", save_all=True, append_images=[colour.rotate(180)])
colour.save(folder + "several hidden.png", save_all=True, default_image=True, append_images=[colour.rotate(180)])
"#;
    let Some(workspace) = workspace_with(program) else { return };
    let messages = workspace.command("prepare set --cropped --out data").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&messages).contains("8 file(s) may not look like their crops"));
    let cropper = Cropper::new(&workspace.open("data").manifest().description, None).unwrap();
    for name in workspace.contents("set/test/live").into_keys() {
        let expected = match name.split([' ', '.']).next().unwrap() {
            "transparent" => Some(Ambiguity::Transparent),
            "several" => Some(Ambiguity::SeveralPictures),
            _ => None,
        };
        let frames =
            cropper.crop_input(&ingest::Input::File(workspace.path(&format!("set/test/live/{name}")))).unwrap();
        assert_eq!(frames[0].crop.as_ref().unwrap().ambiguity, expected, "{name}");
    }
}
