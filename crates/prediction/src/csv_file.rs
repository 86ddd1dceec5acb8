//! The file that `predict --csv` names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use common::fault::refusal;
use storage::OutputFile;

use crate::Predictions;

pub enum CsvFile {
    /// It is replaced as a whole.
    Plain(OutputFile),
    /// A link, a pipe or a device such as `/dev/stdout`, which is written to and not replaced.
    Indirect(PathBuf),
}

impl CsvFile {
    /// Refuses a file that holds anything but earlier predictions, such as the first photo of `--csv *.jpg`.
    pub fn claim(location: &str) -> Result<CsvFile> {
        let path = Path::new(location);
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
            return Ok(CsvFile::Indirect(path.into()));
        }
        let file = OutputFile::claim(location, "--csv", Predictions::is_csv)?;
        Ok(if path.is_symlink() { CsvFile::Indirect(path.into()) } else { CsvFile::Plain(file) })
    }

    pub fn write(self, predictions: &Predictions) -> Result<()> {
        let content = predictions.csv()?;
        match self {
            CsvFile::Plain(file) => file.write(content).map(drop),
            CsvFile::Indirect(path) => fs::write(&path, content)
                .map_err(|error| refusal!("cannot write {}: {error}; choose another --csv", path.display())),
        }
    }
}
