//! The losses that a job can weigh. Histories, metrics and reports take their names from the list here.

use schemars::JsonSchema;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Declares each loss once: as a setting that holds its weight, and as an entry of [`LOSSES`].
macro_rules! losses {
    (
        weights { $($(#[$doc:meta])* $name:ident($title:literal, $reads:ident),)+ }
        settings { $($settings:tt)+ }
    ) => {
        /// The weight of each loss, and their parameters. A weight of 0 turns a loss off.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Loss {
            $($(#[$doc])* #[serde(default)] #[schemars(!default)] pub $name: f64,)+
            $($settings)+
        }

        pub const LOSSES: &[LossTerm] = &[
            $(LossTerm { name: stringify!($name), title: $title, reads: Reads::$reads },)+
        ];

        impl Loss {
            /// Every loss with its weight, in the order of [`LOSSES`].
            pub fn weights(&self) -> impl Iterator<Item = (&'static LossTerm, f64)> {
                LOSSES.iter().zip([$(self.$name),+])
            }
        }
    };
}

losses! {
    weights {
        /// Cross-entropy on the classifier.
        ce("Cross-entropy", Logits),
        /// Focal loss on the classifier.
        focal("Focal", Logits),
        /// Semi-hard triplet loss, mined over the global batch.
        triplet("Triplet", Points),
        /// Smooth L1 loss on the clue maps.
        pixel("Pixel", ClueMaps),
        /// Distillation of the scores of `distill.from` into the classifier.
        distill("Distillation", Logits),
    }
    settings {
        /// The triplet margin, in squared distance.
        pub margin: f64,
        /// What triplets act on. `auto` is the clue maps when the pixel loss is on, else the encoder.
        pub triplet_on: TripletOn,
        /// The focal loss's weight of attacks.
        pub focal_alpha: f64,
        /// The focal loss's exponent.
        pub focal_gamma: f64,
    }
}

/// One term of the training loss.
#[derive(Debug, PartialEq)]
pub struct LossTerm {
    /// Its key under `loss`, in the history and in metrics.
    pub name: &'static str,
    /// What a chart calls it.
    pub title: &'static str,
    pub reads: Reads,
}

/// The output of the network that a loss trains. Only the parts that some loss reads are built.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reads {
    /// The classifier's two logits.
    Logits,
    ClueMaps,
    /// One vector per image, taken from where `loss.triplet_on` says.
    Points,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TripletOn {
    Auto,
    Maps,
    Encoder,
}

/// Which output of a model is its score.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Score {
    /// The classifier's probability of spoof.
    Classifier,
    /// The mean of the clue maps.
    ClueMaps,
    /// A point's relative distance to the centres of the two classes.
    Centres,
}

impl Loss {
    /// The losses that are on, with their weights.
    pub fn active(&self) -> impl Iterator<Item = (&'static LossTerm, f64)> {
        self.weights().filter(|(_, weight)| *weight > 0.0)
    }

    /// Whether a loss that is on reads this output.
    pub fn trains(&self, output: Reads) -> bool {
        self.active().any(|(term, _)| term.reads == output)
    }

    /// Whether points come from the clue maps rather than from the encoder's embeddings.
    pub fn points_from_maps(&self) -> bool {
        self.trains(Reads::Points)
            && match self.triplet_on {
                TripletOn::Auto => self.trains(Reads::ClueMaps),
                TripletOn::Maps => true,
                TripletOn::Encoder => false,
            }
    }

    /// Whether only points would train the clue maps. They cannot if the maps start flat.
    pub fn needs_trained_maps(&self) -> bool {
        self.points_from_maps() && !self.trains(Reads::ClueMaps)
    }

    /// Whether the decoders are built.
    pub fn needs_decoders(&self) -> bool {
        self.trains(Reads::ClueMaps) || self.points_from_maps()
    }

    /// The classifier gives the score if it is trained, and otherwise the clue maps do if they are.
    pub fn score(&self) -> Score {
        if self.trains(Reads::Logits) {
            Score::Classifier
        } else if self.trains(Reads::ClueMaps) {
            Score::ClueMaps
        } else {
            Score::Centres
        }
    }
}

/// One step's unweighted value of each loss that is on. In JSON it has a key for every loss, with null for the others.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LossValues([Option<f64>; LOSSES.len()]);

impl LossValues {
    pub fn get(&self, name: &str) -> Option<f64> {
        self.0[position(name)?]
    }

    pub fn set(&mut self, term: &LossTerm, value: f64) {
        self.0[position(term.name).expect("every term is in the list")] = Some(value);
    }

    /// Every loss, in the order of [`LOSSES`].
    pub fn iter(&self) -> impl Iterator<Item = (&'static LossTerm, Option<f64>)> + use<> {
        LOSSES.iter().zip(self.0)
    }

    /// The same without NaN and infinities, which JSON cannot hold.
    pub fn finite(self) -> LossValues {
        LossValues(self.0.map(|value| value.filter(|value| value.is_finite())))
    }
}

fn position(name: &str) -> Option<usize> {
    LOSSES.iter().position(|term| term.name == name)
}

impl Serialize for LossValues {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(term, value)| (term.name, value)))
    }
}

impl<'de> Deserialize<'de> for LossValues {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<LossValues, D::Error> {
        deserializer.deserialize_map(LossValues::default())
    }
}

/// A history has no key for a loss that is newer than it.
impl<'de> Visitor<'de> for LossValues {
    type Value = LossValues;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the value of each loss")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<LossValues, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            match position(&name) {
                Some(index) => self.0[index] = map.next_value()?,
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}
