//! What a model has seen, and where its weights began. A run stores this when it starts, so that leaks are found even
//! after its data and its parents are gone.

use anyhow::{Context, Result};
use common::fault::{refusal, unless_refused};
use config::{Job, WeightSource};
use rayon::prelude::*;
use run_state::Run;
use run_state::export::Package;
use serde::{Deserialize, Serialize};
use shards::format::{Signature, StoredFile};
use shards::{CopyFinder, Data, Split};
use storage::Store;

const FILE: &str = "data/provenance.json";
const SIGNATURES_FILE: &str = "data/seen.bin";
/// Runs of 0.2 store no provenance, so theirs is rebuilt from their parents. This ends a circle of those.
const MAX_GENERATIONS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// The encoder's very first weights: `random`, `hub`, a name on the hub, or `file`. It holds no path.
    pub first_weights: String,
    /// The ids of the runs whose weights started this one, nearest first.
    pub parents: Vec<String>,
    /// False if the weights have learnt from samples that are not known, as those of an export have.
    pub is_complete: bool,
}

pub struct Provenance {
    pub lineage: Lineage,
    /// What it was trained on, its parents' training and dev samples included, and then its own dev samples.
    seen: Vec<Signature>,
    trained_count: usize,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    lineage: Lineage,
    trained_count: usize,
    signatures: StoredFile,
}

/// How many of a job's dev and test samples show a picture that the model sees before it is rated on them.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct LeakCounts {
    pub dev: usize,
    pub test: usize,
}

impl Lineage {
    /// It reads no data.
    pub fn of_run(run: &Run) -> Result<Lineage> {
        match Stored::read(&run.store)? {
            Some(stored) => Ok(stored.lineage),
            None => Ok(Provenance::before(&run.record.job, 0)?.lineage),
        }
    }
}

impl Stored {
    fn read(store: &Store) -> Result<Option<Stored>> {
        store.get(FILE)?.map(|bytes| serde_json::from_slice(&bytes).map_err(|_| damaged(store, FILE))).transpose()
    }
}

fn damaged(store: &Store, name: &str) -> anyhow::Error {
    let location = store.location();
    refusal!(
        "{location}/{name} is damaged; put back a good copy, or delete {location}/{FILE} to rebuild it from the data"
    )
}

impl Provenance {
    /// What the job's run has stored, or else what it would store.
    pub fn of_job(job: &Job, data: &Data) -> Result<Provenance> {
        let stored = job.out.is_some().then(|| Provenance::stored(&run_state::store(job)?)).transpose()?.flatten();
        stored.map_or_else(|| Provenance::before(job, 0)?.with(data), Ok)
    }

    pub fn of_run(run: &Run) -> Result<Provenance> {
        Provenance::of_ancestor(run, 0)
    }

    pub fn of_export(package: &Package) -> Provenance {
        let first_weights = package.settings["model"]["weights"].as_str().unwrap_or("file").to_owned();
        Provenance::empty(Lineage { first_weights, parents: package.parents.clone(), is_complete: false })
    }

    /// Stores it with a run, unless that has its own.
    pub fn save(&self, store: &Store) -> Result<()> {
        if store.size(FILE)?.is_some() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        self.seen.iter().for_each(|signature| signature.write(&mut bytes));
        let signatures = StoredFile::describe(SIGNATURES_FILE, &bytes);
        store.put(SIGNATURES_FILE, bytes.into())?;
        let stored = Stored { lineage: self.lineage.clone(), trained_count: self.trained_count, signatures };
        store.put(FILE, serde_json::to_vec_pretty(&stored)?.into())
    }

    /// For each sample, whether the model was trained on its picture or, if `counts_dev`, was tuned on it.
    pub fn has_seen(&self, samples: &[Signature], counts_dev: bool) -> Vec<bool> {
        let finder = CopyFinder::new(if counts_dev { &self.seen } else { &self.seen[..self.trained_count] });
        samples.par_iter().map(|signature| finder.find(signature).is_some()).collect()
    }

    pub fn leaks(&self, data: &Data) -> Result<LeakCounts> {
        let count = |split| {
            let seen = self.has_seen(&signatures(data, split)?, split == Split::Test);
            anyhow::Ok(seen.into_iter().filter(|is_seen| *is_seen).count())
        };
        Ok(LeakCounts { dev: count(Split::Dev)?, test: count(Split::Test)? })
    }

