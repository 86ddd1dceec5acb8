//! An export's `model.onnx`: checked against libtorch, and quantised on request.

use anyhow::{Context, Result, ensure};
use common::fault::unless_refused;
use config::{Device, Job, Precision};
use engine::Scorer;
use evaluation::selection::Selection;
use evaluation::{Threshold, ThresholdRule};
use onnx::{Graph, Runner};
use run_state::export::{Cost, Onnx, Package, Rates};
use scoring::{Samples, Summary};
use serde_json::json;
use shards::Split;

use crate::deploy::test_vectors;
use crate::evaluate::{Progress, TrainedRun};

/// How far a score may be from that of `predict` in fp32.
const TOLERANCE: f32 = 1e-4;
const CHECKED_SAMPLES: usize = 8;
const CALIBRATION_SAMPLES: usize = 128;
/// The most samples of a split that set the threshold of int8, or show its cost.
const RATED_SAMPLES: usize = 4096;
const SAMPLES_AT_ONCE: usize = 32;

pub struct OnnxFile {
    graph: Graph,
    runner: Runner,
    pub(crate) facts: Onnx,
}

/// What `--int8` needs to know.
pub struct Quantisation<'a> {
    /// The rule that gave the threshold in fp32.
    pub rule: &'a ThresholdRule,
    pub rates_test: bool,
    pub progress: Progress<'a>,
}

impl OnnxFile {
    /// Fails unless the file gives the run's scores, on made-up crops and on dev samples if the data is still there.
    pub fn new(run: &TrainedRun, threshold: &Threshold) -> Result<OnnxFile> {
        let side = run.job.model.side();
        let graph = engine::to_onnx(&run.job, &run.weights.bytes)?;
        let runner = Runner::new(graph.encode(&[]), side)?;
        let mut crops = test_vectors::crops(side);
        if let Some(dev) = unless_refused(run.deciding_dev())? {
            crops.extend(read_all(&spread(&dev, CHECKED_SAMPLES))?);
        }
        let job = Job { device: Device::Cpu, precision: Precision::Fp32, ..run.job.clone() };
        let scorer = Scorer::load(&job, engine::device(job.device, 0)?, &run.weights.bytes, false)?;
        for (ours, theirs) in scorer.score(&crops, false)?.scores.into_iter().zip(runner.scores(&crops)?) {
            ensure!(
                (ours - theirs).abs() <= TOLERANCE,
                "the ONNX model gives {theirs} where `predict` gives {ours}, so nothing was exported"
            );
        }
        Ok(OnnxFile { graph, runner, facts: Onnx { threshold: threshold.value, is_int8: false, costs: Vec::new() } })
    }

    /// The same in int8, with a threshold of its own unless the user gave a number.
    pub fn quantise(self, run: &TrainedRun, settings: &Quantisation) -> Result<OnnxFile> {
        let dev = run.deciding_dev().context("--int8 is calibrated on the run's dev samples")?;
        let graph = onnx::quantise(&self.graph, &read_all(&spread(&dev, CALIBRATION_SAMPLES))?)?;
        let runner = Runner::new(graph.encode(&[]), run.job.model.side())?;
        let mut file = OnnxFile { graph, runner, facts: Onnx { is_int8: true, ..self.facts.clone() } };

        let mut splits = vec![(Split::Dev, dev)];
        if settings.rates_test {
            splits.extend(run.own_test()?.map(|test| (Split::Test, test)));
        }
        for (split, all) in splits {
            let samples = spread(&all, RATED_SAMPLES);
            let exact = self.score(&samples, settings.progress)?;
            let rounded = file.score(&samples, settings.progress)?;
            if split == Split::Dev && matches!(settings.rule, ThresholdRule::Usual | ThresholdRule::Aimed(_)) {
                let aim = settings.rule.aim().unwrap_or(run_state::aim(&run.job));
                file.facts.threshold = Threshold::on_dev("the dev split", &rounded.scores, &rounded.labels, aim)?.value;
            }
            let cost =
                Cost { split, samples: samples.rows.len(), fp32: self.rates(&exact)?, int8: file.rates(&rounded)? };
            file.facts.costs.push(cost);
        }
        Ok(file)
    }

    /// The file, whose metadata is all that a program needs beside it.
    pub(crate) fn encode(&self, package: &Package) -> Vec<u8> {
        let metadata = [
            ("threshold", self.facts.threshold.to_string()),
            ("preprocessing", json!(package.preprocessing).to_string()),
            ("precision", if self.facts.is_int8 { "int8" } else { "fp32" }.into()),
            ("run", package.run.clone()),
        ];
        self.graph.encode(&metadata)
    }

    pub(crate) fn scores(&self, crops: &[u8]) -> Result<Vec<f32>> {
        self.runner.scores(crops)
    }

    fn score(&self, samples: &Selection, progress: Progress) -> Result<Samples> {
        let mut scores = Vec::new();
        for rows in Vec::from_iter(0..samples.rows.len()).chunks(SAMPLES_AT_ONCE) {
            scores.extend(self.scores(&samples.read(rows)?)?.into_iter().map(f64::from));
            progress(scores.len() as u64, samples.rows.len() as u64);
        }
        Ok(Samples { scores, labels: samples.labels(), ..Samples::default() })
    }

    fn rates(&self, samples: &Samples) -> Result<Rates> {
        let Summary { eer, acer, .. } = Summary::of(samples, self.facts.threshold)?;
        Ok(Rates { eer, acer })
    }
}

/// At most `count` samples, evenly spaced within each class.
fn spread(samples: &Selection, count: usize) -> Selection {
    let mut by_class = Vec::from_iter(0..samples.rows.len());
    by_class.sort_by_key(|&row| samples.rows[row].1.label);
    let count = count.min(by_class.len());
    let mut rows = Vec::from_iter((0..count).map(|index| by_class[index * by_class.len() / count]));
    rows.sort_unstable();
    samples.select(&rows)
}

fn read_all(samples: &Selection) -> Result<Vec<u8>> {
    samples.read(&Vec::from_iter(0..samples.rows.len()))
}
