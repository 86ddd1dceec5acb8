//! Some splits of some data sets, as one list of samples.

use std::collections::BTreeSet;

use anyhow::Result;
use common::fault::refuse;
use common::table;
use report::{DataFacts, Skipped};
use scoring::{Column, Samples};
use shards::format::Signature;
use shards::{Dataset, Sample, Split};

pub struct Selection {
    pub sets: Vec<Dataset>,
    /// Each sample, with the position of its data set in `sets`.
    pub rows: Vec<(usize, Sample)>,
    pub skipped: Skipped,
}

impl Selection {
    pub fn new(sets: &[Dataset], splits: &[Split]) -> Result<Selection> {
        let mut selection = Selection { sets: sets.to_vec(), rows: Vec::new(), skipped: Skipped::default() };
        for (position, set) in sets.iter().enumerate() {
            for &split in splits {
                selection.rows.extend(set.samples(split)?.into_iter().map(|sample| (position, sample)));
                selection.skipped.live += set.skipped(split).live;
                selection.skipped.spoof += set.skipped(split).spoof;
            }
        }
        if selection.rows.is_empty() {
            refuse!(
                "{} has no {} samples under the protocol {}; choose others with --split or --protocol, \
                 or another data set with --data",
                sets[0].location(),
                splits[0],
                sets[0].protocol().name
            );
        }
        Ok(selection)
    }

    pub fn labels(&self) -> Vec<u8> {
        self.rows.iter().map(|(_, sample)| sample.label).collect()
    }

    pub fn select(&self, rows: &[usize]) -> Selection {
        Selection { sets: self.sets.clone(), rows: rows.iter().map(|&row| self.rows[row].clone()).collect(), ..*self }
    }

    pub fn signatures(&self) -> Result<Vec<Signature>> {
        let mut signatures = Vec::new();
        for rows in self.rows.chunk_by(|first, second| first.0 == second.0) {
            signatures.extend(self.sets[rows[0].0].signatures(rows.iter().map(|(_, sample)| sample.place))?);
        }
        Ok(signatures)
    }

    /// The pixels of these rows, in their order.
    pub fn read(&self, rows: &[usize]) -> Result<Vec<u8>> {
        let mut parts = Vec::new();
        for rows in rows.chunk_by(|&first, &second| self.rows[first].0 == self.rows[second].0) {
            let places = Vec::from_iter(rows.iter().map(|&row| self.rows[row].1.place));
            parts.push(self.sets[self.rows[rows[0]].0].read_places(&places)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat() })
    }

    /// What to call a row in the report.
    pub fn name(&self, row: usize) -> String {
        let Sample { source, frame, .. } = &self.rows[row].1;
        frame.map_or(source.clone(), |frame| format!("{source}, frame {frame}"))
    }

    pub fn facts(sets: &[Dataset]) -> Vec<DataFacts> {
        let facts = |set: &Dataset| DataFacts {
            name: set.manifest().description.name.clone(),
            location: set.location().to_owned(),
            protocol: set.protocol().name.clone(),
            checksum: set.manifest().index.checksum.clone(),
        };
        sets.iter().map(facts).collect()
    }

    /// The rows with their scores.
    pub fn samples(&self, scores: Vec<f64>) -> Samples {
        let is_mix = self.sets.len() > 1;
        let column = |text: &dyn Fn(&Sample) -> Option<&String>| -> Column {
            self.rows.iter().map(|(_, sample)| text(sample).map_or("", String::as_str)).collect()
        };
        // Subjects of different data sets are different people even if their names match, so a mix prefixes the names.
        let within_set = |text: &dyn Fn(&Sample) -> Option<&String>| {
            let names = column(text).merged_by(table::plain_name);
            if !is_mix {
                return names;
            }
            let with_set = self.rows.iter().enumerate().map(|(row, (set, _))| match names.get(row) {
                "" => String::new(),
                name => format!("{}/{name}", set + 1),
            });
            Vec::from_iter(with_set).iter().map(String::as_str).collect()
        };
        let names: BTreeSet<&String> = self.rows.iter().flat_map(|(_, sample)| sample.labels.keys()).collect();
        let mut others =
            Vec::from_iter(names.iter().map(|&name| (name.clone(), column(&|sample| sample.labels.get(name)))));
        if is_mix {
            others
                .insert(0, ("data set".into(), self.rows.iter().map(|(set, _)| self.sets[*set].location()).collect()));
        }
        Samples {
            scores,
            labels: self.labels(),
            attack: column(&|sample| sample.attack.as_ref()),
            subject: within_set(&|sample| sample.subject.as_ref()),
            video: within_set(&|sample| sample.video.as_ref()),
            others,
        }
    }
}
