//! Refuses settings that cannot work, before anything is stored.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use anyhow::Result;
use common::fault::refuse;

use crate::losses::Reads;
use crate::model::{SIDES, WeightSource};
use crate::settings::{Encoder, Job, Model};

/// Triplet mining holds several matrices with this many rows and columns.
const MAX_GLOBAL_BATCH: usize = 32_768;
/// Above this, adapters are no smaller than the weights that they adapt.
const MAX_LORA_RANK: usize = 256;
/// A week. Longer waits are mistakes, and far longer ones overflow a clock.
const MAX_SECONDS: f64 = 604_800.0;

impl Job {
    pub(crate) fn check(&self) -> Result<()> {
        self.check_ranges()?;
        self.check_batch()?;
        let loss = &self.loss;
        if loss.active().next().is_none() {
            let keys = Vec::from_iter(loss.weights().map(|(term, _)| format!("loss.{}", term.name)));
            let (last, others) = keys.split_last().expect("there are losses");
            refuse!("every loss has weight 0; raise one of {} and {last}", others.join(", "));
        }
        self.check_model()?;
        self.check_domains()?;
        if self.distill.from.is_some() && loss.distill == 0.0 {
            refuse!("distill.from names a teacher, and loss.distill is 0; raise it, or set distill.from=null");
        }
        if self.eval.bpcer.is_some() && self.eval.apcer.is_some() {
            refuse!("one threshold cannot aim for both eval.bpcer and eval.apcer; keep one");
        }
        if self.augment.is_empty() {
            refuse!("`augment` is empty; use `augment: base` for no augmentation");
        }
        if let Some(address) = self.metrics.address.as_ref().filter(|address| address.parse::<SocketAddr>().is_err()) {
            refuse!("metrics.address is `{address}`; write an IP address and a port, such as 127.0.0.1:9400");
        }
        Ok(())
    }

    fn check_ranges(&self) -> Result<()> {
        let Job { batch, model, loss, optimizer, eval, checkpoint, cluster, .. } = self;
        let counts = [
            ("epochs", Some(self.epochs)),
            ("max_steps", self.max_steps),
            ("batch.global", Some(batch.global as u64)),
            ("batch.micro", Some(batch.micro as u64)),
            ("eval.patience", eval.patience),
            ("checkpoint.seconds", Some(checkpoint.seconds)),
            ("checkpoint.steps", checkpoint.steps),
            ("checkpoint.keep", Some(checkpoint.keep as u64)),
            ("cluster.trainers", Some(cluster.trainers as u64)),
        ];
        require(counts.map(|(key, count)| (key, count.map(|count| count as f64))), "at least 1", |count| count >= 1.0)?;
        for (term, weight) in loss.weights() {
            require([(format!("loss.{}", term.name).as_str(), Some(weight))], "0 or more", |weight| weight >= 0.0)?;
        }
        let weights = [
            ("loss.focal_gamma", loss.focal_gamma),
            ("optimizer.weight_decay", optimizer.weight_decay),
            ("optimizer.warmup_epochs", optimizer.warmup_epochs),
            ("cache.gib", self.cache.gib),
        ];
        require(weights.map(|(key, value)| (key, Some(value))), "0 or more", |value| value >= 0.0)?;
        let scales = [
            ("loss.margin", Some(loss.margin)),
            ("optimizer.rate", Some(optimizer.rate)),
            ("optimizer.clip", optimizer.clip),
        ];
        let shares = self.data.iter().map(|source| ("data.weight", source.weight));
        require(scales.into_iter().chain(shares), "above 0", |value| value > 0.0)?;
        let fractions = [
            ("simulated_attacks", Some(self.simulated_attacks)),
            ("model.drop_path", Some(model.drop_path)),
            ("model.dropout", Some(model.dropout)),
            ("loss.focal_alpha", Some(loss.focal_alpha)),
            ("optimizer.average", optimizer.average),
            ("eval.bpcer", eval.bpcer),
            ("eval.apcer", eval.apcer),
            ("eval.anchor", eval.anchor),
        ];
        require(fractions, "a fraction, at least 0 and below 1", |value| (0.0..1.0).contains(&value))?;
        let shares = [
            ("focus", self.focus),
            ("exposure", self.exposure),
            ("colour", self.colour),
            ("quality", self.quality),
            ("model.freeze", model.freeze),
        ];
        require(shares.map(|(key, share)| (key, Some(share))), "a share, from 0 to 1", |share| {
            (0.0..=1.0).contains(&share)
        })?;
        let decay = [("optimizer.layer_decay", optimizer.layer_decay)];
        require(decay, "above 0 and at most 1", |decay| decay > 0.0 && decay <= 1.0)?;
        let waits = [
            ("cluster.heartbeat_seconds", Some(cluster.heartbeat_seconds)),
            ("cluster.lease_seconds", Some(cluster.lease_seconds)),
            ("cluster.collective_seconds", Some(cluster.collective_seconds)),
            ("cluster.storage_seconds", Some(cluster.storage_seconds)),
        ];
        require(waits, "from 1 second to a week", |seconds| (1.0..=MAX_SECONDS).contains(&seconds))
    }

