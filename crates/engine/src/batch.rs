//! The images of one pass, on the device.

use anyhow::{Result, ensure};
use config::Job;
use model::Layout;
use model::losses::Targets;
use tch::{Device, Kind, Tensor};
use torch_ext::cuda::upload;

/// One micro-batch of a step.
#[derive(Clone, Copy)]
pub struct LaneRef<'a> {
    pub number: usize,
    /// RGB, as `[image, row, column, channel]`.
    pub pixels: &'a [u8],
    /// 0 is live and 1 is spoof.
    pub labels: &'a [u8],
    /// The number of each image's domain.
    pub domains: &'a [u8],
}

pub(crate) struct Batch {
    pub lanes: i64,
    /// u8, `[images, side, side, 3]`.
    pub pixels: Tensor,
    pub targets: Targets,
    pub domains: Tensor,
    /// Each image's row in the global batch.
    pub positions: Tensor,
    pub masks: Tensor,
}

impl Batch {
    pub fn new(job: &Job, layout: &Layout, device: Device, step: u64, lanes: &[LaneRef]) -> Result<Batch> {
        let micro = job.batch.micro;
        for lane in lanes {
            let fits = [lane.labels.len(), lane.domains.len()] == [micro; 2]
                && lane.pixels.len() == micro * job.model.image_bytes();
            ensure!(fits && lane.number < job.batch.lanes(), "lane {} does not fit the job's batch", lane.number);
            ensure!(lane.labels.iter().all(|label| *label <= 1), "lane {} has a label above 1", lane.number);
        }
        let rows = |lane: &LaneRef| (lane.number * micro) as i64..((lane.number + 1) * micro) as i64;
        let positions: Vec<i64> = lanes.iter().flat_map(rows).collect();
        let labels: Vec<i64> = lanes.iter().flat_map(|lane| lane.labels).map(|&label| label.into()).collect();
        let domains: Vec<i64> = lanes.iter().flat_map(|lane| lane.domains).map(|&domain| domain.into()).collect();
        let pixels: Vec<&[u8]> = lanes.iter().map(|lane| lane.pixels).collect();
        Ok(Batch {
            lanes: lanes.len() as i64,
            pixels: upload_pixels(&pixels, job.model.side(), device),
            targets: Targets { labels: upload(&[Tensor::from_slice(&labels)], device), teacher_scores: None },
            domains: upload(&[Tensor::from_slice(&domains)], device),
            positions: upload(&[Tensor::from_slice(&positions)], device),
            masks: upload(&[layout.masks(job.seed, step, &positions)], device),
        })
    }
}

/// Whole images as one tensor on `device`.
pub(crate) fn upload_pixels(parts: &[&[u8]], side: usize, device: Device) -> Tensor {
    // SAFETY: these views of the bytes are only read, by the copy that `upload` makes before it returns.
    let view = |part: &&[u8]| unsafe {
        Tensor::from_blob(part.as_ptr(), &[part.len() as i64], &[1], Kind::Uint8, Device::Cpu)
    };
    upload(&parts.iter().map(view).collect::<Vec<_>>(), device).view([-1, side as i64, side as i64, 3])
}
