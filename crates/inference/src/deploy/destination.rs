//! The folder that an export is written to. A file is replaced only if an earlier export of the same run wrote it,
//! and nobody has changed it since.

use anyhow::Result;
use common::fault::refuse;
use run_state::export::{self, Package};
use shards::format::StoredFile;
use storage::{Bytes, Store};

use crate::deploy::card;

/// An export of release 0.2 has no checksum of its model card. The card may have been edited, so it is kept here.
const KEPT_CARD: &str = "README.previous.md";

pub struct Destination {
    pub store: Store,
    earlier: Option<Package>,
}

impl Destination {
    pub fn open(location: &str, run_id: &str) -> Result<Destination> {
        let store = Store::open(location)?;
        let earlier = Package::read(&store)?;
        if earlier.as_ref().is_some_and(|earlier| earlier.run != run_id) {
            refuse!("{} holds an export that is not from this run; choose a new folder for --out", store.location());
        }
        Ok(Destination { store, earlier })
    }

    /// Refuses to go on if writing this file would lose anything. A file that already has the `new` content is fine,
    /// since an interrupted export may have left it.
    pub fn check(&self, name: &str, new: Option<&StoredFile>) -> Result<()> {
        let Some(size) = self.store.size(name)? else { return Ok(()) };
        let earlier = self.earlier.iter().flat_map(|earlier| earlier.weights.iter().chain(&earlier.other_files));
        let ours = Vec::from_iter(earlier.chain(new).filter(|file| file.name == name && file.bytes == size));
        let content = if ours.is_empty() { None } else { self.store.get(name)? };
        if content.is_some_and(|content| ours.iter().any(|file| file.matches(&content))) {
            return Ok(());
        }
        if name == card::FILE && self.has_unlisted_card() && self.store.size(KEPT_CARD)?.is_none() {
            return Ok(());
        }
        refuse!(
            "{}/{name} exists and is not as an export of this run wrote it, so it is left as it is. \
             Move it away, or choose a new folder for --out",
            self.store.location()
        );
    }

    /// The package comes last, so that an export which has it is whole.
    pub fn write(&self, files: Vec<(&str, Bytes)>, package: Bytes) -> Result<()> {
        for (name, content) in &files {
            self.check(name, Some(&StoredFile::describe(name, content)))?;
        }
        if self.has_unlisted_card()
            && let Some(card) = self.store.get(card::FILE)?
        {
            self.store.create(KEPT_CARD, card)?;
        }
        // An ONNX model that is left over would have other weights, or another threshold.
        let earlier = self.earlier.iter().flat_map(|earlier| &earlier.other_files);
        let left_over = Vec::from_iter(earlier.filter(|file| files.iter().all(|(name, _)| *name != file.name)));
        left_over.iter().try_for_each(|file| self.check(&file.name, None))?;
        left_over.iter().try_for_each(|file| self.store.delete(&file.name))?;
        files.into_iter().try_for_each(|(name, content)| self.store.put(name, content))?;
        self.store.put(export::FILE, package)
    }

    fn has_unlisted_card(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.other_files.is_empty())
    }
}
