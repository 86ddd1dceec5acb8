//! Scoring images in evaluation mode.

use anyhow::{Result, ensure};
use config::Job;
use model::weights::{self, Expect};
use model::{Arithmetic, Network, Pass};
use tch::{Device, Kind, Tensor};

use crate::batch::upload_pixels;
use crate::hardware;

/// One entry per image. The maps are there if they were asked for and the model has decoders.
#[derive(Debug, Default)]
pub struct Scores {
    /// Higher means spoof.
    pub scores: Vec<f32>,
    pub map_means: Option<Vec<f32>>,
    /// The mean of the two decoders' maps, as `[image, row, column]`; 0 is live and 1 is spoof.
    pub maps: Option<Vec<f32>>,
}

/// A trained model without its optimizer, and without decoders unless they are needed.
pub struct Scorer {
    job: Job,
    network: Network,
    weights: Tensor,
    arithmetic: Arithmetic,
}

impl Scorer {
    /// Loads a checkpoint's weights or an export. `with_maps` keeps the decoders, if the job has any.
    pub fn load(job: &Job, device: Device, safetensors: &[u8], with_maps: bool) -> Result<Scorer> {
        torch_ext::catch(|| {
            let arithmetic = hardware::prepare(job, device);
            let network = Network::for_scoring(job, with_maps);
            let weights = network.layout.allocate(network.layout.weight_count(), Kind::Float, device);
            weights::load(&network.layout, &weights, safetensors, Expect::Everything)?;
            Ok(Scorer { job: job.clone(), network, weights, arithmetic })
        })
    }

    /// An untrained model, for timing.
    pub(crate) fn with_first_weights(job: &Job, device: Device, network: Network) -> Result<Scorer> {
        torch_ext::catch(|| {
            let arithmetic = hardware::prepare(job, device);
            let weights = network.layout.first_weights(job.seed).to(device);
            Ok(Scorer { job: job.clone(), network, weights, arithmetic })
        })
    }

    /// Scores with the flat weights that an engine trains.
    pub(crate) fn sharing(job: &Job, weights: &Tensor, arithmetic: Arithmetic) -> Scorer {
        Scorer { job: job.clone(), network: Network::new(job), weights: weights.shallow_clone(), arithmetic }
    }

    /// The scores of u8 images of any side, which are on its device already.
    pub(crate) fn score_on_device(&self, images: &Tensor) -> Tensor {
        let Scorer { job, network, weights, arithmetic } = self;
        let side = job.model.side() as i64;
        let mut images = images.shallow_clone();
        if images.size()[1] != side {
            let planes = images.permute([0, 3, 1, 2]).to_kind(Kind::Float);
            let planes = planes.internal_upsample_bilinear2d_aa([side, side], false, None, None);
            images = planes.round().to_kind(Kind::Uint8).permute([0, 2, 3, 1]).contiguous();
        }
        let pass = Pass::new(&network.layout, weights, *arithmetic, None);
        network.scores(&network.forward(&images, &pass, network.score_needs_maps()).0, &pass)
    }

    /// Scores any number of RGB images of the job's size, given as `[image, row, column, channel]`.
    pub fn score(&self, pixels: &[u8], with_maps: bool) -> Result<Scores> {
        let Scorer { job, network, weights, arithmetic } = self;
        let side = job.model.side();
        let image_bytes = job.model.image_bytes();
        ensure!(pixels.len().is_multiple_of(image_bytes), "{} bytes are not whole images", pixels.len());
        let values = |tensor: Tensor| Vec::<f32>::try_from(tensor.flatten(0, -1));
        let mut result = Scores::default();
        torch_ext::catch(|| {
            let pass = Pass::new(&network.layout, weights, *arithmetic, None);
            for part in pixels.chunks(hardware::pass_size(job, weights.device()) * image_bytes) {
                let images = upload_pixels(&[part], side, weights.device());
                let (outputs, _) = network.forward(&images, &pass, with_maps || network.score_needs_maps());
                result.scores.extend(values(network.scores(&outputs, &pass))?);
                if with_maps && !outputs.maps.is_empty() {
                    result.map_means.get_or_insert_default().extend(values(outputs.map_means())?);
                    result
                        .maps
                        .get_or_insert_default()
                        .extend(values(outputs.pictures(side).mean_dim(1, false, None))?);
                }
            }
            Ok(result)
        })
    }
}
