// The build script of every crate that links libtorch, since linker arguments do not pass from a crate to its users.

mod wheel;

fn main() {
    for argument in wheel::Wheel::find().link_arguments() {
        println!("cargo::rustc-link-arg={argument}");
    }
}
