use common::fault;
use config::{Job, JobBuilder, PRESETS};

fn read(bytes: impl AsRef<[u8]>) -> anyhow::Result<Job> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job.yaml");
    std::fs::write(&path, bytes).unwrap();
    JobBuilder::read(&path)?.resolve()
}

fn refusal(text: &str) -> String {
    let error = read(text).unwrap_err();
    assert!(fault::is_refusal(&error), "{error}");
    error.to_string()
}

#[test]
fn every_preset_resolves_and_reads_back_from_its_own_yaml() {
    for (name, _) in PRESETS {
        let job = Job::from_preset(name, &[]).unwrap();
        assert_eq!(job.preset, name);
        assert_eq!(read(job.to_yaml().unwrap()).unwrap(), job);
    }
}

#[test]
fn an_encoder_is_cut_only_where_it_can_be() {
    let refusal = |settings: &[&str]| Job::from_preset("recommended", settings).unwrap_err().to_string();
    assert!(refusal(&["model.encoder=swin_s"]).contains("--preset finetune"));
    assert!(refusal(&["model.blocks=0"]).contains("after 1 to 12 blocks"));
    assert!(refusal(&["model.encoder=mobilenetv4_s"]).contains("only after 10 blocks"));
}

#[test]
fn naming_a_teacher_turns_distillation_on() {
    let weight = |settings: &[&str]| Job::from_preset("tiny", settings).map(|job| job.loss.distill).ok();
    assert_eq!(weight(&[]), Some(0.0));
    assert_eq!(weight(&["distill.from=run"]), Some(1.0));
    assert_eq!(weight(&["distill.from=run", "loss.distill=3"]), Some(3.0));
    assert_eq!(weight(&["distill.from=run", "loss.distill=0"]), None);
}

#[test]
fn a_new_job_is_recommended_and_a_stored_one_keeps_its_preset() {
    assert_eq!(read("").unwrap(), Job::from_preset("recommended", &[]).unwrap());
    let stored = Job::from_preset("paper", &["data=faces"]).unwrap();
    let mut builder = JobBuilder::default();
    builder.assign("data=faces").unwrap();
    assert_eq!(builder.resume(&stored).unwrap(), stored);
}

#[test]
fn files_as_people_save_them_give_the_same_job() {
    let clean = read("preset: tiny\nbatch:\n  global: 64\noptimizer:\n  rate: 0.0003\n").unwrap();
    assert_eq!((clean.batch.global, clean.batch.micro, clean.optimizer.rate), (64, 8, 0.0003));
    let dotted = "\u{feff}preset: tiny\r\nbatch.global: 64  # more\r\noptimizer.rate: 3e-4\r\nloss:\r\n";
    assert_eq!(read(dotted).unwrap(), clean);
    assert_eq!(read(dotted.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), clean);
    assert_eq!(read(r#"{"preset": "tiny", "batch": {"global": "64"}, "optimizer": {"rate": 3e-4}}"#).unwrap(), clean);
}

#[test]
fn paths_start_at_the_job_file_and_urls_stay() {
    let job = read("data: [faces, {path: 's3://bucket/more', weight: 2, protocol: 1}]\nout: /runs/1\n").unwrap();
    assert!(job.data[0].path.starts_with('/') && job.data[0].path.ends_with("/faces"));
    assert_eq!((job.data[1].path.as_str(), job.data[1].protocol.as_deref()), ("s3://bucket/more", Some("1")));
    assert_eq!(job.out.as_deref(), Some("/runs/1"));
    assert_eq!(read("model.weights: timm/name.tag").unwrap().model.weights, "timm/name.tag");
}

#[test]
fn mistakes_name_the_key_and_the_fix() {
    for (text, expected) in [
        ("epoch: 3", "did you mean `epochs`"),
        ("batch: {globl: 3}", "did you mean `batch.global`"),
        ("los: {pixel: 3}", "did you mean `loss.pixel`"),
        ("dropout: 0.1", "did you mean `model.dropout`"),
        ("lr: 0.1", "did you mean `optimizer.rate`"),
        ("batch: 64", "`batch.global`"),
        ("epochs=3", "key: value"),
        ("epochs: three", "`epochs`"),
        ("optimizer.rate: 0,001", "`optimizer.rate`"),
        ("precision: fp16", "`bf16`"),
        ("batch.global: 16\nbatch: {global: 8}", "set twice"),
        ("seed: 1\nseed: 2", "seed"),
        ("batch.global: 30", "multiple of batch.micro"),
        ("eval.bpcer: 1", "fraction"),
        ("exposure: 70", "a share, from 0 to 1"),
        ("preset: paper\ncluster.trainers: 6", "batch.global=48, batch.micro=4 or spares=2"),
        ("model: {encoder: dinov2_s, size: 128}", "the nearest is 126"),
        ("model: {encoder: mobilenetv4_s, blocks: null, lora: 8}", "model.freeze instead"),
        ("model: {freeze: 1, lora: 8}", "nothing to train"),
        ("model.freeze: 6", "a share, from 0 to 1"),
        ("model.weights: hf-hub:../x", "`timm/NAME`"),
        ("loss: {ce: 0, triplet: 0, pixel: 0}", "every loss"),
    ] {
        let message = refusal(text);
        assert!(message.contains(expected), "{text}: {message}");
    }
    assert!(refusal(&"# filler\n".repeat(200_000)).contains("1 MiB"));
}

#[test]
fn a_resume_may_change_only_what_shapes_no_result() {
    let conflicts = |stored: &[&str], now: &[&str]| {
        Job::from_preset("tiny", now).unwrap().conflicts(&Job::from_preset("tiny", stored).unwrap())
    };
    assert!(conflicts(&[], &["epochs=40", "cluster.trainers=3", "batch.pass=8", "checkpoint.keep=9"]).is_empty());
    assert_eq!(conflicts(&[], &["seed=1"]), ["seed was 0 and is now 1"]);
    assert_eq!(conflicts(&[], &["exposure=0.7"]), ["exposure was 0.0 and is now 0.7"]);
    let cosine = "optimizer.schedule=cosine";
    assert_eq!(conflicts(&[cosine], &[cosine, "epochs=40"]), ["epochs was 30 and is now 40"]);
}
