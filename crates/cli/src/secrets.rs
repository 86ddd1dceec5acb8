//! What lets trainers and their coordinator trust each other.

use std::path::Path;

use anyhow::Result;
use common::fault::refusal;

/// The cluster's token. It comes from the environment, since every user of a machine can read a process's arguments.
pub fn token() -> Option<String> {
    std::env::var("CLUEMAP_TOKEN").ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn read_pem(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| refusal!("cannot read {}: {error}; give a PEM file", path.display()))
}
