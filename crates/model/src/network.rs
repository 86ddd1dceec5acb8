//! The encoder, and the head and decoders that branch from its tokens.

use config::{Job, Score};
use tch::Tensor;
use torch_ext::cuda::Stream;

use crate::heads::classifier::{Classifier, Pool};
use crate::heads::decoder;
use crate::nn::{BatchNorm, Buffer, Chain, Gradients, Layout, Pass, Trail, Tuning};
use crate::outputs::Outputs;
use crate::{GRID, encoders, fused};

/// The parts that a job's losses and score need.
pub struct Network {
    pub layout: Layout,
    score: Score,
    /// For [`Score::Centres`], `[2, point_width + 1]`: for each class, running means over the batch of its points, and
    /// of 1. Their quotient is the class's centre, and does not depend on the buffer's first values.
    pub centres: Option<Buffer>,
    /// The length of a point.
    pub point_width: i64,
    points_from_maps: bool,
    pub(crate) encoder: Chain,
    pool: Chain,
    classifier: Option<Chain>,
    pub(crate) decoders: Vec<Chain>,
}

/// The way back from [`Outputs`].
pub struct Tape {
    encoder: Trail,
    pool: Trail,
    classifier: Option<Trail>,
    decoders: Vec<Trail>,
    side_by_side: bool,
}

impl Network {
    /// The network that `job` trains.
    pub fn new(job: &Job) -> Network {
        let build = |tuning| Network::build(job, job.loss.needs_decoders(), Layout::tuned(tuning));
        // Declaring a network is cheap. The first time counts its blocks, and the second the values that train.
        let tuning = Tuning::new(&job.model, build(Tuning::default()).layout.block_count());
        let counted = build(tuning).layout;
        build(tuning.placed_after(counted.parameter_count(), counted.buffer_count()))
    }

    /// The same without adapters, which loading merges into the weights. It has no decoders either, unless the score
    /// or the caller needs clue maps.
    pub fn for_scoring(job: &Job, with_maps: bool) -> Network {
        let with_decoders = job.loss.needs_decoders() && (with_maps || job.loss.score() != Score::Classifier);
        Network::build(job, with_decoders, Layout::default())
    }

    fn build(job: &Job, with_decoders: bool, mut layout: Layout) -> Network {
        let score = job.loss.score();
        let channels = encoders::of(job.model.encoder).channels(&job.model);
        let mut encoder = encoders::of(job.model.encoder).build(&mut layout, &job.model);
        layout.begin_heads();
        if job.model.blocks.is_some() {
            // In the middle of an encoder, what tells images apart is small beside what all tokens share.
            encoder.push(&mut layout, |layout| BatchNorm::new(layout, "standardise", channels, 1.0));
        }
        let mut pool = Chain::default();
        pool.push(&mut layout, |_| Pool);
        let classifier = (score == Score::Classifier).then(|| {
            let mut chain = Chain::default();
            chain.push(&mut layout, |layout| Classifier::new(layout, channels, job.model.dropout));
            chain
        });
        let decoders = (0..if with_decoders { 2 } else { 0 })
            .map(|index| decoder::build(&mut layout, &format!("decoders.{index}"), job.model.decoder, channels))
            .collect();
        let points_from_maps = job.loss.points_from_maps();
        let point_width = if points_from_maps { GRID * GRID } else { channels };
        let centres = (score == Score::Centres).then(|| layout.buffer("centres".into(), &[2, point_width + 1], 0.0));
        Network { layout, score, centres, point_width, points_from_maps, encoder, pool, classifier, decoders }
    }

    /// Tokens `[images, 7, 7, channels]` from u8 pixels `[images, side, side, 3]`, and the way back from them.
    pub fn tokens(&self, pixels: &Tensor, pass: &Pass) -> (Tensor, Trail) {
        self.encoder.forward(pixels, pass, fused::run)
    }

