//! One job gives one step, however its lanes are dealt.

mod support;

use anyhow::{Result, bail};
use config::Job;
use engine::{Outcome, Peers};
use support::{Images, error, on_ranks, randomised, tiny, update};
use tch::Tensor;

/// Five lanes, which neither two nor three ranks divide.
const BATCH: [&str; 2] = ["batch.global=15", "batch.micro=3"];

/// The outcome, the raw gradients and the updated buffers, which every rank must share to the bit.
fn step_on(ranks: usize, job: &Job) -> (Outcome, Tensor, Tensor) {
    let images = Images::for_job(job, 1);
    let mut results = on_ranks(ranks, |rank, peers| {
        let mut engine = randomised(job);
        support::teach(&mut engine, job);
        let mut extra = [1, rank as i64];
        let outcome = engine.compute_gradients(7, &images.lanes(job, rank, ranks), peers, &mut extra).unwrap();
        assert_eq!(extra, [ranks as i64, (0..ranks as i64).sum()]);
        let gradients = engine.raw_gradients().flat.copy();
        engine.apply(update(0)).unwrap();
        let buffers = engine.state()[0].flat.slice(0, gradients.numel() as i64, None, 1);
        (outcome, gradients, buffers)
    });
    let first = results.remove(0);
    assert!(results.iter().all(|other| *other == first), "the ranks differ");
    first
}

#[test]
fn raw_gradients_agree_on_any_ranks_in_one_pass_or_several() {
    for losses in [&[][..], &["loss.triplet_on=encoder", "loss.focal=1"], &["loss.ce=0", "loss.pixel=0"]] {
        let job = |pass| tiny(&[&BATCH[..], losses, &[pass]].concat());
        let (outcome, gradients, buffers) = step_on(1, &job("batch.pass=15"));
        assert!(outcome.triplets > 0);
        // With six ranks, one has no lane.
        for (ranks, pass) in
            [(1, "batch.pass=6"), (2, "batch.pass=15"), (2, "batch.pass=3"), (3, "batch.pass=15"), (6, "batch.pass=3")]
        {
            let other = step_on(ranks, &job(pass));
            let case = format!("{losses:?} on {ranks} ranks with {pass}");
            // Mining that saw only a rank's own points would find fewer.
            assert_eq!(other.0.triplets, outcome.triplets, "{case}");
            assert!((other.0.loss - outcome.loss).abs() < 1e-5, "{case}");
            assert!(error(&other.1, &gradients) < 1e-5, "{case}: {}", error(&other.1, &gradients));
            assert!(error(&other.2, &buffers) < 1e-5, "{case}");
        }
    }
}

#[test]
fn raw_gradients_agree_on_one_rank_and_three_for_every_family_and_way_of_tuning() {
    for settings in [
        "model.encoder=vit_nano model.size=64",
        "model.encoder=vit_nano model.size=64 model.lora=2 domain.triplets=true",
        "model.encoder=dinov2_s_reg model.size=42 model.freeze=0.5",
        "model.encoder=clip_b32 model.size=64 model.freeze=0.8",
        "model.encoder=mobilenetv4_s model.size=96",
        "model.encoder=mobilenetv4_s model.size=96 model.blocks=10 loss.distill=1",
        "model.encoder=dinov2_s_reg model.size=42 model.blocks=2 model.freeze=1",
        "model.lora=2 model.freeze=0.3",
    ] {
        let job = tiny(&Vec::from_iter(BATCH.into_iter().chain(settings.split(' '))));
        let (outcome, gradients, buffers) = step_on(1, &job);
        let other = step_on(3, &job);
        assert!(outcome.triplets > 0 && other.0.triplets == outcome.triplets, "{settings}");
        assert!(error(&other.1, &gradients) < 1e-4, "{settings}: {}", error(&other.1, &gradients));
        assert!(error(&other.2, &buffers) < 1e-5, "{settings}");
    }
}

#[test]
fn domain_triplets_take_another_domains_attack_for_a_negative() {
    // The live image is alone in its class, so only the two attacks can be each other's positive.
    let triplets = |setting| {
        let job = tiny(&["batch.global=3", "batch.micro=1", "loss.pixel=0", "loss.margin=4", "seed=1", setting]);
        let mut images = Images::random(3, 1);
        images.pixels.copy_within(support::IMAGE_BYTES..2 * support::IMAGE_BYTES - 999, 2 * support::IMAGE_BYTES);
        images.gradients(&job, &mut randomised(&job), 0).triplets
    };
    assert_eq!(["domain.triplets=false", "domain.triplets=true"].map(triplets), [2, 0]);
}

#[test]
fn triplets_span_ranks_that_hold_one_image_each() {
    let job = tiny(&["batch.global=3", "batch.micro=1", "loss.ce=0", "loss.pixel=0", "loss.margin=4", "seed=1"]);
    let mut images = Images::random(3, 1);
    // The two attacks are alike, so each is the other's positive and lies nearer than the live image.
    images.pixels.copy_within(support::IMAGE_BYTES..2 * support::IMAGE_BYTES - 999, 2 * support::IMAGE_BYTES);
    let step =
        |rank, peers: &dyn Peers| randomised(&job).compute_gradients(0, &images.lanes(&job, rank, 3), peers, &mut []);
    for outcome in on_ranks(3, step) {
        let outcome = outcome.unwrap();
        assert!(outcome.triplets == 2 && outcome.grad_norm > 0.0, "{outcome:?}");
    }
}

#[test]
fn bf16_exchange_only_rounds() {
    let exact = step_on(2, &tiny(&BATCH)).1;
    let rounded = step_on(2, &tiny(&[BATCH[0], BATCH[1], "optimizer.exchange=bf16"])).1;
    assert!((1e-4..1e-2).contains(&error(&rounded, &exact)));
}

/// Peers that leave garbage in every sum and are lost at some call of `finish`.
struct Lost(std::cell::Cell<usize>);

impl Peers for Lost {
    fn start_all_reduce(&self, tensor: &Tensor) -> Result<()> {
        if self.0.get() == 0 {
            let _ = tensor.shallow_clone().fill_(77);
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        let Some(left) = self.0.get().checked_sub(1) else { bail!("a peer is lost") };
        self.0.set(left);
        Ok(())
    }

    fn confirm(&self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_failed_step_leaves_no_trace() {
    let (job, images) = (tiny(&BATCH), Images::random(15, 1));
    let (mut unbroken, mut broken) = (randomised(&job), randomised(&job));
    for step in 0..3 {
        let lost = Lost((step as usize).into());
        assert!(broken.compute_gradients(step, &images.lanes(&job, 0, 1), &lost, &mut [0]).is_err());
        assert!(broken.apply(update(step)).is_err());
        broken.renew_buffers().unwrap();
        assert_eq!(images.gradients(&job, &mut broken, step), images.gradients(&job, &mut unbroken, step));
        broken.apply(update(step)).unwrap();
        unbroken.apply(update(step)).unwrap();
    }
    assert!(broken.state().iter().zip(unbroken.state()).all(|(left, right)| left.flat == right.flat));
}
