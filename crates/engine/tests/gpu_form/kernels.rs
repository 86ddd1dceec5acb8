//! Every GPU kernel's own source, run on the CPU against libtorch's operators, and compiled for real GPUs.

use gpu_kernels::batch_norm::{BatchNorm, Then};
use gpu_kernels::layer_norm::{LayerNorm, Residual};
use gpu_kernels::{Destination, branch, fourier};
use strict_device::StrictDevice;
use tch::{Device, Kind, Tensor};

use crate::support::error;
use crate::{engine, job};

/// A few roundings to bf16.
const TOLERANCE: f64 = 0.008;

fn device() -> StrictDevice {
    let device = StrictDevice::acquire();
    gpu_kernels::load_all(StrictDevice::DEVICE).unwrap();
    tch::manual_seed(0);
    device
}

/// Values that bf16 holds exactly, as a leaf on the CPU.
fn random(shape: &[i64]) -> Tensor {
    let values = Tensor::randn(shape, (Kind::Float, Device::Cpu)) + 0.5;
    values.to_kind(Kind::BFloat16).to_kind(Kind::Float).set_requires_grad(true)
}

fn activation(values: &Tensor) -> Tensor {
    values.detach().to_kind(Kind::BFloat16).to(StrictDevice::DEVICE)
}

/// One value off any alignment, as in the flat buffer.
fn parameter(values: &Tensor) -> Tensor {
    let flat = Tensor::cat(&[Tensor::from_slice(&[f32::NAN]), values.detach().flatten(0, -1)], 0);
    flat.to(StrictDevice::DEVICE).slice(0, 1, None, 1).view_as(values)
}

/// Holds ones, which a kernel must add to or overwrite.
fn destination(like: &Tensor, accumulate: bool) -> Destination {
    Destination { place: parameter(&like.ones_like()), accumulate }
}

#[track_caller]
fn assert_close(ours: &Tensor, expected: &Tensor) {
    let error = error(&ours.to(Device::Cpu).to_kind(Kind::Float), &expected.detach());
    assert!(error < TOLERANCE, "{:?} is off by {error}", expected.size());
}

#[track_caller]
fn assert_received(ours: &Destination, expected: &Tensor) {
    assert_close(&(&ours.place - f64::from(ours.accumulate)), expected);
}

/// A column of a wider table, with a dropped image.
fn factors() -> (Tensor, Tensor) {
    let table = Tensor::from_slice2(&[[9.0f32, 1.25], [9.0, 0.0], [9.0, 1.25]]);
    (table.select(1, 1).view([3, 1, 1]), table.to(StrictDevice::DEVICE).narrow(1, 1, 1))
}

#[test]
fn every_kernel_compiles_for_ampere_and_hopper_without_spilling_registers() {
    let strict = [
        "--ptxas-options=--warn-on-spills",
        "--ptxas-options=--warn-on-local-memory-usage",
        "--ptxas-options=--warning-as-error",
    ];
    for source in gpu_kernels::sources() {
        for architecture in [80, 90] {
            let code = source.compile(architecture, &strict).unwrap_or_else(|error| panic!("{}: {error}", source.name));
            assert!(code.starts_with(b"\x7fELF"));
        }
    }
}

#[test]
fn every_fused_form_passes_its_trial() {
    let _device = device();
    let job = job(&["precision=bf16", "batch.global=9", "batch.micro=3", "model.drop_path=0.5"]);
    let trials = engine(&job, false).enable_fast_step().unwrap();
    assert_eq!(trials.len(), 7);
    assert!(trials.iter().all(|trial| trial.agrees()), "{trials:#?}");
}

#[test]
fn the_fused_forms_pass_their_trials_on_other_encoders_and_with_frozen_layers() {
    let _device = device();
    let cases = [
        ("model.encoder=vit_nano model.size=48", "global_attention"),
        ("model.encoder=vit_nano model.size=48 model.lora=2", "global_attention"),
        ("model.encoder=vit_nano model.size=48 model.freeze=0.5", "mlp"),
        ("model.lora=2", "attention"),
        ("model.encoder=mobilenetv4_s model.size=96 model.freeze=0.8", "mobilenet"),
    ];
    for (case, form) in cases {
        let settings = format!("precision=bf16 batch.global=2 model.drop_path=0.3 loss.pixel=0 {case}");
        let trials = engine(&job(&Vec::from_iter(settings.split(' '))), false).enable_fast_step().unwrap();
        assert!(trials.iter().any(|trial| trial.form.name() == form), "{case}");
        assert!(trials.iter().all(|trial| trial.agrees()), "{case}: {trials:#?}");
    }
}

