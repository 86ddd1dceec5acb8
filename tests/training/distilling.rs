//! A student learns from a teacher, and has the same one at any size and through failures.

use crate::site::{Site, batches};

/// It sees smaller images than its teacher.
const STUDENT: &str = "--set model.encoder=vit_nano --set model.size=64 --set distill.from=teacher";

fn site_with_teacher() -> Site {
    let site = Site::new();
    site.train("teacher", "--set epochs=6");
    site
}

#[test]
fn a_student_learns_from_its_teacher_alone() {
    let site = site_with_teacher();
    site.json("export teacher --out exported --no-test");
    let job = "--set loss.ce=0 --set loss.triplet=0 --set loss.pixel=0 --set epochs=6";
    let losses = |run: &str, teacher: &str| {
        site.train(run, &format!("{job} --set distill.from={teacher}"));
        Vec::from_iter(site.history(run).iter().map(|entry| entry.terms.get("distill").unwrap()))
    };
    let from_run = losses("run", "teacher");
    assert_eq!(from_run, losses("other", "exported"));
    assert!(from_run[from_run.len() - 1] < from_run[0] / 2.0, "{from_run:?}");
    assert!(site.json("eval run --maps 0")["auc"].as_f64().unwrap() > 0.9);
}

#[test]
fn it_is_one_run_on_any_trainers_even_if_the_teacher_changes() {
    let site = site_with_teacher();
    site.train("alone", &format!("{STUDENT} --set max_steps=6"));
    site.train("shared", &format!("{STUDENT} --set max_steps=3 --trainers 3"));
    std::fs::remove_dir_all(site.path("teacher")).unwrap();
    site.train("teacher", "--set max_steps=1");
    site.train("shared", &format!("{STUDENT} --set max_steps=6 --trainers 2"));
    let [alone, shared] = ["alone", "shared"].map(|run| site.history(run));
    assert_eq!(batches(&alone), batches(&shared));
    for (ours, theirs) in alone.iter().zip(&shared) {
        for ratio in [ours.terms.get("distill").zip(theirs.terms.get("distill")), ours.grad_norm.zip(theirs.grad_norm)]
        {
            assert!(
                ratio.is_some_and(|(ours, theirs)| (ours / theirs - 1.0).abs() < 1e-3),
                "{ours:?} against {theirs:?}"
            );
        }
    }

    std::fs::write(site.path("shared/teacher/weights.safetensors"), "damaged").unwrap();
    let mut resumed = site.start_training("shared", &format!("{STUDENT} --set max_steps=7"));
    crate::site::assert_fails(&mut resumed, 2, &["teacher/weights.safetensors is missing or damaged"]);
}

#[test]
fn a_killed_trainer_changes_no_batch() {
    site_with_teacher().assert_a_kill_changes_no_batch(STUDENT);
}
