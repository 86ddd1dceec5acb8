//! Compiles every `cpp/*.cpp` against the wheel's headers. Each takes many seconds, so only changed ones are redone.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

mod wheel;

fn main() {
    println!("cargo::rerun-if-changed=cpp");
    let wheel = wheel::Wheel::find();
    let compiler = compiler(&wheel);
    let files = files_under(Path::new("cpp"));
    let (sources, headers): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.extension() == Some("cpp".as_ref()));

    let objects: Vec<PathBuf> = std::thread::scope(|scope| {
        let jobs: Vec<_> = sources.iter().map(|source| scope.spawn(|| object(&compiler, source, &headers))).collect();
        jobs.into_iter().map(|job| job.join().expect("the C++ compiler failed")).collect()
    });
    compiler.clone().objects(objects).compile("torch_ext");

    for folder in wheel::LIBRARY_FOLDERS {
        println!("cargo::rustc-link-search=native={}", wheel.folder.join(folder).display());
    }
    // The wheel's own OpenMP, whose threads we share with libtorch.
    println!("cargo::rustc-link-lib=dylib:+verbatim=libgomp.so.1");
    println!("cargo::rustc-link-lib=torch_cpu");
    println!("cargo::rustc-link-lib=c10");
    if wheel.has_cuda() {
        println!("cargo::rustc-link-lib=torch_cuda");
        println!("cargo::rustc-link-lib=c10_cuda");
        // libtorch's headers call the CUDA runtime inline.
        println!("cargo::rustc-link-lib=dylib:+verbatim=libcudart.so.13");
        println!("cargo::rustc-link-lib=dylib:+verbatim=libnccl.so.2");
    }
    for argument in wheel.link_arguments() {
        println!("cargo::rustc-link-arg={argument}");
    }
}

fn compiler(wheel: &wheel::Wheel) -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++20").opt_level(1).debug(false).include("cpp");
    build.define("USE_DISTRIBUTED", None).define("USE_C10D_GLOO", None);
    let mut folders = vec!["include", "include/torch/csrc/api/include"];
    if wheel.has_cuda() {
        build.define("CLUEMAP_CUDA", None);
        folders.extend(["../nvidia/cu13/include", "../nvidia/cu13/include/cccl", "../nvidia/nccl/include"]);
    }
    for folder in folders {
        build.flag("-isystem").flag(wheel.folder.join(folder));
    }
    build
}

/// The object file of `source`, kept under a digest of all that went into it.
fn object(compiler: &cc::Build, source: &Path, headers: &[&PathBuf]) -> PathBuf {
    let mut digest = DefaultHasher::new();
    compiler.get_compiler().args().hash(&mut digest);
    // A wheel that is upgraded in place has other headers at the same path.
    fs::read(wheel::Wheel::find().folder.join("version.py")).ok().hash(&mut digest);
    let text = fs::read_to_string(source).unwrap();
    text.hash(&mut digest);
    // Stand-ins for Gloo's headers are reached through the process group's header.
    let uses =
        |header: &&&PathBuf| text.contains("Gloo") || text.contains(header.file_name().unwrap().to_str().unwrap());
    headers.iter().filter(uses).for_each(|header| fs::read(header).unwrap().hash(&mut digest));

    let kept = PathBuf::from(std::env::var_os("OUT_DIR").unwrap()).join(format!("{:016x}.o", digest.finish()));
    if !kept.exists() {
        let compiled = compiler.clone().file(source).compile_intermediates();
        fs::rename(&compiled[0], &kept).unwrap();
    }
    kept
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
