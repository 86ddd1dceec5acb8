//! One job file gives one run.

use run_state::StepRecord;
use safetensors::SafeTensors;
use shards::synthetic::Sizes;

use crate::site::{Site, batches, last_state};

const FINE_TUNED_VIT: &str = "--set model.encoder=vit_nano --set model.size=64 --set model.lora=4 \
    --set optimizer.layer_decay=0.8 --set domain.triplets=true --set simulated_attacks=0.3 --set colour=0.5 \
    --set quality=0.5";

fn assert_same_run_on_one_two_and_three(job: &str) {
    let site = Site::new();
    let histories = [1, 2, 3].map(|trainers| {
        site.train(&format!("on{trainers}"), &format!("--trainers {trainers} --set max_steps=5 {job}"));
        site.history(&format!("on{trainers}"))
    });
    let [alone, ..] = &histories;
    assert_eq!(alone.last().unwrap().epoch, 2);
    assert!(alone.iter().any(|entry| entry.triplets > 0));
    for (trainers, history) in (1..).zip(&histories) {
        assert_eq!(batches(history), batches(alone));
        for (entry, expected) in history.iter().zip(alone) {
            assert_eq!(entry.trainers, trainers);
            for value in [|entry: &StepRecord| entry.loss.unwrap(), |entry: &StepRecord| entry.grad_norm.unwrap()] {
                assert!((value(entry) / value(expected) - 1.0).abs() < 1e-3, "{entry:?} against {expected:?}");
            }
        }
    }
}

#[test]
fn the_presets_lanes_give_one_run_at_any_size() {
    assert_same_run_on_one_two_and_three("");
}

#[test]
fn five_lanes_give_one_run_at_any_size() {
    assert_same_run_on_one_two_and_three("--set batch.global=30 --set batch.micro=6");
}

#[test]
fn a_fine_tuned_vit_with_every_augmentation_gives_one_run_at_any_size() {
    assert_same_run_on_one_two_and_three(FINE_TUNED_VIT);
}

#[test]
fn a_killed_trainer_changes_no_batch_of_the_other_encoders() {
    for settings in [FINE_TUNED_VIT, "--set model.encoder=mobilenetv4_s --set model.size=64 --set model.freeze=0.3"] {
        Site::new().assert_a_kill_changes_no_batch(settings);
    }
}

/// After one step without weight decay, Adam's first moment is a tenth of the raw gradient.
#[test]
fn raw_gradients_over_gloo_equal_those_of_one_trainer() {
    let site = Site::new();
    site.train("start", "--set max_steps=3 --set optimizer.rate=0.01");
    let gradients = |run: &str, size: &str| -> Vec<f64> {
        site.train(run, &format!("--set init_from=start --set max_steps=1 --set optimizer.weight_decay=0 {size}"));
        assert!(site.history(run)[0].triplets > 0);
        let moments = &last_state(&site.open(run))[0];
        let values = &moments[8 + SafeTensors::read_metadata(moments).unwrap().0..];
        values.as_chunks().0.iter().map(|bytes| f64::from(f32::from_le_bytes(*bytes))).collect()
    };
    let expected = gradients("one", "");
    for (run, size) in [("three", "--trainers 3"), ("passes", "--trainers 2 --set batch.pass=8")] {
        let error: f64 = gradients(run, size).iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (error / expected.iter().map(|value| value * value).sum::<f64>()).sqrt();
        assert!(error < 1e-5, "{run}: {error}");
    }
}

#[test]
fn a_run_resumed_twice_in_later_epochs_equals_an_unbroken_one_bit_for_bit() {
    let site = Site::new();
    let job = "--trainers 2 --set epochs=4 --set optimizer.average=0.9";
    site.train("unbroken", job);
    for end in ["--set max_steps=4", "--set max_steps=8", ""] {
        site.train("resumed", &format!("{job} {end}"));
    }
    let history =
        |run| site.history(run).into_iter().map(|entry| StepRecord { generation: 0, ..entry }).collect::<Vec<_>>();
    assert_eq!(history("resumed"), history("unbroken"));
    let resumed = site.open("resumed");
    let unbroken = site.open("unbroken");
    assert!(last_state(&resumed) == last_state(&unbroken));
    assert_eq!(resumed.record.evaluations, unbroken.record.evaluations);
    assert!(resumed.weights().unwrap().bytes == unbroken.weights().unwrap().bytes);

    // Once it is finished, the same command changes nothing.
    site.train("resumed", job);
    assert_eq!(site.open("resumed").record, resumed.record);
}

#[test]
fn dev_evaluation_is_right_with_fewer_samples_than_ranks() {
    let site = Site::with(Sizes { train: 64, dev: 2, test: 2 });
    let [alone, shared] = [1, 3].map(|trainers| {
        site.train(&format!("on{trainers}"), &format!("--trainers {trainers} --set epochs=1"));
        site.open(&format!("on{trainers}")).record.evaluations[0].clone()
    });
    assert_eq!(shared.rates.auc, alone.rates.auc);
    assert!((shared.loss - alone.loss).abs() < 1e-4 && (shared.rates.threshold - alone.rates.threshold).abs() < 1e-4);
}

#[test]
fn a_run_stops_early_when_dev_results_stop_improving() {
    let site = Site::new();
    site.train("run", "--set eval.patience=1 --set optimizer.rate=0.05");
    let run = site.open("run");
    let last = run.record.evaluations.last().unwrap();
    let best = run.weights().unwrap().evaluation.unwrap();
    assert!(last.epoch < 30);
    assert_eq!((last.epoch, site.json("status run")["state"].as_str()), (best.epoch + 1, Some("finished")));
}

#[test]
fn the_demo_learns_and_reports() {
    let site = Site::new();
    assert!(site.json("demo")["auc"].as_f64().unwrap() > 0.9);
    assert_eq!(site.history("cluemap-demo/run")[0].trainers, 2);
}
