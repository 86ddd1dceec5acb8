//! What a trainer holds: the model that learns, and its optimizer.

use anyhow::{Context, Result};
use config::{Exchange, Job};
use model::Trial;
use model::weights::{self, Expect};
use tch::{Device, Kind, Tensor};

use crate::batch::LaneRef;
use crate::exchange::Peers;
use crate::fast_step::FastStep;
use crate::graphs::Shape;
use crate::learner::Learner;
use crate::objective::Outcome;
use crate::optimizer::{Change, Optimizer, Update};
use crate::scorer::Scorer;
use crate::step::Step;

/// One rank's replica of the model and its optimizer.
pub struct Engine {
    learner: Learner,
    optimizer: Optimizer,
    fast_step: FastStep,
    /// What travels in place of the gradients when the exchange is in bf16.
    rounded_gradients: Option<Tensor>,
    pending: Option<PendingUpdate>,
}

/// A step that is computed but not yet applied.
struct PendingUpdate {
    grad_norm: f64,
    statistics: Tensor,
}

/// A contiguous f32 part of the state: the concatenation of the tensors that `layout` names.
pub struct Section {
    pub name: &'static str,
    /// Shares its memory with the engine.
    pub flat: Tensor,
    pub layout: Vec<(String, Vec<i64>)>,
}

impl Engine {
    /// Starts from weights that depend on the job's seed alone.
    pub fn new(job: &Job, device: Device) -> Result<Engine> {
        torch_ext::catch(|| {
            let learner = Learner::new(job, device);
            let layout = &learner.network.layout;
            let exchanges_bf16 = job.optimizer.exchange == Exchange::Bf16;
            Ok(Engine {
                optimizer: Optimizer::new(&job.optimizer, layout, &learner.weights),
                fast_step: FastStep::default(),
                rounded_gradients: exchanges_bf16.then(|| layout.zeros_like_parameters(Kind::BFloat16, device)),
                pending: None,
                learner,
            })
        })
    }

    /// Takes the model whose scores `loss.distill` teaches. It runs in this job's precision, on the augmented images.
    pub fn set_teacher(&mut self, teacher: &Job, safetensors: &[u8]) -> Result<()> {
        let Learner { job, device, .. } = &self.learner;
        let teacher = Job { precision: job.precision, ..teacher.clone() };
        self.learner.teacher = Some(Scorer::load(&teacher, *device, safetensors, false)?);
        Ok(())
    }

    /// Computes the gradients of a step's global batch, of which this rank holds `lanes`, and sums `extra` over the
    /// ranks on the way. It changes no state, so after a failure it can be called again.
    pub fn compute_gradients(
        &mut self,
        step: u64,
        lanes: &[LaneRef],
        peers: &dyn Peers,
        extra: &mut [i64],
    ) -> Result<Outcome> {
        self.pending = None;
        let learner = &self.learner;
        let graphs = self.fast_step.graphs(learner, Shape { lanes: lanes.len(), is_alone: peers.is_alone() })?;
        let work = Step { learner, graphs, peers, rounded_gradients: self.rounded_gradients.as_ref() };
        let (outcome, statistics) = torch_ext::catch(|| work.run(step, lanes, extra))?;
        self.pending = outcome.finite.then_some(PendingUpdate { grad_norm: outcome.grad_norm, statistics });
        Ok(outcome)
    }

    /// Applies the gradients that were last computed, and returns the learning rate that it used.
    pub fn apply(&mut self, update: Update) -> Result<f64> {
        let pending = self.pending.take().context("there are no finite gradients to apply")?;
        let Learner { weights, gradients, .. } = &self.learner;
        let change = Change { gradients, grad_norm: pending.grad_norm, statistics: &pending.statistics };
        torch_ext::catch(|| Ok(self.optimizer.apply(weights, change, update)))
    }

    /// Scores with this engine's weights, or with their average if there is one. It sees every later update.
    pub fn scorer(&self) -> Scorer {
        let weights = self.optimizer.average.as_ref().unwrap_or(&self.learner.weights);
        Scorer::sharing(&self.learner.job, weights, self.learner.arithmetic)
    }

    /// On a GPU, turns on the fused kernels and the CUDA graphs that pass their checks, and says what each kernel showed.
    /// From here on, a step can fail with [`crate::FastStepFailed`].
    pub fn enable_fast_step(&mut self) -> Result<Vec<Trial>> {
        self.fast_step.enable(&mut self.learner)
    }

