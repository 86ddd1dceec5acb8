#[expect(dead_code, reason = "a library is not linked")]
#[path = "../../crates/torch-ext/wheel.rs"]
mod wheel;

fn main() {
    println!("cargo::rerun-if-changed=cpp");
    println!("cargo::rerun-if-changed=../../crates/torch-ext/cpp/launch.h");
    let headers = wheel::Wheel::find().folder.join("include");
    let mut compiler = cc::Build::new();
    compiler
        .cpp(true)
        .std("c++20")
        .opt_level(0)
        .debug(false)
        .include("../../crates/torch-ext/cpp")
        .flag("-isystem")
        .flag(headers);
    // Linked whole, its functions take the place of those in torch-ext's `cuda.cpp`.
    compiler.link_lib_modifier("+whole-archive").file("cpp/device.cpp").compile("strict_device");
}