#[test]
fn layer_norm_matches_at_any_width() {
    let _device = device();
    let (cpu_factors, factors) = factors();
    for (rows, channels, accumulate) in
        [(1, 32, false), (301, 96, true), (50, 160, false), (7, 1536, true), (3, 2048, false)]
    {
        let [input, incoming, around] = [0; 3].map(|_| random(&[3, rows, channels]));
        let parameters = random(&[2, channels]);
        let expected = input.layer_norm([channels], Some(parameters.get(0)), Some(parameters.get(1)), 1e-5, false);
        (&expected * &incoming).sum(None).backward();

        let kernel = LayerNorm { parameters: parameter(&parameters), epsilon: 1e-5 };
        assert_close(&kernel.forward(&activation(&input)), &expected);
        let (gradient, to) = (activation(&incoming), destination(&parameters, accumulate));
        let bias = destination(&parameters.get(0), accumulate);
        let shared = Destination { place: bias.place.shallow_clone(), accumulate };
        let residual = Residual { gradient: &activation(&around), factors: &factors, bias: shared };
        kernel.backward(&activation(&input), &gradient, Some(residual), &to);
        assert_close(&gradient, &(input.grad() + &around));
        assert_received(&to, &parameters.grad());
        assert_received(&bias, &(around * &cpu_factors).flatten(0, 1).sum_dim_intlist(0, false, None));
    }
}

#[test]
fn gelu_and_the_residual_match_at_any_width() {
    let _device = device();
    let (cpu_factors, factors) = factors();
    for (rows, channels, accumulate) in [(1, 8, false), (131, 104, true), (5, 536, false), (49, 3072, true)] {
        let [input, incoming] = [0; 2].map(|_| random(&[3, rows, channels]));
        let bias = random(&[channels]);
        let expected = input.gelu("none") * &cpu_factors;
        (&expected * &incoming).sum(None).backward();

        assert_close(&branch::gelu(&activation(&input), &factors), &expected);
        let (gradient, to) = (activation(&incoming), destination(&bias, accumulate));
        branch::gelu_backward(&activation(&input), &factors, &gradient, &to);
        assert_close(&gradient, &input.grad());
        assert_received(&to, &input.grad().flatten(0, 1).sum_dim_intlist(0, false, None));

        let sum = activation(&incoming);
        branch::add_residual(&sum, &activation(&input), &parameter(&bias), &factors);
        assert_close(&sum, &(incoming + input + bias * &cpu_factors));
    }
}

#[test]
fn batch_norm_matches_for_any_lanes() {
    let _device = device();
    for (lanes, rows, channels) in [(1, 5, 8), (1, 2001, 24), (3, 49, 200), (2, 393, 64)] {
        for form in 0..3 {
            let [input, incoming, other] = [0; 3].map(|_| random(&[lanes, rows, channels]));
            let parameters = random(&[2, channels]);
            let mean = input.mean_dim(1, true, None);
            let normed = (&input - &mean) * (input.var_dim(1, false, true) + 1e-5).rsqrt();
            let plain = normed * parameters.get(0) + parameters.get(1);
            let residual = activation(&other);
            let (expected, then) = match form {
                0 => (plain, Then::Nothing),
                1 => (plain.relu(), Then::Relu),
                _ => ((plain + &other).relu(), Then::AddAndRelu(&residual)),
            };
            (&expected * &incoming).sum(None).backward();

            let kernel = BatchNorm { parameters: parameter(&parameters), epsilon: 1e-5, lanes: lanes as usize };
            let statistics = destination(&parameters, false);
            let (output, normalised) = kernel.forward(activation(&input), then, &statistics);
            assert_close(&output, &expected);
            let by_lane = Tensor::cat(&[mean, input.var_dim(1, true, true)], 1);
            assert_received(&statistics, &by_lane.sum_dim_intlist(0, false, None));
            let (gradient, to) = (activation(&incoming), destination(&parameters, form == 1));
            assert_close(&normalised.backward(&gradient, &to), &input.grad());
            assert_received(&to, &parameters.grad());
            if form == 2 {
                assert_close(&gradient, &other.grad());
            }
        }
    }
}

#[test]
fn the_fourier_convolution_matches_the_direct_one() {
    let _device = device();
    for (images, inputs, outputs, accumulate) in [(1, 2, 6, false), (5, 66, 34, true)] {
        let [input, sum] = [0; 2].map(|_| random(&[images, 7, 7, inputs]));
        let (weight, incoming) = (random(&[outputs, 3, 3, inputs]), random(&[images, 7, 7, outputs]));
        let [planes, kernels] = [&input, &weight].map(|values| values.permute([0, 3, 1, 2]));
        let expected = planes.conv2d(&kernels, None::<Tensor>, 1, 1, 1, 1).permute([0, 2, 3, 1]);
        (&expected * &incoming).sum(None).backward();

        let (output, spectra) = fourier::forward(&activation(&input), &parameter(&weight));
        assert_close(&output, &expected);
        let to = destination(&weight, accumulate);
        let gradient = spectra.backward(&activation(&incoming), accumulate.then(|| activation(&sum)), &to);
        assert_close(&gradient, &(input.grad() + sum * f64::from(accumulate)));
        assert_received(&to, &weight.grad());
    }
}
