//! Divides a job's training samples into the plan's streams, and gives each its share of a batch.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use common::fault::refuse;
use config::Job;

use crate::dataset::Dataset;
use crate::domains::Domains;
use crate::format::Split;
use crate::plan::Stream;

/// Shares of a batch are rounded to whole multiples of one over this.
const WEIGHT_UNITS: f64 = (1u64 << 40) as f64;

/// What a stream's samples have in common. The order of these is part of every stored run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    /// A position among the job's data sets.
    set: usize,
    domain: u8,
    /// Unset unless the job balances the classes.
    class: Option<u8>,
}

/// Each stream, with the position of its data set.
pub fn streams(job: &Job, sets: &[Dataset], domains: &Domains) -> Result<Vec<(usize, Stream)>> {
    let groups = samples_by_group(job, sets, domains);
    let counts: BTreeMap<Group, f64> =
        groups.iter().map(|(group, shards)| (*group, shards.values().map(Vec::len).sum::<usize>() as f64)).collect();
    for (position, set) in sets.iter().enumerate() {
        let is_held_out = domains.holdout.is_some() && set.count(Split::Train) == 0 && set.count(Split::Dev) > 0;
        if !is_held_out {
            check_set(job, set, counts.keys().filter(|group| group.set == position))?;
        }
    }
    let shares = match (given_weights(job, sets, domains)?, &job.domain.by) {
        (Some(weights), _) => shares_by_set(&counts, &weights),
        (None, Some(_)) => equal_shares(&counts),
        (None, None) => shares_by_set(&counts, &Vec::from_iter(sets.iter().map(|set| set.count(Split::Train) as f64))),
    };
    let with_own_lanes = domains_with_own_lanes(job, &counts);
    let stream = |((group, shards), share): ((Group, BTreeMap<_, _>), f64)| {
        let stream = Stream {
            shards: shards.into_values().collect(),
            weight: ((share * WEIGHT_UNITS) as u64).max(1),
            own_lanes: with_own_lanes.get(&group.domain).copied(),
        };
        (group.set, stream)
    };
    Ok(groups.into_iter().zip(shares).map(stream).collect())
}

/// BatchNorm takes away what a lane's images share. In a lane of one domain that is the look of its camera, but in a
/// lane of one class it would be the class. So only the domains that have both classes count.
fn domains_with_own_lanes(job: &Job, counts: &BTreeMap<Group, f64>) -> BTreeSet<u8> {
    let having = |class| {
        let groups = counts.keys().filter(move |group| job.batch.by_domain && group.class == Some(class));
        BTreeSet::from_iter(groups.map(|group| group.domain))
    };
    &having(0) & &having(1)
}

/// Each group's positions in its set's training split, by shard.
fn samples_by_group(job: &Job, sets: &[Dataset], domains: &Domains) -> BTreeMap<Group, BTreeMap<u32, Vec<u32>>> {
    let mut groups: BTreeMap<Group, BTreeMap<u32, Vec<u32>>> = BTreeMap::new();
    for (set, dataset) in sets.iter().enumerate() {
        for (position, item) in (0..).zip(dataset.items(Split::Train)) {
            let group = Group { set, domain: domains.of(set, item), class: job.batch.balance.then_some(item.label) };
            groups.entry(group).or_default().entry(item.place.shard).or_default().push(position);
        }
    }
    groups
}

fn check_set<'a>(job: &Job, set: &Dataset, groups: impl Iterator<Item = &'a Group>) -> Result<()> {
    let location = set.location();
    let classes = Vec::from_iter(groups.map(|group| group.class));
    if classes.is_empty() {
        refuse!(
            "{location} has no training samples in its protocol `{}`. \
             Choose another `protocol`, or prepare it with a train split",
            set.protocol().name
        );
    }
    let needs_both =
        job.batch.balance && (job.domain.by.is_none() || job.data.iter().any(|source| source.weight.is_some()));
    if let Some(class) = [0, 1].into_iter().find(|class| needs_both && !classes.contains(&Some(*class))) {
        refuse!(
            "`batch.balance` needs both classes in each data set, and {location} has no {} training samples. \
             Turn it off, or leave that data set out",
            class_name(class)
        );
    }
    Ok(())
}

pub fn class_name(label: u8) -> &'static str {
    if label == 0 { "live" } else { "spoof" }
}

fn given_weights(job: &Job, sets: &[Dataset], domains: &Domains) -> Result<Option<Vec<f64>>> {
    let given: Vec<f64> = job.data.iter().filter_map(|source| source.weight).collect();
    match given.len() {
        0 => Ok(None),
        _ if !domains.are_sets => {
            refuse!("`domain.by` gives each domain the same share, so drop each `weight` in `data`")
        }
        count if count == sets.len() => Ok(Some(given)),
        _ => refuse!("only some of the data sets in `data` have a `weight`. Give one to each, or to none"),
    }
}

/// Each of a set's classes weighs the same.
fn shares_by_set(counts: &BTreeMap<Group, f64>, weights: &[f64]) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    counts.keys().map(|group| weights[group.set] / total).collect()
}

/// Each class weighs the same, and so does each domain within it. A domain that spans sets draws from them by size.
fn equal_shares(counts: &BTreeMap<Group, f64>) -> Vec<f64> {
    let mut totals: BTreeMap<(Option<u8>, u8), f64> = BTreeMap::new();
    for (group, count) in counts {
        *totals.entry((group.class, group.domain)).or_default() += count;
    }
    let share = |(group, count): (&Group, &f64)| {
        let domains = totals.keys().filter(|(class, _)| *class == group.class).count();
        count / totals[&(group.class, group.domain)] / domains as f64
    };
    counts.iter().map(share).collect()
}
