//! Every setting of a job. The comments here are the descriptions in the JSON Schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::losses::Loss;
use crate::sources::Source;

/// Declares a group of settings that refuses unknown keys.
macro_rules! group {
    ($($item:item)+) => {$(
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item
    )+};
}

/// Declares a choice among lower-case words.
macro_rules! choice {
    ($($item:item)+) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        $item
    )+};
}

group! {
    /// A training job with every setting resolved.
    pub struct Job {
        /// The preset that supplies every setting that the job leaves out.
        pub preset: String,
        /// A prepared data set (a path or a storage URL), or a list of them to mix by weight.
        #[serde(deserialize_with = "crate::sources::deserialize")]
        #[schemars(with = "crate::sources::Sources")]
        pub data: Vec<Source>,
        /// The protocol to use; unset means each data set's default.
        pub protocol: Option<String>,
        /// Where the run is stored: a path or a storage URL.
        pub out: Option<String>,
        /// Keys the initial weights, the order of samples and every random draw.
        pub seed: u64,
        /// Passes over the training split.
        pub epochs: u64,
        /// Ends the run after this many steps, if that comes before the last epoch's end.
        pub max_steps: Option<u64>,
        /// `auto` is bf16 where the hardware has it and fp32 where it would be emulated.
        pub precision: Precision,
        /// `auto` is CUDA on a machine with a GPU, and never falls back to the CPU there.
        pub device: Device,
        /// A run, or a safetensors file, whose weights start this run.
        pub init_from: Option<String>,
        /// How many of the trainers wait warm, without lanes, to replace one that fails.
        pub spares: usize,
        /// The share of training images that are softened or sharpened at random before their augmentation.
        #[serde(default)]
        pub focus: f64,
        /// The share of training images that get a random exposure and white balance before their augmentation.
        #[serde(default)]
        pub exposure: f64,
        /// The share of training images that get a random hue, saturation and tone curve before their augmentation.
        #[serde(default)]
        pub colour: f64,
        /// The share of training images that get a poorer camera's resolution, noise or compression.
        #[serde(default)]
        pub quality: f64,
        /// The share of live training images that are made to look like a print or a screen, and count as attacks.
        #[serde(default)]
        pub simulated_attacks: f64,
        /// Each training image gets one augmentation, drawn from this list.
        pub augment: Vec<Augmentation>,
        pub batch: Batch,
        #[serde(default)]
        pub domain: Domain,
        #[serde(default)]
        pub distill: Distill,
        pub model: Model,
        pub loss: Loss,
        pub optimizer: Optimizer,
        pub eval: Eval,
        pub checkpoint: Checkpoint,
        pub cache: Cache,
        pub cluster: Cluster,
        pub metrics: Metrics,
    }

    /// How a step's images are grouped.
    pub struct Batch {
        /// Images per step, over all trainers.
        pub global: usize,
        /// Images per lane. BatchNorm takes its statistics over one lane.
        pub micro: usize,
        /// Most images that a trainer runs at once; it sets memory use. Unset means 32 on a CPU and 256 on a GPU.
        pub pass: Option<usize>,
        /// Draws live and spoof samples equally often.
        pub balance: bool,
        /// With `balance`, half of the lanes hold one domain each, so that BatchNorm takes away the look of its camera.
        #[serde(default)]
        pub by_domain: bool,
    }

    /// Groups of samples that were captured alike, such as by one camera.
    #[derive(Default)]
    pub struct Domain {
        /// `data` makes each data set a domain, and a column's name each of its values. Batches then hold them equally.
        pub by: Option<String>,
        /// A domain that is not trained on. It alone chooses the best epoch and the threshold.
        pub holdout: Option<String>,
        /// Triplets pull live faces together across domains, and keep each domain's attacks apart from the others'.
        pub triplets: bool,
    }

    /// Learning from another model's scores.
    #[derive(Default)]
    pub struct Distill {
        /// The teacher: a run or an export. `loss.distill` is then 1 unless you set it.
        pub from: Option<String>,
    }

    /// The network.
    pub struct Model {
        /// The encoder's family and size.
        pub encoder: Encoder,
        /// The encoder's first weights: `hub`, `random`, a name such as `timm/NAME`, or a timm safetensors file.
        pub weights: String,
        /// The side of its input in pixels. Unset means that of the crops, or the nearest that the encoder takes.
        #[serde(default)]
        pub size: Option<usize>,
        /// Cuts the encoder after this many blocks, and standardises their tokens. Unset keeps it whole.
        #[serde(default)]
        pub blocks: Option<usize>,
        /// The share of the encoder's blocks, from the first, that keep their first weights.
        #[serde(default)]
        pub freeze: f64,
        /// Trains only adapters of this rank in the encoder (LoRA); 0 trains the encoder's own weights.
        #[serde(default)]
        pub lora: usize,
        /// The size of the two clue-map decoders.
        pub decoder: Decoder,
        /// Which samples each decoder's pixel loss counts.
        pub routing: Routing,
        /// Stochastic depth of the encoder's last block; earlier blocks get less.
        pub drop_path: f64,
        /// Dropout in the head.
        pub dropout: f64,
    }

    /// The update rule.
    pub struct Optimizer {
        /// `adam` adds weight decay to the gradient; `adamw` applies it to the weights.
        pub kind: OptimizerKind,
        /// The peak learning rate.
        pub rate: f64,
        /// Each of the encoder's blocks learns at this share of the next one's rate; unset means all at the same rate.
        #[serde(default)]
        pub layer_decay: Option<f64>,
        /// Weight decay.
        pub weight_decay: f64,
        /// Epochs over which the rate rises from zero.
        pub warmup_epochs: f64,
        /// What the rate does after the warm-up. With `cosine`, `epochs` and `max_steps` are fixed on resume.
        pub schedule: Schedule,
        /// Scales the gradient down to this norm when it is longer.
        pub clip: Option<f64>,
        /// Decay of a moving average of the weights, which is then what is evaluated and exported.
        pub average: Option<f64>,
        /// The type in which trainers exchange gradients. `bf16` halves the traffic and rounds each sum.
        pub exchange: Exchange,
    }

    /// The dev evaluation at each epoch's end.
    pub struct Eval {
        /// Sets the threshold where this share of live dev samples is rejected; unset means the equal-error point.
        pub bpcer: Option<f64>,
        /// Sets it where this share of the dev attacks is accepted, in place of `bpcer`.
        #[serde(default)]
        pub apcer: Option<f64>,
        /// Draws the equal-error point towards this score, as far as the dev split is too small to tell them apart.
        pub anchor: Option<f64>,
        /// Ends the run after this many epochs without a better dev result.
        pub patience: Option<u64>,
    }

    /// When checkpoints are taken. The run's end always gets one, and the best epoch's weights are kept too.
    pub struct Checkpoint {
        /// Seconds between checkpoints.
        pub seconds: u64,
        /// Also takes one whenever the step is a multiple of this.
        pub steps: Option<u64>,
        /// How many of the latest to keep, besides the best.
        pub keep: usize,
    }

    /// The disk cache for data in a bucket, shared by the trainers of one machine.
    pub struct Cache {
        /// Unset means `cluemap/data` in the user's cache folder.
        pub dir: Option<String>,
        /// The most that it holds; 0 turns it off.
        pub gib: f64,
    }

    /// Who trains, and how long silence is borne.
    pub struct Cluster {
        /// Trainer processes, spares included. The first step waits for all but the spares. `--trainers` sets it.
        pub trainers: usize,
        /// Goes on with fewer trainers after a failure. When false, waits for the full size, so that no bit changes.
        pub shrink: bool,
        /// Seconds of silence after which a trainer is put out.
        pub heartbeat_seconds: f64,
        /// Seconds for which trainers go on without their coordinator.
        pub lease_seconds: f64,
        /// Seconds that a collective may wait for trainers that are all alive.
        pub collective_seconds: f64,
        /// Seconds for which a storage outage or a full disk is waited out.
        pub storage_seconds: f64,
    }

    /// The Prometheus endpoint.
    pub struct Metrics {
        /// Where the coordinator serves `/metrics`, `/healthz` and `/readyz`, such as `127.0.0.1:9400`.
        pub address: Option<String>,
    }
}

