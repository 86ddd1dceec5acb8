//! The losses. To add one, write its file here, and give it a line in [`of`] and one in [`config::LOSSES`].

mod cross_entropy;
mod distill;
mod focal;
mod interface;
mod pixel;
pub mod triplet;

pub use interface::{BatchLoss, BatchShare, GlobalBatch, ImageLoss, Loss, Targets};

/// How a term of the job's loss is computed.
pub fn of(term: &config::LossTerm) -> Loss {
    match term.name {
        "ce" => Loss::PerImage(cross_entropy::loss),
        "focal" => Loss::PerImage(focal::loss),
        triplet::NAME => Loss::OverBatch(triplet::loss),
        "pixel" => Loss::PerImage(pixel::loss),
        "distill" => Loss::PerImage(distill::loss),
        name => unreachable!("the loss `{name}` is listed in `config`, and must be listed here too"),
    }
}

#[test]
fn every_listed_loss_is_computed_from_what_it_says_that_it_reads() {
    for term in config::LOSSES {
        assert!(matches!(of(term), Loss::PerImage(_)) || term.reads == config::Reads::Points, "{}", term.name);
    }
}
