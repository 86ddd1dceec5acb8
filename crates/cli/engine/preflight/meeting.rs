//! Lets nodes that have no connection yet exchange small values, through files in the run's storage.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::fault::refuse;
use serde::Serialize;
use serde::de::DeserializeOwned;
use storage::Store;
use torch_ext::group::Rendezvous;

use crate::preflight::Options;

pub struct Meeting {
    store: Store,
    folder: String,
    node: usize,
    /// The nodes that have come to every stage so far.
    present: Vec<usize>,
}

impl Meeting {
    pub fn open(store: &Store, options: &Options) -> Result<Meeting> {
        let node = options.node;
        let id = &options.id;
        let meeting = Meeting {
            store: store.clone(),
            folder: format!("preflight/{id}"),
            node,
            present: (0..options.nodes).collect(),
        };
        if !store.create(&meeting.own_file("claim"), run_state::unique_id().into())? {
            refuse!("preflight `{id}` has had a node {node} already; give each node its own --node, or use a new --id");
        }
        Ok(meeting)
    }

    pub fn own_file(&self, stage: &str) -> String {
        format!("{}/{stage}/{}", self.folder, self.node)
    }

    pub fn has_all(&self, nodes: &[usize]) -> bool {
        nodes.iter().all(|node| self.present.contains(node))
    }

    /// Every node's value for `stage`. Those that do not come in time are left out from here on.
    pub fn gather<T>(&mut self, stage: &str, own: &T, timeout: Duration) -> Result<BTreeMap<usize, T>>
    where
        T: Serialize + DeserializeOwned,
    {
        self.store.put(&self.own_file(stage), serde_json::to_vec(own)?.into())?;
        let start = Instant::now();
        let folder = format!("{}/{stage}/", self.folder);
        let present_file = format!("{}/{stage}.present", self.folder);
        // The first node to stop waiting decides who came, so that all agree.
        self.present = loop {
            if let Some(present) = self.store.get(&present_file)? {
                break serde_json::from_slice(&present)?;
            }
            let listed = self.store.list(&folder)?;
            let has_come = |node: &&usize| listed.iter().any(|entry| entry.name == format!("{folder}{node}"));
            let came: Vec<&usize> = self.present.iter().filter(has_come).collect();
            if came.len() == self.present.len() || start.elapsed() >= timeout {
                self.store.create(&present_file, serde_json::to_vec(&came)?.into())?;
            } else {
                sleep_between_polls(start);
            }
        };
        if !self.present.contains(&self.node) {
            refuse!(
                "the other nodes went on without this one; start them all again with a new --id and a longer --wait"
            );
        }
        let read = |&node: &usize| {
            let value = self.store.get(&format!("{folder}{node}"))?.context("a node's results have gone")?;
            Ok((node, serde_json::from_slice(&value)?))
        };
        self.present.iter().map(read).collect()
    }

    /// The key-value store through which the two nodes of `pair` set up a process group on one device.
    pub fn keys(&self, pair: [usize; 2], device: usize, timeout: Duration) -> Keys {
        let prefix = format!("{}/keys/{}/{}-{device}-", self.folder, pair[0], pair[1]);
        Keys { store: self.store.clone(), prefix, timeout }
    }

    /// Deletes the keys of the pairs that this node led. The results stay, since others may still be reading them.
    pub fn delete_keys(&self) -> Result<()> {
        let keys = self.store.list(&format!("{}/", self.own_file("keys")))?;
        keys.iter().try_for_each(|key| self.store.delete(&key.name))
    }
}

pub struct Keys {
    store: Store,
    prefix: String,
    timeout: Duration,
}

impl Keys {
    fn name(&self, key: &str) -> String {
        self.prefix.clone() + &key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
    }
}

impl Rendezvous for Keys {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.store.put(&self.name(key), value.to_vec().into())
    }

    fn get(&self, key: &str, wait: bool) -> Result<Option<Vec<u8>>> {
        let start = Instant::now();
        loop {
            let value = self.store.get(&self.name(key))?;
            if value.is_some() || !wait {
                return Ok(value.map(Vec::from));
            }
            ensure!(start.elapsed() < self.timeout, "the other node did not come");
            sleep_between_polls(start);
        }
    }
}

/// Sleeps between polls, for longer the longer it has waited, since a bucket charges for each request.
fn sleep_between_polls(waiting_since: Instant) {
    std::thread::sleep((waiting_since.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_secs(2)));
}
