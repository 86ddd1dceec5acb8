//! Which stream each of a lane's draws goes to.
//!
//! At each step a lane draws from one *mix* of streams. The first mix has all of them. A domain that fills lanes by
//! itself has a mix of its own, which takes half of its draws. So the mixes change no stream's share.

use std::collections::BTreeSet;

use crate::plan::Stream;

pub struct Shares {
    lanes: usize,
    micro: u64,
    /// For each mix, each stream's weight in it.
    mixes: Vec<Vec<u64>>,
    /// Each mix's share of the steps.
    mix_weights: Vec<u64>,
}

impl Shares {
    pub fn new(streams: &[Stream], lanes: usize, micro: usize) -> Shares {
        let in_first_mix = |stream: &Stream| stream.weight * if stream.own_lanes.is_some() { 1 } else { 2 };
        let mut mixes = vec![Vec::from_iter(streams.iter().map(in_first_mix))];
        for domain in BTreeSet::from_iter(streams.iter().filter_map(|stream| stream.own_lanes)) {
            let weight = |stream: &Stream| if stream.own_lanes == Some(domain) { stream.weight } else { 0 };
            mixes.push(streams.iter().map(weight).collect());
        }
        let mix_weights = mixes.iter().map(|weights| weights.iter().sum()).collect();
        Shares { lanes, micro: micro as u64, mixes, mix_weights }
    }

    /// The stream of each of a lane's draws at a step, and how many of the lane's earlier draws went to that stream.
    pub fn draws(&self, step: u64, lane: usize) -> impl Iterator<Item = (usize, u64)> {
        let draws_by_mix = Vec::from_iter(self.deal(&self.mix_weights, lane, step).map(|steps| steps * self.micro));
        let mut drawn = vec![0; self.mixes[0].len()];
        for (weights, &draws) in self.mixes.iter().zip(&draws_by_mix) {
            drawn.iter_mut().zip(self.deal(weights, lane, draws)).for_each(|(sum, count)| *sum += count);
        }
        let mix = self.taker(&self.mix_weights, lane, step);
        (0..self.micro).map(move |slot| {
            let stream = self.taker(&self.mixes[mix], lane, draws_by_mix[mix] + slot);
            drawn[stream] += 1;
            (stream, drawn[stream] - 1)
        })
    }

    /// How many of a lane's first `turns` go to each of those that have these weights.
    ///
    /// The first takes its share of the turns, evenly spaced. The second takes its share of those that are left, and
    /// so on. Each lane starts this pattern at another offset, so that a global batch matches the weights more closely
    /// than one lane can.
    fn deal(&self, weights: &[u64], lane: usize, mut turns: u64) -> impl Iterator<Item = u64> {
        let mut remaining: u128 = weights.iter().copied().map(u128::from).sum();
        weights.iter().copied().map(u128::from).map(move |weight| {
            let phase = remaining * lane as u128 / self.lanes as u128;
            let taken = (u128::from(turns) * weight + phase).checked_div(remaining).unwrap_or(0) as u64;
            turns -= taken;
            remaining -= weight;
            taken
        })
    }

    /// Whose this turn is.
    fn taker(&self, weights: &[u64], lane: usize, turn: u64) -> usize {
        let mut counts = self.deal(weights, lane, turn).zip(self.deal(weights, lane, turn + 1));
        counts.position(|(before, after)| after > before).expect("every turn is taken")
    }
}
