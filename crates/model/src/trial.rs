//! Tries each fused form beside the plain one, layer by layer, on the GPU that would run it.

use std::time::{Duration, Instant};

use tch::{Device, Kind, Tensor};

use crate::fused;
use crate::network::Network;
use crate::nn::{Arithmetic, Backward, Chain, Form, Forms, GradientMode, Gradients, Layer, Parameter, Pass, Training};

/// Both forms are compared with the plain one in f32. The fused one may be this many times as far off, and a bit more.
const ERROR_FACTOR: f64 = 3.0;
const ERROR_MARGIN: f64 = 0.005;

/// What all the layers of one form showed.
#[derive(Debug, Clone)]
pub struct Trial {
    pub form: Form,
    /// The largest error of any result or gradient, as a share of the error that is allowed.
    pub error: f64,
    pub fused_time: Duration,
    pub plain_time: Duration,
}

impl Trial {
    pub fn agrees(&self) -> bool {
        self.error <= 1.0
    }

    pub fn is_slower(&self) -> bool {
        self.fused_time > self.plain_time
    }

    pub fn is_chosen(&self) -> bool {
        self.agrees() && !self.is_slower()
    }
}

impl Network {
    /// Runs u8 `pixels` through the layers. The weights must not be the first ones, whose zeros hide most gradients.
    /// It overwrites `gradients`.
    pub fn try_gpu_forms(
        &self,
        weights: &Tensor,
        gradients: &Tensor,
        pixels: &Tensor,
        training: &Training,
    ) -> Vec<Trial> {
        let mut bench = Bench { network: self, weights, gradients, training, trials: Vec::new() };
        let tokens = bench.try_chain(&self.encoder, pixels);
        self.decoders.iter().take(1).for_each(|decoder| _ = bench.try_chain(decoder, &tokens));
        bench.trials
    }
}

struct Bench<'a> {
    network: &'a Network,
    weights: &'a Tensor,
    gradients: &'a Tensor,
    training: &'a Training,
    trials: Vec<Trial>,
}

impl Bench<'_> {
    fn try_chain(&mut self, chain: &Chain, input: &Tensor) -> Tensor {
        let mut value = input.shallow_clone();
        for (layer, parameters) in chain.layers() {
            let output = self.run(layer, &value, Kind::BFloat16, Forms::default()).0;
            // A frozen layer that takes pixels has no backward pass to try.
            let has_gradients = value.kind() != Kind::Uint8 || !parameters.is_empty();
            if let Some(form) = fused::gpu_form(layer).filter(|_| has_gradients) {
                self.try_layer(layer, form, parameters, &value, &output.randn_like());
            }
            value = output;
        }
        value
    }

    fn run(&self, layer: &dyn Layer, input: &Tensor, kind: Kind, gpu_forms: Forms) -> (Tensor, Backward) {
        let arithmetic = Arithmetic { gpu_forms, ..Arithmetic::plain(kind) };
        let pass = &Pass::new(&self.network.layout, self.weights, arithmetic, Some(self.training));
        fused::run(layer, input, pass).unwrap_or_else(|| pass.differentiate(input, |input| layer.forward(input, pass)))
    }

    fn try_layer(
        &mut self,
        layer: &dyn Layer,
        form: Form,
        parameters: &[Parameter],
        input: &Tensor,
        gradient: &Tensor,
    ) {
        let run = |kind, forms| {
            let input = if input.kind() == Kind::Uint8 { input.shallow_clone() } else { input.to_kind(kind) };
            let (output, backward) = self.run(layer, &input, kind, forms);
            let gradient = gradient.to_dtype(kind, false, true);
            [output, backward(gradient, &Gradients::new(self.gradients, GradientMode::Overwrite))]
        };
        let results = |kind, forms| {
            parameters.iter().for_each(|parameter| _ = parameter.within(self.gradients).fill_(f64::NAN));
            let _ = self.training.statistics.shallow_clone().zero_();
            let mut results = Vec::from_iter(run(kind, forms).into_iter().filter(Tensor::defined));
            results.extend(parameters.iter().map(|parameter| parameter.within(self.gradients).copy()));
            results.push(self.training.statistics.copy());
            results
        };
        let only = Forms::from_iter([form]);
        let exact = results(Kind::Float, Forms::default());
        let [plain, fused] = [Forms::default(), only].map(|forms| errors(&results(Kind::BFloat16, forms), &exact));
        let error = (fused / (plain * ERROR_FACTOR + ERROR_MARGIN)).nan_to_num(f64::INFINITY, None, None).max();
        let [plain_time, fused_time] =
            [Forms::default(), only].map(|forms| time(input.device(), || _ = run(Kind::BFloat16, forms)));

        let error = error.double_value(&[]);
        match self.trials.iter_mut().find(|trial| trial.form == form) {
            Some(trial) => {
                trial.error = trial.error.max(error);
                trial.fused_time += fused_time;
                trial.plain_time += plain_time;
            }
            None => self.trials.push(Trial { form, error, fused_time, plain_time }),
        }
    }
}

/// The distance of each result from the exact one, relative to that one's norm.
fn errors(results: &[Tensor], exact: &[Tensor]) -> Tensor {
    let error = |(result, exact): (&Tensor, &Tensor)| (result - exact).norm() / exact.norm().clamp_min(1e-20);
    Tensor::stack(&results.iter().zip(exact).map(error).collect::<Vec<_>>(), 0)
}

/// The shortest of a few runs. A stand-in for a GPU is not timed.
fn time(device: Device, body: impl Fn()) -> Duration {
    let Device::Cuda(index) = device else { return Duration::ZERO };
    let once = |_| {
        tch::Cuda::synchronize(index as i64);
        let start = Instant::now();
        body();
        tch::Cuda::synchronize(index as i64);
        start.elapsed()
    };
    (0..3).map(once).min().expect("there are runs")
}
