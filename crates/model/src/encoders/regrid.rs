//! From an encoder's own grid of tokens to the one that the heads take.

use std::cell::OnceCell;

use tch::Tensor;

use crate::GRID;
use crate::nn::{Layer, Pass};

/// Each cell is the mean of the tokens that it overlaps, as in PyTorch's adaptive pooling.
///
/// It is one matrix product, because the pooling operator's gradient on a GPU differs from run to run.
pub struct Regrid {
    side: usize,
    extra_tokens: usize,
    adds_class_token: bool,
    shares: OnceCell<Tensor>,
}

impl Regrid {
    /// For a grid of `side` × `side`, after some `extra_tokens`.
    pub fn new(side: i64, extra_tokens: i64) -> Regrid {
        Regrid {
            side: side as usize,
            extra_tokens: extra_tokens as usize,
            adds_class_token: false,
            shares: OnceCell::new(),
        }
    }

    /// Adds the first token to every cell, so that the embedding has both the class token and the patches.
    pub fn with_class_token(self) -> Regrid {
        Regrid { adds_class_token: true, ..self }
    }

    /// Each token's share of each cell, as `[cells, tokens]`.
    fn shares(&self) -> Tensor {
        let grid = GRID as usize;
        let span = |cell: usize| cell * self.side / grid..((cell + 1) * self.side).div_ceil(grid);
        let tokens = self.extra_tokens + self.side * self.side;
        let mut shares = vec![0f32; grid * grid * tokens];
        for (cell, shares) in shares.chunks_mut(tokens).enumerate() {
            let rows = span(cell / grid);
            let columns = span(cell % grid);
            let share = ((rows.len() * columns.len()) as f32).recip();
            shares[0] = self.adds_class_token.into();
            for row in rows {
                shares[self.extra_tokens + row * self.side..][columns.clone()].fill(share);
            }
        }
        Tensor::from_slice(&shares).view([GRID * GRID, -1])
    }
}

impl Layer for Regrid {
    fn forward(&self, tokens: &Tensor, _: &Pass) -> Tensor {
        let images = tokens.size()[0];
        let shares = self.shares.get_or_init(|| self.shares().to(tokens.device())).to_kind(tokens.kind());
        shares.expand([images, -1, -1], false).bmm(&tokens.flatten(1, -2)).view([images, GRID, GRID, -1])
    }
}