    fn check_model(&self) -> Result<()> {
        let Model { encoder, freeze, lora, .. } = self.model;
        let name = encoder.name();
        match self.model.weight_source() {
            WeightSource::Usual if matches!(encoder, Encoder::SwinNano | Encoder::VitNano) => {
                refuse!("{name} has no published weights; set model.weights=random")
            }
            WeightSource::Hub(repository) if !is_repository(repository) => {
                refuse!("model.weights names `{repository}` on the hub; write it as `timm/NAME` or `hf-hub:OWNER/NAME`")
            }
            _ => {}
        }
        if let Some(size) = self.model.size.filter(|&size| !SIDES.contains(&size) || encoder.nearest_side(size) != size)
        {
            refuse!(
                "model.size is {size}, and {name} takes multiples of {} from {} to {}; the nearest is {}",
                encoder.side_step(),
                encoder.nearest_side(0),
                encoder.nearest_side(*SIDES.end()),
                encoder.nearest_side(size.min(*SIDES.end()))
            );
        }
        if let Some(blocks) =
            self.model.blocks.filter(|blocks| encoder.cuts().is_none_or(|cuts| !cuts.contains(blocks)))
        {
            let cuts = match encoder.cuts().map(RangeInclusive::into_inner) {
                None => "cannot be cut".to_owned(),
                Some((least, most)) if least == most => format!("can be cut only after {most} blocks"),
                Some((least, most)) => format!("can be cut after {least} to {most} blocks"),
            };
            refuse!("model.blocks is {blocks}, and {name} {cuts}; to train all of it, start from --preset finetune");
        }
        if lora > MAX_LORA_RANK {
            refuse!("model.lora is {lora}; the limit is {MAX_LORA_RANK}, and 4 to 16 is usual");
        }
        if lora > 0 && encoder.is_convolutional() {
            refuse!("model.lora adapts a transformer's layers, and {name} has none; use model.freeze instead");
        }
        let has_head = self.loss.trains(Reads::Logits) || self.loss.needs_decoders();
        if freeze == 1.0 && (lora > 0 || !has_head) {
            let idle = if lora > 0 { "model.lora" } else { "the triplet loss" };
            refuse!("model.freeze=1 freezes the whole encoder, which leaves {idle} nothing to train; lower it");
        }
        Ok(())
    }

    fn check_domains(&self) -> Result<()> {
        if self.domain.triplets && self.loss.triplet == 0.0 {
            refuse!("domain.triplets changes the triplet loss, which is off; raise loss.triplet");
        }
        Ok(())
    }

    fn check_batch(&self) -> Result<()> {
        let global = self.batch.global;
        let micro = self.batch.micro;
        let trainers = self.cluster.trainers;
        if global > MAX_GLOBAL_BATCH {
            refuse!("batch.global is {global}; the limit is {MAX_GLOBAL_BATCH}");
        }
        if !global.is_multiple_of(micro) {
            refuse!("batch.global ({global}) is not a multiple of batch.micro ({micro}); change one of them");
        }
        if let Some(pass) = self.batch.pass.filter(|&pass| pass < micro) {
            refuse!("batch.pass ({pass}) is less than one lane; set it to batch.micro ({micro}) or more");
        }
        if self.spares >= trainers {
            refuse!("spares ({}) counts among the {trainers} trainers; start at least one more than that", self.spares);
        }
        let lanes = self.batch.lanes();
        let working = self.full_size();
        if working > lanes {
            let smaller = (1..micro).rev().find(|size| global.is_multiple_of(*size) && global / size >= working);
            let smaller = smaller.map(|size| format!(", batch.micro={size}")).unwrap_or_default();
            refuse!(
                "the batch has {lanes} lanes, so {} of the {trainers} trainers would be idle; \
                 use fewer trainers, or set batch.global={}{smaller} or spares={}",
                working - lanes,
                working.saturating_mul(micro),
                trainers - lanes
            );
        }
        Ok(())
    }
}

fn is_repository(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
    };
    text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

fn require<'a>(
    settings: impl IntoIterator<Item = (&'a str, Option<f64>)>,
    rule: &str,
    holds: impl Fn(f64) -> bool,
) -> Result<()> {
    for (key, value) in settings {
        if let Some(value) = value.filter(|&value| !value.is_finite() || !holds(value)) {
            refuse!("`{key}` is {value}, and must be {rule}");
        }
    }
    Ok(())
}
