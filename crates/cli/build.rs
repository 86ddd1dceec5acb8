//! Links `cluemap-engine` so that it finds libtorch, both in a checkout and when installed from a wheel.

#[path = "../torch-ext/wheel.rs"]
mod wheel;

fn main() {
    let mut arguments = Vec::new();
    // An installed wheel puts the binary in `bin/`, beside the environment's `site-packages`.
    for minor in 11..=15 {
        for packages in ["site-packages", "dist-packages"] {
            let torch = format!("$ORIGIN/../lib/python3.{minor}/{packages}/torch");
            arguments.extend(wheel::LIBRARY_FOLDERS.map(|folder| format!("-Wl,-rpath,{torch}/{folder}")));
        }
    }
    for argument in arguments.into_iter().chain(wheel::Wheel::find().link_arguments()) {
        println!("cargo::rustc-link-arg-bin=cluemap-engine={argument}");
    }
}
