//! Turns scores into a decision. It fails closed: a low score gives `live` only if the scored face is all that the
//! file shows, with no second face of similar size and no further page.

use ingest::Crop;
use serde::Serialize;

/// Another face counts against `live` from this size on, as a share of the scored face's side.
/// The portrait on an ID card and people in the background are smaller.
const RIVAL_SIZE: f32 = 0.45;
/// A ready-made crop with fewer pixels on a side shows no face.
const MIN_SIDE: u32 = 16;
/// A crop is blank if no colour channel has a standard deviation of this many levels in 255.
const MIN_CONTRAST: f64 = 3.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Live,
    Spoof,
    Inconclusive,
    NoFace,
    Unreadable,
}

/// The result for an image, a video or one of its frames.
#[derive(Clone, Serialize)]
pub struct Finding {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<u32>,
    pub decision: Decision,
    pub score: Option<f64>,
    /// Why it cannot be `live`, whatever its score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many were found, of any size; in a video, the most in one frame. `None` if none were looked for.
    pub faces: Option<usize>,
    /// Left, top, width and height.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub face: Option<[f32; 4]>,
    /// Where the picture of its clue map was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clue_map: Option<String>,
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Decision::Live => "live",
            Decision::Spoof => "spoof",
            Decision::Inconclusive => "inconclusive",
            Decision::NoFace => "no_face",
            Decision::Unreadable => "unreadable",
        }
    }
}

impl Finding {
    fn unscored(decision: Decision, reason: Option<String>) -> Finding {
        Finding { frame: None, decision, score: None, reason, faces: None, face: None, clue_map: None }
    }

    pub(crate) fn no_face(reason: &str) -> Finding {
        Finding { faces: Some(0), ..Finding::unscored(Decision::NoFace, Some(reason.into())) }
    }

    pub(crate) fn unreadable(reason: String) -> Finding {
        Finding::unscored(Decision::Unreadable, Some(reason))
    }

    /// `doubt` is a reason not to take a low score for `live`.
    fn scored(score: f64, threshold: f64, doubt: Option<String>) -> Finding {
        if !score.is_finite() {
            return Finding::unreadable(format!("the model's score is {score}"));
        }
        let decision = match doubt {
            _ if scoring::is_spoof(score, threshold) => Decision::Spoof,
            Some(_) => Decision::Inconclusive,
            None => Decision::Live,
        };
        Finding { score: Some(score), ..Finding::unscored(decision, doubt) }
    }

    pub(crate) fn of_crop(crop: &Crop, score: f64, threshold: f64) -> Finding {
        // A ready-made crop has not been through the detector, and the model would score even one black pixel.
        // So tiny and blank crops are caught here.
        if crop.face.is_none() {
            let [width, height] = crop.source_size;
            if width.min(height) < MIN_SIDE {
                return Finding::no_face(&format!("{width}×{height} pixels are too few for a face"));
            }
            if is_blank(&crop.pixels) {
                return Finding::no_face("the picture is blank");
            }
        }
        let rivals = crop.other_faces.iter().filter(|other| other.relative_size >= RIVAL_SIZE).count();
        let doubt = match crop.ambiguity {
            Some(ambiguity) => Some(ambiguity.to_string()),
            None if rivals > 0 => Some(format!("{} faces are of similar size, and only one is scored", rivals + 1)),
            None => None,
        };
        let faces = crop.face.map(|_| 1 + crop.other_faces.len());
        Finding { faces, face: crop.face, ..Finding::scored(score, threshold, doubt) }
    }

    /// The score is the mean over the frames that have one, and most of them must.
    pub(crate) fn of_video(frames: &[Finding], threshold: f64) -> Finding {
        let scores = Vec::from_iter(frames.iter().filter_map(|frame| frame.score));
        if scores.is_empty() {
            if frames.iter().any(|frame| frame.decision == Decision::NoFace) {
                return Finding::no_face("no frame has a face");
            }
            return Finding::unscored(Decision::Unreadable, frames.iter().find_map(|frame| frame.reason.clone()));
        }
        let doubt_in = |frame: &Finding| Some(format!("in frame {}, {}", frame.frame?, frame.reason.as_ref()?));
        let doubt = if 2 * scores.len() <= frames.len() {
            Some(format!("only {} of {} frames have a face", scores.len(), frames.len()))
        } else {
            frames.iter().filter(|frame| frame.score.is_some()).find_map(doubt_in)
        };
        let mean = scores.iter().sum::<f64>() / scores.len() as f64;
        let faces = frames.iter().filter(|frame| frame.score.is_some()).filter_map(|frame| frame.faces).max();
        Finding { faces, ..Finding::scored(mean, threshold, doubt) }
    }

    /// Drops an inconclusive score, so that a program with a threshold of its own cannot accept it either.
    pub(crate) fn without_misleading_score(self) -> Finding {
        Finding { score: self.score.filter(|_| self.decision != Decision::Inconclusive), ..self }
    }
}

fn is_blank(pixels: &[u8]) -> bool {
    let count = (pixels.len() / 3) as f64;
    (0..3).all(|channel| {
        let levels = || pixels.iter().skip(channel).step_by(3).map(|&level| f64::from(level));
        let mean = levels().sum::<f64>() / count;
        let variance = levels().map(|level| (level - mean).powi(2)).sum::<f64>() / count;
        variance.sqrt() < MIN_CONTRAST
    })
}