    /// Uses only libtorch's operators from now on: the plain step, which the faster ones are checked against.
    pub fn use_plain_step(&mut self) {
        self.learner.arithmetic = model::Arithmetic::plain(self.learner.arithmetic.kind);
        self.fast_step = FastStep::default();
    }

    /// Uses every fused form of a GPU without trying it, for a device that only counts the work.
    pub fn use_untried_gpu_forms(&mut self) {
        self.learner.arithmetic.gpu_forms = model::Forms::ALL;
    }

    /// Whether the last step was replayed from CUDA graphs.
    pub fn used_graphs(&self) -> bool {
        self.fast_step.has_graphs()
    }

    /// Whether any layer runs on our own kernels.
    pub fn uses_kernels(&self) -> bool {
        self.learner.arithmetic.fused || self.learner.arithmetic.gpu_forms != model::Forms::default()
    }

    /// Returns to the state that [`Engine::new`] gave.
    pub fn reset(&mut self) -> Result<()> {
        self.replace_weights(|learner| {
            learner.weights.copy_(&learner.network.layout.first_weights(learner.job.seed));
            Ok(())
        })?;
        self.optimizer.moments.iter_mut().try_for_each(|moments| Ok(moments.f_zero_().map(drop)?))
    }

    /// Moves every parameter off its first value, for checks.
    pub fn randomise(&mut self) -> Result<()> {
        self.replace_weights(|learner| {
            learner.weights += learner.noise();
            Ok(())
        })
    }

    /// Loads a safetensors file: one of timm's, a checkpoint's weights or an export.
    pub fn load(&mut self, file: &[u8], expect: Expect) -> Result<()> {
        self.replace_weights(|learner| weights::load(&learner.network.layout, &learner.weights, file, expect))
    }

    fn replace_weights(&mut self, replace: impl FnOnce(&mut Learner) -> Result<()>) -> Result<()> {
        torch_ext::catch(|| {
            replace(&mut self.learner)?;
            self.optimizer.restart_average(&self.learner.weights);
            self.state_changed();
            Ok(())
        })
    }

    /// All that a resume needs. After writing into a `flat`, call [`Engine::state_changed`].
    pub fn state(&self) -> Vec<Section> {
        let layout = &self.learner.network.layout;
        let section = |name, flat: &Tensor, layout| Section { name, flat: flat.shallow_clone(), layout };
        let mut sections = vec![
            section("weights", &self.learner.weights, layout.tensors()),
            section("moments1", &self.optimizer.moments[0], layout.parameters()),
            section("moments2", &self.optimizer.moments[1], layout.parameters()),
        ];
        sections.extend(self.optimizer.average.iter().map(|average| section("average", average, layout.tensors())));
        sections
    }

    /// Fills one section of [`Engine::state`] from the safetensors file that a checkpoint has for it.
    pub fn restore(&mut self, section: &Section, file: &[u8]) -> Result<()> {
        self.state_changed();
        let is_whole = section.flat.numel() == self.learner.weights.numel();
        let expect = if is_whole { Expect::Everything } else { Expect::Parameters };
        torch_ext::catch(|| weights::load(&self.learner.network.layout, &section.flat, file, expect))
    }

    /// Forgets whatever was computed from the earlier state.
    pub fn state_changed(&mut self) {
        self.pending = None;
    }

    /// The gradients that were last computed, summed over the ranks and not yet clipped.
    pub fn raw_gradients(&self) -> Section {
        let Learner { gradients, network, .. } = &self.learner;
        Section { name: "gradients", flat: gradients.shallow_clone(), layout: network.layout.parameters() }
    }

    /// Takes new buffers for the gradients, since a collective that is stuck may still write into the old ones.
    pub fn renew_buffers(&mut self) -> Result<()> {
        self.pending = None;
        self.fast_step.drop_graphs();
        let Learner { network, gradients, device, .. } = &mut self.learner;
        torch_ext::catch(|| {
            for buffer in self.rounded_gradients.iter_mut().chain([gradients]) {
                *buffer = network.layout.allocate(buffer.numel(), buffer.kind(), *device);
            }
            Ok(())
        })
    }
}
