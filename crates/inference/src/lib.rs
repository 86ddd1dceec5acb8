//! Using a trained model.
//!
//! - To measure its error rates on a data set, as `cluemap eval` does: [`evaluate`].
//! - To score new crops or export it, as `cluemap predict` and `cluemap export` do: [`deploy`].

pub mod deploy;
pub mod evaluate;
