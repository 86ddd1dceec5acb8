//! What every request shares: the runtime and TLS.

use std::time::Duration;

use common::per_process::PerProcess;
use tokio::runtime::{Builder, Runtime};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest silence within a request. Sending one part of an upload counts as silence.
pub const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Its workers only move bytes between sockets and buffers. Requests are signed and assembled on the caller's thread.
static RUNTIME: PerProcess<Runtime> = PerProcess::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("storage").enable_all().build().expect("the system can start two threads")
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.get().block_on(future)
}

/// Runs `work` on a thread that is kept for the next call, since starting one costs more than reading a small file.
pub fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    RUNTIME.get().spawn_blocking(work);
}

/// Must come before any HTTP client is built.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it builds with a C compiler alone")]
pub fn use_ring_for_tls() {
    // The only error says that a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The innermost cause of a transport error, up to any URL's query: that may hold a signature.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
    innermost.split('?').next().unwrap_or_default().into()
}
