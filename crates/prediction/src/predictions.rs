//! What `predict` says of each file.

use anyhow::Result;
use report::{Grid, words};
use serde::Serialize;

use crate::decision::Finding;

const CSV_COLUMNS: [&str; 5] = ["path", "decision", "remark", "score", "faces"];

#[derive(Serialize)]
pub struct Predictions {
    pub threshold: f64,
    pub files: Vec<Prediction>,
    /// The folders' files that are neither images nor videos.
    pub left_out: Vec<String>,
}

#[derive(Serialize)]
pub struct Prediction {
    /// `None` for an input that is not a file.
    pub path: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
    /// A video's frames.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<Finding>,
}

impl Prediction {
    /// From an image's one finding, or from those of a video's frames.
    pub(crate) fn new(path: Option<String>, mut frames: Vec<Finding>, threshold: f64) -> Prediction {
        let is_video = frames.iter().any(|frame| frame.frame.is_some());
        let finding = if is_video || frames.is_empty() {
            Finding::of_video(&frames, threshold)
        } else {
            std::mem::take(&mut frames).remove(0)
        };
        let frames = frames.into_iter().map(Finding::without_misleading_score).collect();
        Prediction { path, finding: finding.without_misleading_score(), frames }
    }

    fn remark(&self) -> String {
        let scored = self.frames.iter().filter(|frame| frame.score.is_some()).count();
        let frames = (!self.frames.is_empty()).then(|| format!("{scored} of {} frames have a face", self.frames.len()));
        self.finding.reason.clone().or(frames).unwrap_or_default()
    }
}

impl Predictions {
    pub fn text(&self) -> String {
        let mut grid = Grid { word_columns: 5, ..Grid::new(&["Decision", "Score", "File", "Faces", ""]) };
        for file in &self.files {
            let Finding { decision, score, faces, .. } = file.finding;
            grid.rows.push(vec![
                decision.name().replace('_', " "),
                score.map_or(words::ABSENT.into(), words::score),
                file.path.clone().unwrap_or_default(),
                faces.map_or(words::ABSENT.into(), |faces| faces.to_string()),
                file.remark(),
            ]);
        }
        format!("{}A score of {} or more means spoof.", grid.text(), words::score(self.threshold))
    }

    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut grid = Grid { word_columns: 3, ..Grid::new(&CSV_COLUMNS) };
        for file in &self.files {
            let Finding { decision, score, faces, .. } = file.finding;
            grid.rows.push(vec![
                file.path.clone().unwrap_or_default(),
                decision.name().into(),
                file.remark(),
                score.map(|score| score.to_string()).unwrap_or_default(),
                faces.map(|faces| faces.to_string()).unwrap_or_default(),
            ]);
        }
        grid.csv()
    }

    /// Whether a file starts as [`Predictions::csv`] does, with or without `faces`. One with a user's column does not.
    pub fn is_csv(start: &[u8]) -> bool {
        let headers = [&CSV_COLUMNS[..], &CSV_COLUMNS[..4]].map(|columns| columns.join(",") + "\n");
        headers.iter().any(|header| start.starts_with(header.as_bytes()))
    }
}
