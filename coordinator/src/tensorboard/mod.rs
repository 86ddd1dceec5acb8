//! The job's settings, the history and the dev results as TensorBoard event files.
//!
//! TensorBoard reads files in the order of their names, and follows the last as it grows. So each coordinator starts
//! a file named by its term, and bytes once written never change. Steps that are run again follow a restart event,
//! which makes readers forget the old ones.

mod events;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use config::Job;
use prost::Message;
use run_state::{Evaluation, StepId, StepRecord};
use storage::Store;

use self::events::{Event, SESSION_START, SessionLog, Summary, Value};

const FOLDER: &str = "tensorboard";
/// A bucket cannot append, so a file is uploaded whole each time. Starting another keeps the traffic linear.
const UPLOADS_PER_FILE: u32 = 100;

pub struct TensorBoard {
    store: Store,
    term: u64,
    /// The job, until it is written.
    settings: Option<Value>,
    uploads: u32,
    /// The current file's bytes in a bucket, and those still to append in a folder.
    records: Vec<u8>,
    /// In a folder, the file stays open. If the run is replaced, nothing is then appended to the new run's file.
    file: Option<File>,
    has_warned: bool,
    has_begun: bool,
    written: StepId,
    /// The last dev result written.
    evaluation: Option<Evaluation>,
}

impl TensorBoard {
    /// Events are stored before the history and the records are. So whatever `history` and `recorded` hold, an earlier
    /// coordinator has already written as events.
    pub fn new(store: Store, term: u64, job: &Job, history: &[StepRecord], recorded: &[Evaluation]) -> TensorBoard {
        let written = history.last().map(StepRecord::step_id).unwrap_or_default();
        let evaluation = recorded.last().cloned();
        TensorBoard {
            store,
            term,
            settings: Some(Value::settings(job)),
            uploads: 0,
            records: Vec::new(),
            file: None,
            has_warned: false,
            has_begun: false,
            written,
            evaluation,
        }
    }

    /// Stores what is new among these.
    pub fn write(&mut self, entries: &[StepRecord], evaluations: &[Evaluation]) -> Result<()> {
        let length = self.records.len();
        self.add_evaluation(evaluations);
        for entry in &entries[entries.partition_point(|entry| entry.step_id() <= self.written)..] {
            if !self.has_begun || entry.step <= self.written.step {
                self.restart_at(entry.step);
            }
            let terms = Vec::from_iter(entry.losses());
            let others = [
                ("grad_norm", entry.grad_norm),
                ("rate", entry.learning_rate),
                ("triplets", Some(entry.triplets as f64)),
                ("trainers", Some(entry.trainers as f64)),
            ];
            self.add_values(entry.step, scalars("loss", &terms).chain(scalars("train", &others)).collect());
            self.written = entry.step_id();
            self.add_evaluation(evaluations);
        }
        let is_stored = match self.store.local_path() {
            Some(_) => self.records.is_empty(),
            None => self.records.len() == length,
        };
        if is_stored { Ok(()) } else { self.flush() }
    }

    /// Writes the dev result of the last written step, if it is new. No earlier step can still lack one, because a
    /// step's dev result arrives before the next step does.
    fn add_evaluation(&mut self, evaluations: &[Evaluation]) {
        let dev = evaluations.iter().rfind(|dev| dev.step == self.written.step);
        let Some(dev) = dev.filter(|&dev| self.evaluation.as_ref() != Some(dev)) else {
            return;
        };
        if !self.has_begun {
            self.restart_at(self.written.step + 1);
        }
        let rates = dev.rates;
        let errors = [("acer", rates.acer), ("apcer", rates.apcer), ("bpcer", rates.bpcer), ("eer", rates.eer)];
        let others = [("auc", rates.auc), ("loss", dev.loss), ("threshold", rates.threshold)];
        let results = Vec::from_iter(errors.into_iter().chain(others).map(|(name, value)| (name, Some(value))));
        let mut values = Vec::from_iter(scalars("dev", &results));
        for domain in &dev.domains {
            values.extend(scalars(&format!("dev_{}", domain.name), &domain.rates()));
        }
        self.add_values(dev.step, values);
        self.evaluation = Some(dev.clone());
    }

