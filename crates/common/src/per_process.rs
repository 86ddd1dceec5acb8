//! Threads that outlast a `fork`. Python's servers and data loaders fork, and a child has none of its parent's threads.

use std::sync::{Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// A value that each process makes for itself, on first use.
pub struct PerProcess<T: 'static> {
    make: fn() -> T,
    made: Mutex<Option<(u32, &'static T)>>,
}

impl<T> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> PerProcess<T> {
        PerProcess { make, made: Mutex::new(None) }
    }

    pub fn get(&self) -> &'static T {
        let process = std::process::id();
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        // The parent's value is never dropped, since that would wait for its threads.
        made.take_if(|(owner, _)| *owner != process);
        made.get_or_insert_with(|| (process, Box::leak(Box::new((self.make)())))).1
    }
}

/// Runs `work` so that its parallel iterators use this process's own threads.
pub fn on_all_cores<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    static POOL: PerProcess<ThreadPool> =
        PerProcess::new(|| ThreadPoolBuilder::new().build().expect("the system can start a thread for each core"));
    POOL.get().install(work)
}
