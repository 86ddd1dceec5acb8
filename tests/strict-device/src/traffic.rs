//! The launches and bytes that `cpp/traffic.h` counts, by operator and kernel.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::sync::Mutex;

const LISTED_ROWS: usize = 25;

static TRAFFIC: Mutex<Traffic> = Mutex::new(Traffic(BTreeMap::new()));

#[derive(Default)]
pub struct Traffic(BTreeMap<String, Calls>);

#[derive(Default)]
struct Calls {
    launches: u64,
    bytes: u64,
}

pub type Note = unsafe extern "C" fn(name: *const c_char, bytes: u64);

pub unsafe extern "C" fn note(name: *const c_char, bytes: u64) {
    // SAFETY: the device passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    let mut traffic = TRAFFIC.lock().unwrap();
    let calls = traffic.0.entry(name).or_default();
    calls.launches += 1;
    calls.bytes += bytes;
}

pub fn take() -> Traffic {
    std::mem::take(&mut TRAFFIC.lock().unwrap())
}

impl Traffic {
    pub fn launches(&self) -> u64 {
        self.0.values().map(|calls| calls.launches).sum()
    }

    /// The bytes that are moved outside matrix products and convolutions.
    pub fn other_bytes(&self) -> u64 {
        let is_product = |name: &str| name.trim_end_matches('_').ends_with("mm") || name.contains("convolution");
        self.0.iter().filter(|(name, _)| !is_product(name)).map(|(_, calls)| calls.bytes).sum()
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gigabytes = |bytes: u64| bytes as f64 / 1e9;
        writeln!(formatter, "{} launches, {:.1} GB outside products", self.launches(), gigabytes(self.other_bytes()))?;
        let mut rows = Vec::from_iter(&self.0);
        rows.sort_by_key(|(_, calls)| Reverse(calls.bytes));
        for (name, calls) in rows.into_iter().take(LISTED_ROWS) {
            writeln!(formatter, "{:8.2} GB {:5} launches  {name}", gigabytes(calls.bytes), calls.launches)?;
        }
        Ok(())
    }
}
