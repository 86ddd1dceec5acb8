//! Every encoder against timm, forward and backward, through libtorch's operators and through our kernels.

mod support;

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use config::Job;
use engine::{Expect, Section};
use model::{Arithmetic, GradientMode, Gradients, Network, Pass, Training, weights};
use support::{error, tensors};
use tch::kind::FLOAT_CPU;
use tch::{Kind, Tensor};

const TOLERANCE: f64 = 1e-4;

/// Each case is our name, timm's, the side of the images, and `hub` or `random` for the weights.
fn assert_match_timm(cases: &[&str]) {
    let Some(python) = testkit::python() else { return };
    let folder = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/encoders.py");
    assert!(Command::new(python).arg(script).arg(folder.path()).args(cases).status().unwrap().success());
    for case in cases {
        let [name, _, side, weights] = case.split(',').collect::<Vec<_>>()[..] else { panic!("{case}") };
        let settings =
            [&format!("model.encoder={name}"), &format!("model.size={side}"), "model.drop_path=0", "loss.pixel=0"];
        // Rounding switches a few of a trained MobileNet's ReLUs, and with them their gradients, in timm too.
        let backward = weights == "random" || !name.starts_with("mobilenet");
        compare(&Job::from_preset("tiny", &settings).unwrap(), &folder.path().join(name), backward);
    }
}

fn compare(job: &Job, files: &Path, backward: bool) {
    let expected: HashMap<_, _> =
        Tensor::read_safetensors(files.with_extension("expected")).unwrap().into_iter().collect();
    let network = Network::new(job);
    let layout = &network.layout;
    let flat = weights::read(layout, &std::fs::read(files.with_extension("weights")).unwrap(), Expect::Timm).unwrap();
    for fused in [false, model::has_cpu_kernels(Kind::Float)] {
        let check = |what: &str, error: f64| {
            println!("{:?}, fused {fused}, {what}: {error:.1e}", job.model.encoder);
            assert!(error < TOLERANCE, "{:?}, fused {fused}, {what}: {error:e}", job.model.encoder);
        };
        let arithmetic = Arithmetic { fused, ..Arithmetic::plain(Kind::Float) };
        let (tokens, _) = network.tokens(&expected["pixels"], &Pass::new(layout, &flat, arithmetic, None));
        check("scoring", error(&tokens, &expected["scored"]));

        let statistics = Tensor::zeros([layout.buffer_count() as i64], FLOAT_CPU);
        let training =
            Training { lanes: 1, masks: layout.masks(0, 0, &[0, 1, 2, 3]), statistics, records: true, spare: None };
        let (tokens, trail) =
            network.tokens(&expected["pixels"], &Pass::new(layout, &flat, arithmetic, Some(&training)));
        // libtorch's BatchNorm rounds a trained MobileNet's features by 1e-4. The plain form shares that error, and the
        // fused one does not.
        let references = ["trained", "trained_in_fp64"].into_iter().filter_map(|name| expected.get(name));
        check("training", references.map(|reference| error(&tokens, reference)).fold(f64::INFINITY, f64::min));
        if !backward {
            continue;
        }

        let gradients = Tensor::full([layout.parameter_count() as i64], f64::NAN, FLOAT_CPU);
        let _ = trail.backward(
            expected["incoming"].copy(),
            &Gradients::new(&gradients, GradientMode::Overwrite),
            &mut |_| {},
        );
        let mut squared_error = 0.0;
        let mut squared_norm = 0.0;
        let section = Section { name: "gradients", flat: gradients, layout: layout.parameters() };
        for (name, ours) in tensors(&section).into_iter().filter(|(name, _)| name.starts_with("encoder.")) {
            let theirs = &expected[&name];
            let ours = if ours.size() == theirs.size() { ours } else { ours.permute([0, 3, 1, 2]) };
            squared_error += (ours - theirs).norm().double_value(&[]).powi(2);
            squared_norm += theirs.norm().double_value(&[]).powi(2);
        }
        check("gradients", (squared_error / squared_norm).sqrt());
    }
}

#[test]
fn pretrained_encoders_match_timm() {
    assert_match_timm(&[
        "dinov2_s,vit_small_patch14_dinov2.lvd142m,224,hub",
        "mobilenetv4_s,mobilenetv4_conv_small.e2400_r224_in1k,224,hub",
    ]);
}

#[test]
fn the_other_sizes_match_timm_with_random_weights() {
    assert_match_timm(&[
        "dinov2_s_reg,vit_small_patch14_reg4_dinov2,112,random",
        "dinov2_b,vit_base_patch14_dinov2,42,random",
        "dinov2_b_reg,vit_base_patch14_reg4_dinov2,42,random",
        "clip_b32,vit_base_patch32_clip_quickgelu_224.openai,64,random",
        "clip_b16,vit_base_patch16_clip_quickgelu_224.openai,48,random",
        "mobilenetv4_s,mobilenetv4_conv_small,100,random",
        "mobilenetv4_m,mobilenetv4_conv_medium,100,random",
        "mobilenetv4_l,mobilenetv4_conv_large,100,random",
        "swin_t,swin_tiny_patch4_window7_224,448,random",
    ]);
    // Each of these takes several gigabytes.
    assert_match_timm(&["dinov2_l,vit_large_patch14_dinov2,42,random"]);
    assert_match_timm(&["dinov2_l_reg,vit_large_patch14_reg4_dinov2,42,random"]);
    assert_match_timm(&["clip_l14,vit_large_patch14_clip_quickgelu_224.openai,42,random"]);
}
