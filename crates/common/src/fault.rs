//! Tells errors that the user must fix (exit 2) from those that a retry may cure (exit 1).

use std::fmt;

/// An error that no retry cures. Its message names the cause and what to change.
///
/// ```
/// use anyhow::Context;
/// use common::fault::{exit_code, refuse};
///
/// fn check(epochs: u64) -> anyhow::Result<()> {
///     if epochs == 0 {
///         refuse!("`epochs` is {epochs}; set it to 1 or more");
///     }
///     Ok(())
/// }
///
/// let error = check(0).context("in job.yaml").unwrap_err();
/// assert_eq!(exit_code(&error), 2);
/// ```
#[derive(Debug, Clone)]
pub struct Refusal(pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// Builds an [`anyhow::Error`] that holds a [`Refusal`].
#[macro_export]
macro_rules! refusal {
    ($($message:tt)+) => { ::anyhow::Error::new($crate::fault::Refusal(format!($($message)+))) };
}

/// Returns early with a [`Refusal`].
#[macro_export]
macro_rules! refuse {
    ($($message:tt)+) => { return Err($crate::refusal!($($message)+)) };
}

pub use crate::{refusal, refuse};

/// Whether the user must change something, however much context was added since.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<Refusal>())
}

/// `None` for what is missing or damaged. An outage stays an error.
pub fn unless_refused<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if is_refusal(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// A signal ended the work, in good order but before its end.
#[derive(Debug, Clone)]
pub struct Interrupted {
    pub signal: u8,
    pub message: String,
}

impl fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Interrupted {}

/// The exit code that `error` calls for. A signal gives 128 plus its number, as in a shell.
pub fn exit_code(error: &anyhow::Error) -> u8 {
    match error.downcast_ref::<Interrupted>() {
        Some(interrupted) => 128 + interrupted.signal,
        None if is_refusal(error) => 2,
        None => 1,
    }
}