    /// Why a leak among `samples` could go unnoticed, if it could.
    pub fn blind_spot(&self, samples: &[Signature]) -> Option<&'static str> {
        if !self.lineage.is_complete {
            return Some("Not all that this model was trained on is known, so these samples may overlap with it.");
        }
        let lacks_thumbnails = self.seen.iter().chain(samples).any(|signature| signature.thumbnail.is_none());
        lacks_thumbnails.then_some(
            "Some of the data was prepared by an earlier release, so only identical crops were looked for among the \
             training samples, and no resized or re-encoded copies.",
        )
    }

    fn empty(lineage: Lineage) -> Provenance {
        Provenance { lineage, seen: Vec::new(), trained_count: 0 }
    }

    fn stored(store: &Store) -> Result<Option<Provenance>> {
        let Some(Stored { lineage, trained_count, signatures }) = Stored::read(store)? else { return Ok(None) };
        let bytes = store.get(SIGNATURES_FILE)?.filter(|bytes| signatures.matches(bytes));
        let seen =
            bytes.map(|bytes| Vec::from_iter(Signature::read_all(&bytes))).filter(|seen| trained_count <= seen.len());
        Ok(Some(Provenance { lineage, seen: seen.ok_or_else(|| damaged(store, SIGNATURES_FILE))?, trained_count }))
    }

    fn of_ancestor(run: &Run, generation: usize) -> Result<Provenance> {
        if let Some(stored) = Provenance::stored(&run.store)? {
            return Ok(stored);
        }
        let mut before = Provenance::before(&run.record.job, generation)?;
        match unless_refused(Data::open(&run.record.job))?.filter(|data| data.fingerprint() == run.record.data) {
            Some(data) => before.with(&data),
            None => {
                before.lineage.is_complete = false;
                Ok(before)
            }
        }
    }

    /// What a job's model knows before it sees its data: all that its first weights and its teacher have seen.
    fn before(job: &Job, generation: usize) -> Result<Provenance> {
        let mut known = Provenance::of_first_weights(job, generation)?;
        if let Some(teacher) = &job.distill.from {
            let taught = if generation < MAX_GENERATIONS { Provenance::of_parent(teacher, generation)? } else { None };
            known.lineage.is_complete &= taught.as_ref().is_some_and(|taught| taught.lineage.is_complete);
            // Not its dev samples: they only chose its epoch, and are usually the student's dev samples too.
            known.seen.extend(taught.iter().flat_map(|taught| &taught.seen[..taught.trained_count]));
        }
        Ok(known)
    }

    fn of_first_weights(job: &Job, generation: usize) -> Result<Provenance> {
        let lineage = |first_weights: &str, is_complete| Lineage {
            first_weights: first_weights.into(),
            parents: Vec::new(),
            is_complete,
        };
        let Some(parent) = &job.init_from else { return Ok(Provenance::empty(lineage(&first_weights(job), true))) };
        let is_model = !parent.ends_with(".safetensors") && generation < MAX_GENERATIONS;
        let found =
            if is_model { Provenance::of_parent(parent, generation).context("cannot use init_from")? } else { None };
        Ok(found.unwrap_or_else(|| Provenance::empty(lineage("file", false))))
    }

    /// `None` if it is gone.
    fn of_parent(location: &str, generation: usize) -> Result<Option<Provenance>> {
        let Some(store) = unless_refused(Store::open(location))? else { return Ok(None) };
        let (id, mut parent) =
            match (unless_refused(Package::read(&store))?.flatten(), unless_refused(Run::open(location))?) {
                (Some(package), _) => (package.run.clone(), Provenance::of_export(&package)),
                (None, Some(run)) => (run.record.id.clone(), Provenance::of_ancestor(&run, generation + 1)?),
                (None, None) => return Ok(None),
            };
        parent.lineage.parents.insert(0, id);
        Ok(Some(parent))
    }

    fn with(mut self, data: &Data) -> Result<Provenance> {
        self.seen.extend(signatures(data, Split::Train)?);
        // A run that goes on with its parent's data would otherwise hold every sample twice.
        self.seen.par_sort_unstable();
        self.seen.dedup();
        self.trained_count = self.seen.len();
        self.seen.extend(signatures(data, Split::Dev)?);
        Ok(self)
    }
}

fn first_weights(job: &Job) -> String {
    match job.model.weight_source() {
        WeightSource::File(_) => "file".into(),
        _ => job.model.weights.clone(),
    }
}

fn signatures(data: &Data, split: Split) -> Result<Vec<Signature>> {
    let each: Vec<_> = data.sets().iter().map(|set| set.signatures(set.places(split))).collect::<Result<_>>()?;
    Ok(each.into_iter().flatten().collect())
}
