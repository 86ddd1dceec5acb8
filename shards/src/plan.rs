//! Which samples each lane takes at each step: a pure function of the data, the seed and the step.
//!
//! A *stream* is the training samples of one data set, or of one class of it. Each *round* through a stream takes its
//! shards in a seeded order from a seeded start, and cuts that sequence into one *slice* for each lane. A lane reads
//! its slice a *window* at a time, and shuffles each window. With a single stream, a round is an epoch.

use std::ops::Range;

use common::draws::{Draws, Purpose};

use crate::shares::Shares;

/// The most samples in a window, unless lanes are so large that it must hold more.
const WINDOW_SAMPLES: usize = 128;

pub struct Stream {
    /// The numbers of its samples, shard by shard. There is at least one.
    pub shards: Vec<Vec<u32>>,
    /// Its share of the draws, relative to the other streams'.
    pub weight: u64,
    /// Its domain, if that fills some lanes by itself.
    pub own_lanes: Option<u8>,
}

pub struct Plan {
    pub seed: u64,
    pub lanes: usize,
    pub micro: usize,
    streams: Vec<Stream>,
    lengths: Vec<usize>,
    shares: Shares,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    pub stream: usize,
    round: u64,
    lane: usize,
    number: usize,
}

/// One sample: a window, and a position in the list that [`Plan::samples_in`] gives for it.
#[derive(Debug, Clone, Copy)]
pub struct Pick {
    pub window: Window,
    pub position: usize,
}

impl Plan {
    pub fn new(streams: Vec<Stream>, seed: u64, lanes: usize, micro: usize) -> Plan {
        let lengths = streams.iter().map(|stream| stream.shards.iter().map(Vec::len).sum()).collect();
        Plan { seed, lanes, micro, shares: Shares::new(&streams, lanes, micro), streams, lengths }
    }

    pub fn steps_per_epoch(&self) -> u64 {
        (self.lengths.iter().sum::<usize>() / (self.lanes * self.micro)) as u64
    }

    /// The most steps that a lane spends in one window of a single stream.
    pub fn steps_per_window(&self) -> u64 {
        (self.window_samples() / self.micro) as u64
    }

    pub fn picks(&self, step: u64, lane: usize) -> impl Iterator<Item = Pick> {
        self.shares.draws(step, lane).map(move |(stream, draw)| {
            let draws_per_round = self.draws_per_round(stream);
            let round = draw / draws_per_round;
            let place = (draw % draws_per_round) as usize;
            let length = self.slice(stream, lane).len();
            let count = length.div_ceil(self.window_samples());
            let number = ((place + 1) * count - 1) / length;
            Pick { window: Window { stream, round, lane, number }, position: place - part(length, count, number).start }
        })
    }

    /// A window's samples, shuffled.
    pub fn samples_in(&self, window: Window) -> Vec<u32> {
        let Window { stream, round, lane, number } = window;
        let mut draws = Draws::keyed(Purpose::ShardOrder, &[self.seed, stream as u64, round]);
        let mut shards = Vec::from_iter(&self.streams[stream].shards);
        draws.shuffle(&mut shards);
        let slice = self.slice(stream, lane);
        let within = part(slice.len(), slice.len().div_ceil(self.window_samples()), number);
        let start = draws.below(self.lengths[stream]) + slice.start + within.start;
        let mut samples: Vec<u32> =
            shards.into_iter().cycle().flatten().skip(start).take(within.len()).copied().collect();
        Draws::keyed(Purpose::WindowOrder, &[self.seed, stream as u64, round, lane as u64, number as u64])
            .shuffle(&mut samples);
        samples
    }

    fn draws_per_round(&self, stream: usize) -> u64 {
        match self.streams.len() {
            1 => self.steps_per_epoch() * self.micro as u64,
            _ => (self.lengths[stream] / self.lanes).max(1) as u64,
        }
    }

    /// The part of a round that a lane reads. If a stream has fewer samples than there are lanes, lanes share samples.
    fn slice(&self, stream: usize, lane: usize) -> Range<usize> {
        let slice = part(self.lengths[stream], self.lanes, lane);
        slice.start..slice.end.max(slice.start + 1)
    }

    /// A window holds at least four micro-batches. An epoch leaves out at most `micro` samples of a lane, so those lie
    /// in its last window, which is fetched whole. One epoch therefore puts every sample into the disk cache.
    fn window_samples(&self) -> usize {
        WINDOW_SAMPLES.max(4 * self.micro)
    }
}

