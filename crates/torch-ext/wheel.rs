//! For build scripts: where PyTorch's wheel is, and how to link against it.

use std::path::PathBuf;

/// Where the wheels put libtorch, the CUDA runtime and NCCL, from the `torch` folder.
pub const LIBRARY_FOLDERS: [&str; 3] = ["lib", "../nvidia/cu13/lib", "../nvidia/nccl/lib"];

/// The `torch` folder of an installed wheel.
pub struct Wheel {
    pub folder: PathBuf,
}

impl Wheel {
    pub fn find() -> Wheel {
        println!("cargo::rerun-if-env-changed=LIBTORCH");
        let named = PathBuf::from(std::env::var_os("LIBTORCH").unwrap_or_default());
        let Ok(folder) = named.canonicalize() else {
            panic!("libtorch is not at {}: run `make libtorch`, or set LIBTORCH", named.display());
        };
        Wheel { folder }
    }

    pub fn has_cuda(&self) -> bool {
        self.folder.join("lib/libtorch_cuda.so").exists()
    }

    /// The linker's arguments that let a program find libtorch with no environment variable.
    pub fn link_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        // A wheel is built in a temporary folder, where anyone could later plant a library.
        println!("cargo::rerun-if-env-changed=CLUEMAP_WHEEL");
        if std::env::var_os("CLUEMAP_WHEEL").is_none() {
            for folder in LIBRARY_FOLDERS {
                arguments.push(format!("-Wl,-rpath,{}", self.folder.join(folder).display()));
            }
        }
        if self.has_cuda() {
            // These register their kernels as they load, so the linker sees no use of them and would drop them.
            arguments.push("-Wl,--push-state,--no-as-needed,-ltorch_cuda,-lc10_cuda,--pop-state".to_owned());
        }
        arguments
    }
}