choice! {
    pub enum Precision { Auto, Bf16, Fp32 }
    pub enum Device { Auto, Cpu, Cuda }
    pub enum Augmentation { Base, Erase, Crop, Random, Dfdc }
    pub enum Encoder {
        SwinNano, SwinT, SwinS, SwinB,
        VitNano, Dinov2S, Dinov2B, Dinov2L, Dinov2SReg, Dinov2BReg, Dinov2LReg, ClipB32, ClipB16, ClipL14,
        Mobilenetv4S, Mobilenetv4M, Mobilenetv4L,
    }
    pub enum Decoder { Tiny, Small, Paper }
    pub enum Routing { Both, ByLabel }
    pub enum OptimizerKind { Adam, Adamw }
    pub enum Schedule { Constant, Cosine }
    pub enum Exchange { Fp32, Bf16 }
}

impl Job {
    /// The step at which the run ends, unless it stops early.
    pub fn total_steps(&self, steps_per_epoch: u64) -> u64 {
        self.epochs.saturating_mul(steps_per_epoch).min(self.max_steps.unwrap_or(u64::MAX))
    }

    /// The trainers that hold lanes when none has failed.
    pub fn full_size(&self) -> usize {
        self.cluster.trainers - self.spares
    }

    /// The settings as a job file.
    pub fn to_yaml(&self) -> anyhow::Result<String> {
        Ok(serde_saphyr::to_string(self)?)
    }
}

impl Batch {
    /// Micro-batches per step.
    pub fn lanes(&self) -> usize {
        self.global / self.micro
    }
}