/// One of `count` nearly equal parts of `0..length`.
fn part(length: usize, count: usize, number: usize) -> Range<usize> {
    length * number / count..length * (number + 1) / count
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A stream of the samples from `first` on.
    fn stream(first: u32, shard_sizes: &[u32], weight: u64) -> Stream {
        let mut next = first..;
        let shards = shard_sizes.iter().map(|&size| next.by_ref().take(size as usize).collect()).collect();
        Stream { shards, weight, own_lanes: None }
    }

    /// The samples of these steps in order, and every window that they come from.
    fn walk(plan: &Plan, steps: Range<u64>) -> (Vec<u32>, HashMap<Window, Vec<u32>>) {
        let mut windows = HashMap::new();
        let picks = steps.flat_map(|step| (0..plan.lanes).flat_map(move |lane| plan.picks(step, lane)));
        let sample_of =
            |pick: Pick| windows.entry(pick.window).or_insert_with(|| plan.samples_in(pick.window))[pick.position];
        (picks.map(sample_of).collect(), windows)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_epoch_trains_on_no_sample_twice_and_fetches_each_once(
            sizes in prop::collection::vec(1..400u32, 1..8), lanes in 1..7usize, micro in 1..50usize, seed: u64, epoch in 0..1000u64,
        ) {
            let plan = Plan::new(vec![stream(0, &sizes, 1)], seed, lanes, micro);
            let total = sizes.iter().sum::<u32>();
            let steps = plan.steps_per_epoch();
            prop_assume!(steps > 0);
            let (samples, windows) = walk(&plan, epoch * steps..(epoch + 1) * steps);
            prop_assert_eq!(HashSet::<&u32>::from_iter(&samples).len(), samples.len());
            prop_assert!(total as usize - samples.len() < lanes * micro);
            prop_assert!(windows.values().all(|window| window.len() <= plan.window_samples()));
            let mut fetched: Vec<u32> = windows.into_values().flatten().collect();
            fetched.sort();
            prop_assert_eq!(fetched, Vec::from_iter(0..total));
        }

        #[test]
        fn every_step_keeps_the_weights(
            sets in prop::collection::vec((1..300u32, 1..20u64), 2..5), lanes in 1..7usize, micro in 1..12usize, step in 0..1_000_000u64,
        ) {
            let streams = (0..).zip(&sets).map(|(set, &(size, weight))| stream(1000 * set, &[size], weight)).collect();
            let plan = Plan::new(streams, 0, lanes, micro);
            let weights = sets.iter().map(|set| set.1).sum::<u64>();
            for steps in [1, 40] {
                let (samples, _) = walk(&plan, step..step + steps);
                for (set, (_, weight)) in (0..).zip(&sets) {
                    let drawn = samples.iter().filter(|&sample| sample / 1000 == set).count() as f64;
                    let due = samples.len() as f64 * *weight as f64 / weights as f64;
                    let slack = if set == 0 { 1 } else { lanes * (set as usize + 1) };
                    prop_assert!((drawn - due).abs() <= slack as f64, "set {}: {} for {}", set, drawn, due);
                }
            }
        }
    }

    #[test]
    fn the_remainder_and_the_order_change_with_the_epoch_and_the_seed() {
        let epoch = |seed, epoch: u64| {
            walk(&Plan::new(vec![stream(0, &[1020], 1)], seed, 4, 8), 31 * epoch..31 * (epoch + 1)).0
        };
        assert_eq!(epoch(0, 0), epoch(0, 0));
        assert_ne!(epoch(0, 0)[..32], epoch(1, 0)[..32]);
        assert_ne!(epoch(0, 0)[..32], epoch(0, 1)[..32]);
        assert_eq!(HashSet::<u32>::from_iter((0..4).flat_map(|number| epoch(0, number))).len(), 1020);
    }

    #[test]
    fn a_domain_with_lanes_of_its_own_keeps_its_share_and_repeats_no_sample() {
        let domains = [Some(0), Some(0), Some(1), Some(1), None];
        let streams = (0..).zip(domains).map(|(at, own_lanes)| Stream { own_lanes, ..stream(1000 * at, &[320], 1) });
        let (samples, _) = walk(&Plan::new(streams.collect(), 0, 2, 8), 0..100);
        assert_eq!(HashSet::<&u32>::from_iter(&samples).len(), 5 * 320);
        let holds_only =
            |domain: u32| samples.chunks(8).filter(|lane| lane.iter().all(|it| it / 2000 == domain)).count();
        assert_eq!([0, 1, 2].map(holds_only), [40, 40, 0]);
    }

    #[test]
    fn a_rare_class_is_drawn_evenly_over_its_samples() {
        let plan = Plan::new(vec![stream(0, &[12, 8], 1), stream(100, &[900], 1)], 3, 4, 8);
        let (samples, _) = walk(&plan, 0..50);
        assert!((0..20).all(|rare| samples.iter().filter(|&&sample| sample == rare).count() == 40));
    }
}