    /// Makes readers forget `step` and all later ones.
    fn restart_at(&mut self, step: u64) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.add(Event { file_version: Some("brain.Event:2".to_owned()), ..Event::default() });
        }
        if let Some(settings) = self.settings.take() {
            self.add_values(0, vec![settings]);
        }
        self.add(Event { step, session_log: Some(SessionLog { status: SESSION_START }), ..Event::default() });
        self.evaluation.take_if(|dev| dev.step >= step);
    }

    fn add_values(&mut self, step: u64, values: Vec<Value>) {
        self.add(Event { step, summary: Some(Summary { values }), ..Event::default() });
    }

    /// Frames an event as a TFRecord: its length and its bytes, each followed by a masked CRC-32C.
    fn add(&mut self, event: Event) {
        let bytes = Event { wall_time: run_state::now(), ..event }.encode_to_vec();
        for part in [&(bytes.len() as u64).to_le_bytes()[..], &bytes] {
            self.records.extend(part);
            self.records.extend(crc_fast::crc32_iscsi(part).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
        }
    }

    fn flush(&mut self) -> Result<()> {
        let name = format!("{FOLDER}/events.out.tfevents.{:010}.{:06}", self.term, self.uploads / UPLOADS_PER_FILE);
        if let Some(path) = self.store.local_path().map(|run| run.join(&name)) {
            // A failure to write charts must not end the run. What did not fit on the disk is appended next time.
            if let Err(error) = self.append_to(&path)
                && !std::mem::replace(&mut self.has_warned, true)
            {
                tracing::warn!("cannot write {}: {error}; trying again later", path.display());
            }
            return Ok(());
        }
        self.store.put(&name, self.records.clone().into())?;
        self.uploads += 1;
        if self.uploads.is_multiple_of(UPLOADS_PER_FILE) {
            self.records = Vec::new();
            self.has_begun = false;
        }
        Ok(())
    }

    /// A reader keeps the file open, and would not see one that replaced it.
    fn append_to(&mut self, path: &Path) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                std::fs::create_dir_all(path.parent().unwrap_or(path))?;
                self.file.insert(File::options().create(true).append(true).open(path)?)
            }
        };
        while !self.records.is_empty() {
            match file.write(&self.records)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(self.records.drain(..written)),
            }
        }
        Ok(())
    }
}

fn scalars<'a>(group: &'a str, values: &'a [(&str, Option<f64>)]) -> impl Iterator<Item = Value> + 'a {
    let scalar = move |name, value: f64| Value::scalar(format!("{group}/{name}"), value);
    values.iter().filter_map(move |&(name, value)| Some(scalar(name, value?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_in_a_bucket_only_grow_and_stay_small() {
        let Some(minio) = testkit::minio::Minio::start() else { return };
        let store = Store::open_with(&minio.url("run"), minio.variables()).unwrap();
        let mut board = TensorBoard::new(store.clone(), 1, &Job::from_preset("tiny", &[]).unwrap(), &[], &[]);
        let first_file = || store.get("tensorboard/events.out.tfevents.0000000001.000000").unwrap().unwrap();
        let mut early = storage::Bytes::new();
        for step in 1..=2 * u64::from(UPLOADS_PER_FILE) + 1 {
            let entry = serde_json::json!({
                "step": step, "epoch": 1, "loss": 0.5, "triplets": 0, "batch": "", "trainers": 1, "generation": 1,
            });
            board.write(&[serde_json::from_value(entry).unwrap()], &[]).unwrap();
            if step == 3 {
                early = first_file();
            }
        }
        assert!(first_file().starts_with(&early));
        let sizes = Vec::from_iter(store.list(FOLDER).unwrap().iter().map(|file| file.size));
        assert!(sizes.len() == 3 && sizes[1] < sizes[0] * 11 / 10 && sizes[2] < early.len() as u64, "{sizes:?}");
    }
}
