//! Where sums over the rows go.

use tch::{Kind, Tensor};

use crate::kernel::{SUM_ROWS, SUMS_ACROSS, checked};

/// A parameter's gradient, or another contiguous f32 result.
pub struct Destination {
    pub place: Tensor,
    /// Adds to what is there; otherwise overwrites it.
    pub accumulate: bool,
}

impl Destination {
    pub fn write(&self, values: &Tensor) {
        let mut place = self.place.shallow_clone();
        if self.accumulate { place += values } else { place.copy_(values) }
    }

    /// Receives the sum of each column of `partials`, from `first_column` on.
    pub(crate) fn sum_rows(&self, partials: &Tensor, first_column: usize) {
        let (rows, stride) = partials.size2().map(|(rows, stride)| (rows as usize, stride as usize)).unwrap();
        let columns = self.place.numel();
        let source = checked(partials, Kind::Float, rows * stride).narrow(1, first_column as i64, columns as i64);
        let tensors = [&source, checked(&self.place, Kind::Float, columns)];
        let sizes = [rows, columns, stride, self.accumulate.into()];
        // SAFETY: the sizes are those of the tensors.
        unsafe { SUM_ROWS.launch([columns.div_ceil(SUMS_ACROSS), 1, 1], &tensors, &sizes, &[]) };
    }
}
