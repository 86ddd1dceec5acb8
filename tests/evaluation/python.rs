//! The Python package and the examples. Their tests are in `python/tests`.

use std::path::Path;
use std::process::Command;

use testkit::minio::Minio;

fn pytest(file: &str, variables: Vec<(String, String)>) {
    let Some(python) = testkit::python() else { return };
    let package = testkit::repository().join("python");
    if !package.join("cluemap/_native.abi3.so").exists() {
        return testkit::skip("the Python module that `make test` builds").unwrap_or_default();
    }
    let folder = tempfile::tempdir().unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_cluemap")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new(python);
    command.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).arg(package.join("tests").join(file));
    command.env("PATH", path).env("PYTHONPATH", &package).env("TMPDIR", folder.path()).envs(variables);
    let output = command.env("XDG_CACHE_HOME", folder.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn the_package_does_what_the_commands_do() {
    let Some(minio) = Minio::start() else { return };
    pytest(
        "test_package.py",
        minio.variables().into_iter().chain([("BUCKET_URL".into(), minio.url("data"))]).collect(),
    );
}

#[test]
fn the_examples_run() {
    pytest("test_examples.py", Vec::new());
}

#[test]
fn whole_photos_score_alike_without_torch() {
    let Some(nuaa) = testkit::shared("data/nuaa") else { return };
    let Some(detector) = testkit::shared("data/yunet/face_detection_yunet_2023mar.onnx") else { return };
    let variables = [("NUAA", nuaa), ("DETECTOR", detector)];
    pytest("test_real_faces.py", variables.map(|(name, path)| (name.into(), path.display().to_string())).into());
}
