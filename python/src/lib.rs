//! `cluemap._native`, the Rust code under the Python package in `../cluemap`. It does not link libtorch.
//!
//! Results cross as JSON text and pixels as bytes, and the Python side gives them their types. All slow work runs with
//! the GIL released.

mod dataset;
mod predictor;

use common::fault;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(cluemap, Refusal, PyValueError, "An error that no retry cures. It says what to change.");

/// Runs `work` without the GIL. An exception from a call back into Python comes out as it was.
fn detached<T: Send>(python: Python, work: impl FnOnce() -> anyhow::Result<T> + Send) -> PyResult<T> {
    python.detach(work).map_err(|error| match error.downcast::<PyErr>() {
        Ok(exception) => exception,
        Err(error) if fault::is_refusal(&error) => Refusal::new_err(format!("{error:#}")),
        Err(error) => PyRuntimeError::new_err(format!("{error:#}")),
    })
}

#[pymodule]
mod _native {
    use common::fault::refusal;
    use pyo3::prelude::*;
    use run_state::Run;
    use scoring::{Aim, Samples, Summary};
    use serde_json::to_string;

    #[pymodule_export]
    use super::Refusal;
    #[pymodule_export]
    use super::dataset::Dataset;
    use super::detached;
    #[pymodule_export]
    use super::predictor::{Cropper, Predictor, onnx_export};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn history(python: Python, run: &str) -> PyResult<String> {
        detached(python, || Ok(to_string(&Run::open(run)?.history()?)?))
    }

    #[pyfunction]
    fn status(python: Python, run: &str) -> PyResult<String> {
        detached(python, || Ok(to_string(&Run::open(run)?.status()?)?))
    }

    #[pyfunction]
    fn settings(python: Python, run: &str) -> PyResult<String> {
        detached(python, || Ok(to_string(&Run::open(run)?.record.job.settings())?))
    }

    /// `groups` are the subject and the attack type of each sample, and either may be empty.
    #[pyfunction]
    fn error_rates(
        python: Python,
        scores: Vec<f64>,
        labels: Vec<u8>,
        threshold: f64,
        groups: [Vec<String>; 2],
    ) -> PyResult<String> {
        detached(python, || {
            let [subject, attack] = groups.map(|names| names.iter().map(String::as_str).collect());
            let samples = Samples { scores, labels, subject, attack, ..Samples::default() };
            Ok(to_string(&Summary::of(&samples, threshold).map_err(|error| refusal!("{error}"))?)?)
        })
    }

    #[pyfunction]
    fn threshold(
        python: Python,
        scores: Vec<f64>,
        labels: Vec<u8>,
        bpcer: Option<f64>,
        apcer: Option<f64>,
    ) -> PyResult<f64> {
        detached(python, || {
            let aim = Aim::new(bpcer, apcer, None);
            let result = aim.check_support(&labels).and_then(|()| scoring::dev_result(&scores, &labels, aim));
            Ok(result.map_err(|error| refusal!("{error}"))?.threshold)
        })
    }
}
