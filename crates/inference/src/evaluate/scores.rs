//! Scoring on this machine's GPUs or cores.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Result, anyhow};
use common::fault::refuse;
use config::Job;
use engine::Scorer;
use evaluation::Machine;
use evaluation::selection::Selection;

use crate::evaluate::Progress;

/// Samples per batch. The size is fixed, so that the scores do not depend on how many copies of the model run.
const CPU_BATCH: usize = 16;
const GPU_BATCH: usize = 256;

/// Every row's score. Each copy of the model takes the next batch when it is free.
pub fn of(machine: Machine, job: &Job, weights: &[u8], selection: &Selection, progress: Progress) -> Result<Vec<f64>> {
    let on_gpu = engine::device(job.device, 0)?.is_cuda();
    let rows = Vec::from_iter(0..selection.rows.len());
    let batches = Vec::from_iter(rows.chunks(if on_gpu { GPU_BATCH } else { CPU_BATCH }));
    let copies = machine.trainers.unwrap_or(if on_gpu { engine::gpu_count() } else { 1 }).clamp(1, batches.len());
    let cores = thread::available_parallelism()?.get();
    let work = Work { selection, batches, taken: AtomicUsize::new(0), scored: AtomicUsize::new(0), progress };
    let copy = |index: usize| {
        engine::set_threads(cores / copies);
        work.score(&Scorer::load(job, engine::device(job.device, index)?, weights, false)?)
    };
    let parts = thread::scope(|scope| {
        let copy = &copy;
        let work = &work;
        let start = |index| scope.spawn(move || copy(index).inspect_err(|_| work.give_up()));
        let threads = Vec::from_iter((0..copies).map(start));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("scoring crashed"))?))
    });
    let mut scores = vec![f64::NAN; rows.len()];
    for (row, score) in parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        scores[row] = score.into();
    }
    if let Some(row) = scores.iter().position(|score| !score.is_finite()) {
        refuse!(
            "the model's score for {} is {}; its weights have diverged, so train again with a lower `optimizer.rate`",
            selection.name(row),
            scores[row]
        );
    }
    Ok(scores)
}

/// The batches that the copies share.
struct Work<'a> {
    selection: &'a Selection,
    batches: Vec<&'a [usize]>,
    taken: AtomicUsize,
    scored: AtomicUsize,
    progress: Progress<'a>,
}

impl Work<'_> {
    /// Scores batches until none is left, reading each while the one before is scored.
    fn score(&self, scorer: &Scorer) -> Result<Vec<(usize, f32)>> {
        thread::scope(|scope| {
            let (sender, receiver) = sync_channel(0);
            scope.spawn(move || {
                while let Some(&rows) = self.batches.get(self.taken.fetch_add(1, Ordering::Relaxed)) {
                    if sender.send((rows, self.selection.read(rows))).is_err() {
                        return;
                    }
                }
            });
            let mut scores = Vec::new();
            for (rows, pixels) in receiver {
                scores.extend(rows.iter().copied().zip(scorer.score(&pixels?, false)?.scores));
                let scored = self.scored.fetch_add(rows.len(), Ordering::Relaxed) + rows.len();
                (self.progress)(scored as u64, self.selection.rows.len() as u64);
            }
            Ok(scores)
        })
    }

    fn give_up(&self) {
        self.taken.store(self.batches.len(), Ordering::Relaxed);
    }
}
