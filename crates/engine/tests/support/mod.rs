//! Fixtures, and ranks that are threads.
#![allow(dead_code)]

pub mod gpu;

use std::cell::RefCell;
use std::process::ExitCode;
use std::sync::{Barrier, LazyLock, Mutex};

use anyhow::Result;
use config::Job;
use engine::{Engine, LaneRef, Outcome, Peers, Section, Update};
use libtest_mimic::{Arguments, Completion, Trial};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tch::{Device, Kind, Tensor};

pub const IMAGE_BYTES: usize = 224 * 224 * 3;

/// Two domains in turn.
static DOMAINS: LazyLock<Vec<u8>> = LazyLock::new(|| [0, 1].repeat(256));

/// A test's name, what this machine lacks for it if anything, and its body.
pub type HardwareTest = (&'static str, Option<&'static str>, fn());

/// The `main` of tests that need hardware. Rust's own harness would call one that could not run "ok".
pub fn run_where_possible(tests: &[HardwareTest]) -> ExitCode {
    let trial = |&(name, lacks, body): &HardwareTest| {
        Trial::ignorable_test(name, move || match lacks {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => {
                body();
                Ok(Completion::Completed)
            }
        })
    };
    libtest_mimic::run(&Arguments::from_args(), tests.iter().map(trial).collect()).exit_code()
}

/// The `tiny` preset in fp32, on one thread, since tests and ranks run side by side.
pub fn tiny(overrides: &[&str]) -> Job {
    engine::set_threads(1);
    Job::from_preset("tiny", &[&["precision=fp32"], overrides].concat()).unwrap()
}

pub fn update(step: u64) -> Update {
    Update { step, updates_so_far: step, steps_per_epoch: 10, total_steps: 100 }
}

/// An engine with every parameter moved off its first value, since the zeros among those hide most gradients.
pub fn randomised(job: &Job) -> Engine {
    let mut engine = Engine::new(job, Device::Cpu).unwrap();
    engine.randomise().unwrap();
    engine
}

/// A global batch.
#[derive(Clone)]
pub struct Images {
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}

impl Images {
    /// Noise over a colour of each image's own, with two attacks to each live sample.
    pub fn random(count: usize, seed: u64) -> Images {
        Images::of_size(count, seed, IMAGE_BYTES)
    }

    /// A global batch of the job's size.
    pub fn for_job(job: &Job, seed: u64) -> Images {
        Images::of_size(job.batch.global, seed, job.model.image_bytes())
    }

    fn of_size(count: usize, seed: u64, bytes: usize) -> Images {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut pixels = vec![0u8; count * bytes];
        random.fill(&mut pixels[..]);
        for image in pixels.chunks_mut(bytes) {
            let colour: [u8; 3] = random.random();
            image.iter_mut().zip(colour.iter().cycle()).for_each(|(value, colour)| *value = *value / 2 + colour / 2);
        }
        Images { pixels, labels: (0..count).map(|index| u8::from(index % 3 > 0)).collect() }
    }

    /// The lanes that `rank` of `ranks` is dealt.
    pub fn lanes(&self, job: &Job, rank: usize, ranks: usize) -> Vec<LaneRef<'_>> {
        let lanes =
            self.pixels.chunks(job.batch.micro * job.model.image_bytes()).zip(self.labels.chunks(job.batch.micro));
        let lanes = lanes.enumerate().map(|(number, (pixels, labels))| LaneRef {
            number,
            pixels,
            labels,
            domains: &DOMAINS[number % 2..][..labels.len()],
        });
        lanes.filter(|lane| lane.number % ranks == rank).collect()
    }

    /// The gradients of one rank that holds every lane.
    pub fn gradients(&self, job: &Job, engine: &mut Engine, step: u64) -> Outcome {
        engine.compute_gradients(step, &self.lanes(job, 0, 1), &engine::Alone, &mut []).unwrap()
    }
}

/// The distance between two tensors, relative to the second's norm.
pub fn error(actual: &Tensor, expected: &Tensor) -> f64 {
    let norm = |tensor: &Tensor| tensor.norm_scalaropt_dim_dtype(2, [0i64; 0], false, Kind::Double).double_value(&[]);
    assert_eq!(actual.size(), expected.size());
    norm(&(actual - expected)) / norm(expected).max(1e-30)
}

/// A section's tensors by name.
pub fn tensors(section: &Section) -> Vec<(String, Tensor)> {
    let sizes: Vec<i64> = section.layout.iter().map(|(_, shape)| shape.iter().product()).collect();
    let parts = section.flat.split_with_sizes(sizes, 0);
    section.layout.iter().zip(parts).map(|((name, shape), part)| (name.clone(), part.view(&shape[..]))).collect()
}

/// A section as the safetensors file that a checkpoint holds.
pub fn file(section: &Section) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    Tensor::write_safetensors(&tensors(section), file.path()).unwrap();
    std::fs::read(file.path()).unwrap()
}

/// Sums between threads.
pub struct Thread<'a> {
    rank: usize,
    /// What each rank's tensors held when it started to sum them.
    offers: &'a Mutex<Vec<Vec<Tensor>>>,
    barrier: &'a Barrier,
    started: RefCell<Vec<Tensor>>,
}

impl Peers for Thread<'_> {
    fn start_all_reduce(&self, tensor: &Tensor) -> Result<()> {
        assert!(tensor.is_contiguous());
        self.offers.lock().unwrap()[self.rank].push(tensor.copy());
        self.started.borrow_mut().push(tensor.shallow_clone());
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        self.barrier.wait();
        for (index, mut tensor) in self.started.take().into_iter().enumerate() {
            let offers = self.offers.lock().unwrap();
            tensor.copy_(&offers[1..].iter().fold(offers[0][index].copy(), |sum, offer| sum + &offer[index]));
        }
        self.barrier.wait();
        self.offers.lock().unwrap()[self.rank].clear();
        Ok(())
    }

    fn confirm(&self) -> Result<()> {
        Ok(())
    }
}

/// Runs `body` as each of `ranks` threads.
pub fn on_ranks<T: Send>(ranks: usize, body: impl Fn(usize, &dyn Peers) -> T + Sync) -> Vec<T> {
    let (offers, barrier) = (&Mutex::new((0..ranks).map(|_| Vec::new()).collect()), &Barrier::new(ranks));
    std::thread::scope(|scope| {
        let body = &body;
        let spawn =
            |rank| scope.spawn(move || body(rank, &Thread { rank, offers, barrier, started: RefCell::default() }));
        let threads: Vec<_> = (0..ranks).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Gives the engine of a job that distils an untrained teacher, which takes another size of images.
pub fn teach(engine: &mut Engine, job: &Job) {
    if job.loss.distill > 0.0 {
        let teacher = tiny(&["model.encoder=vit_nano", "model.size=32", "loss.pixel=0"]);
        engine.set_teacher(&teacher, &file(&randomised(&teacher).state()[0])).unwrap();
    }
}