    /// Runs u8 pixels `[images, side, side, 3]` through the network, and through its decoders if `with_maps`.
    pub fn forward(&self, pixels: &Tensor, pass: &Pass, with_maps: bool) -> (Outputs, Tape) {
        let (tokens, encoder) = self.tokens(pixels, pass);
        let (embeddings, pool) = self.pool.forward(&tokens, pass, fused::run);
        let (logits, classifier) =
            self.classifier.as_ref().map(|chain| chain.forward(&embeddings, pass, fused::run)).unzip();
        let side_by_side = pass.arithmetic.side_by_side;
        let (maps, decoders) = match &self.decoders[..] {
            [first, second] if with_maps && side_by_side => {
                let (second, _joined) =
                    Stream::Side.queue_after(tokens.device(), || second.forward(&tokens, pass, fused::run));
                [first.forward(&tokens, pass, fused::run), second].into_iter().unzip()
            }
            all => all.iter().filter(|_| with_maps).map(|chain| chain.forward(&tokens, pass, fused::run)).unzip(),
        };
        let outputs = Outputs { embeddings, logits, maps, points_from_maps: self.points_from_maps };
        (outputs, Tape { encoder, pool, classifier, decoders, side_by_side })
    }

    /// Whether [`Outputs::points`] reads the clue maps.
    pub fn points_need_maps(&self) -> bool {
        self.points_from_maps
    }

    /// Whether [`Network::scores`] reads the clue maps.
    pub fn score_needs_maps(&self) -> bool {
        self.classifier.is_none() && !self.decoders.is_empty()
    }

    /// One score per image; higher means spoof.
    pub fn scores(&self, outputs: &Outputs, pass: &Pass) -> Tensor {
        match self.score {
            Score::Classifier => outputs.logits().softmax(1, None).select(1, 1),
            Score::ClueMaps => outputs.map_means(),
            Score::Centres => {
                let buffer = self.centres.expect("this score has them");
                let running = pass.buffer(buffer).view([2, -1]).split(self.point_width, 1);
                let centres = &running[0] / running[1].clamp_min(1e-12);
                let distances = (outputs.points().unsqueeze(1) - centres).norm_scalaropt_dim(2, 2, false) + 1e-12;
                distances.select(1, 0) / distances.sum_dim_intlist(1, false, None)
            }
        }
    }
}

impl Tape {
    /// Writes every parameter's gradient, from the end of the flat buffer to its start.
    /// Whenever `written` is called with an offset, all gradients from there on are in place.
    pub fn backward(self, from: Outputs, gradients: &Gradients, written: &mut dyn FnMut(usize)) {
        // `from` keeps the maps' gradients alive, or one stream could reuse memory that the other still reads.
        let mut branches = self.decoders.into_iter().zip(from.maps.iter().map(Tensor::shallow_clone)).rev();
        let from_maps: Vec<Tensor> = if self.side_by_side && branches.len() == 2 {
            let mut run = || branches.next().map(|(trail, map)| trail.backward(map, gradients, &mut |_| {}));
            let (second, _joined) = Stream::Side.queue_after(gradients.flat.device(), &mut run);
            second.into_iter().chain(run()).collect()
        } else {
            branches.map(|(trail, map)| trail.backward(map, gradients, written)).collect()
        };
        let mut embeddings = from.embeddings;
        if let Some((trail, logits)) = self.classifier.zip(from.logits) {
            embeddings += trail.backward(logits, gradients, written);
        }
        let from_pool = self.pool.backward(embeddings, gradients, written);
        let tokens = from_maps.into_iter().fold(from_pool, |sum, gradient| sum + gradient);
        let _ = self.encoder.backward(tokens, gradients, written);
    }
}

#[test]
fn a_cut_encoder_has_as_many_blocks_as_the_job_says() {
    for name in ["vit_nano", "dinov2_s_reg", "dinov2_l", "clip_b32", "mobilenetv4_s", "mobilenetv4_m", "mobilenetv4_l"]
    {
        let mut job = Job::from_preset("tiny", &[&format!("model.encoder={name}")]).unwrap();
        let whole = Network::new(&job).layout.block_count();
        job.model.blocks = job.model.encoder.cuts().unwrap().last();
        assert_eq!(Some(Network::new(&job).layout.block_count()), job.model.blocks, "{name}");
        assert!(job.model.blocks <= Some(whole), "{name}");
    }
}
