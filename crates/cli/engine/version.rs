//! `--version`: what this process has loaded, which need not be what it was built against.

use std::ffi::{CStr, c_int, c_void};

/// Such as `(libtorch 2.16.0, CUDA 13.2, NCCL 2.32.3)`.
pub fn libraries() -> String {
    // SAFETY: this is the signature in libtorch's `shim.h`.
    let abi = symbol(c"aoti_torch_abi_version").map(|found| unsafe { std::mem::transmute::<Symbol, Abi>(found)() });
    let libtorch = abi.map(u64::to_be_bytes).map(|[major, minor, patch, ..]| format!("{major}.{minor}.{patch}"));
    let cuda = number(c"cudaRuntimeGetVersion").map(|code| format!("{}.{}", code / 1000, code % 1000 / 10));
    let nccl = number(c"ncclGetVersion").map(|code| format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100));
    let named = [("libtorch", libtorch), ("CUDA", cuda), ("NCCL", nccl)];
    let named =
        named.map(|(name, version)| version.map_or(format!("no {name}"), |version| format!("{name} {version}")));
    format!("({})", named.join(", "))
}

type Symbol = *mut c_void;
type Abi = unsafe extern "C" fn() -> u64;
type GetVersion = unsafe extern "C" fn(*mut c_int) -> c_int;

fn number(function: &CStr) -> Option<c_int> {
    let mut code = 0;
    // SAFETY: both CUDA's function and NCCL's have this signature, and only write the number.
    unsafe { std::mem::transmute::<Symbol, GetVersion>(symbol(function)?)(&mut code) };
    (code > 0).then_some(code)
}

/// Looked up by name, since a CPU build of libtorch has neither CUDA nor NCCL.
fn symbol(name: &CStr) -> Option<Symbol> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|found| !found.is_null())
}
