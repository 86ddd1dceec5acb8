//! One split of a prepared data set.

use anyhow::Context;
use common::fault::refusal;
use common::per_process::on_all_cores;
use pyo3::prelude::*;
use shards::Split;
use shards::format::Place;

use crate::detached;

#[pyclass(frozen)]
pub struct Dataset {
    set: shards::Dataset,
    split: Split,
    places: Vec<Place>,
    #[pyo3(get)]
    side: usize,
}

#[pymethods]
impl Dataset {
    #[new]
    fn new(python: Python, location: &str, split: &str, protocol: Option<&str>) -> PyResult<Dataset> {
        detached(python, || {
            let named = Split::ALL.into_iter().find(|known| known.name() == split);
            let split = named.ok_or_else(|| refusal!("there is no split `{split}`; choose train, dev or test"))?;
            let cache = config::Job::from_preset(config::BASE_PRESET, &[])?.cache;
            let set = shards::Dataset::open(location, protocol, &cache)?;
            Ok(Dataset { places: set.places(split).collect(), side: set.side(), set, split })
        })
    }

    /// A byte for each sample.
    fn labels(&self) -> Vec<u8> {
        self.set.labels(self.split)
    }

    fn samples(&self, python: Python) -> PyResult<String> {
        detached(python, || Ok(serde_json::to_string(&self.set.samples(self.split)?)?))
    }

    fn read(&self, python: Python, rows: Vec<usize>) -> PyResult<Vec<u8>> {
        detached(python, || {
            let places = rows.iter().map(|&row| self.places.get(row).copied()).collect::<Option<Vec<_>>>();
            let places = places.context("a row is past the split's end")?;
            on_all_cores(|| self.set.read_places(&places))
        })
    }
}
