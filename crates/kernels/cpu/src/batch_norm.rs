//! BatchNorm by lanes, with the residual and the ReLU that follow it. Values are `[images, rows, columns, channels]`,
//! and statistics are each lane's mean and biased variance, as `[lanes, 2, channels]`.

use tch::Tensor;
use torch_ext::cpu::parallel;

use crate::element::Element;
use crate::matrix::{Matrix, dimensions, empty};
use crate::vector::{Vector, vectors};

pub struct BatchNorm {
    /// The weight and the bias, as `[2, channels]`.
    pub parameters: Tensor,
    pub statistics: Tensor,
    pub epsilon: f64,
}

/// The statistics of `input`.
pub fn measure(input: &Tensor, lanes: usize) -> Tensor {
    dispatch!(input.kind(), E => measure_as::<E>(input, lanes))
}

impl BatchNorm {
    pub fn forward(&self, input: &Tensor, residual: Option<&Tensor>, relu: bool) -> Tensor {
        dispatch!(input.kind(), E => forward::<E>(self, input, residual, relu))
    }

    /// Overwrites `input` with its gradient, and returns that of the parameters. If there was a ReLU, pass its output;
    /// `gradient` then becomes the residual's.
    pub fn backward(&self, input: &Tensor, gradient: &Tensor, relu_output: Option<&Tensor>) -> Tensor {
        dispatch!(input.kind(), E => backward::<E>(self, input, gradient, relu_output))
    }

    fn inverse_deviations(&self) -> Tensor {
        (self.statistics.select(1, 1) + self.epsilon).rsqrt()
    }
}

/// An image is a task.
#[derive(Clone, Copy)]
struct Images {
    count: usize,
    per_lane: usize,
    places: usize,
    channels: usize,
}

impl Images {
    fn of(input: &Tensor, lanes: usize) -> Images {
        let (rows, channels) = dimensions(input);
        let count = input.size()[0] as usize;
        Images { count, per_lane: count / lanes, places: rows / count, channels }
    }

    /// Calls `visit` with the image, the lane, the row and the column of every vector.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    #[cfg_attr(not(feature = "avx2"), target_feature(enable = "avx512f"))]
    fn for_each(self, visit: impl Fn(usize, usize, usize, usize) + Sync + Copy) {
        parallel(self.count, &|tasks| {
            let Images { per_lane, places, channels, .. } = self;
            let visit = visit;
            for image in tasks {
                let lane = image / per_lane;
                for row in image * places..(image + 1) * places {
                    for column in vectors(channels) {
                        visit(image, lane, row, column);
                    }
                }
            }
        });
    }

    /// The mean over each lane of both `terms` of a lane, a row and a column, as `[lanes, 2, channels]`.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    #[cfg_attr(not(feature = "avx2"), target_feature(enable = "avx512f"))]
    fn means(self, terms: impl Fn(usize, usize, usize) -> [Vector; 2] + Sync + Copy) -> Tensor {
        let by_image = empty::<f32>(&[self.count / self.per_lane, self.per_lane, 2, self.channels]).zero_();
        let sums = Matrix::<f32>::of(&by_image);
        self.for_each(move |image, lane, row, column| {
            let [first, second] = terms(lane, row, column);
            sums.write(2 * image, column, first, true);
            sums.write(2 * image + 1, column, second, true);
        });
        let total = by_image.unbind(1).into_iter().reduce(|sum, image| sum + image).expect("a lane has images");
        total / (self.per_lane * self.places) as f64
    }
}

#[target_feature(enable = "avx2,fma")]
#[cfg_attr(not(feature = "avx2"), target_feature(enable = "avx512f"))]
fn measure_as<E: Element>(input: &Tensor, lanes: usize) -> Tensor {
    let images = Images::of(input, lanes);
    let values = Matrix::<E>::of(input);
    // Subtracting a typical value of the lane, so not a corner's, keeps the variance accurate in one pass.
    let samples = input.view([lanes as i64, -1, images.channels as i64]).select(1, images.places as i64 / 3 + 1);
    let origins = samples.to_kind(tch::Kind::Float).contiguous();
    let origin = Matrix::<f32>::of(&origins);
    let moments = images.means(move |lane, row, column| {
        let distance = values.load(row, column) - origin.load(lane, column);
        [distance, distance * distance]
    });
    let distance = moments.select(1, 0);
    let square = moments.select(1, 1);
    Tensor::stack(&[&origins + &distance, (square - distance.square()).clamp_min(0)], 1)
}

#[target_feature(enable = "avx2,fma")]
#[cfg_attr(not(feature = "avx2"), target_feature(enable = "avx512f"))]
fn forward<E: Element>(norm: &BatchNorm, input: &Tensor, residual: Option<&Tensor>, relu: bool) -> Tensor {
    let result = input.empty_like();
    let scales = norm.inverse_deviations() * norm.parameters.get(0);
    let shifts = norm.parameters.get(1) - norm.statistics.select(1, 0) * &scales;
    let values = Matrix::<E>::of(input);
    let output = Matrix::<E>::of(&result);
    let residual = residual.map(Matrix::<E>::of);
    let scale = Matrix::<f32>::of(&scales);
    let shift = Matrix::<f32>::of(&shifts);
    let floor = if relu { 0.0 } else { f32::NEG_INFINITY };
    Images::of(input, dimensions(&scales).0).for_each(move |_, lane, row, column| {
        let mut value = values.load(row, column).mul_add(scale.load(lane, column), shift.load(lane, column));
        if let Some(residual) = residual {
            value += residual.load(row, column);
        }
        output.store(row, column, Vector::from(floor).max(value));
    });
    result
}

#[target_feature(enable = "avx2,fma")]
#[cfg_attr(not(feature = "avx2"), target_feature(enable = "avx512f"))]
fn backward<E: Element>(norm: &BatchNorm, input: &Tensor, gradient: &Tensor, relu_output: Option<&Tensor>) -> Tensor {
    let inverse_deviations = norm.inverse_deviations();
    let images = Images::of(input, dimensions(&inverse_deviations).0);
    let values = Matrix::<E>::of(input);
    let gradient = Matrix::<E>::of(gradient);
    let output = relu_output.map(Matrix::<E>::of);
    let mean = Matrix::<f32>::of(&norm.statistics).with_stride(2 * images.channels);
    let means = images.means(move |lane, row, column| {
        let mut incoming = gradient.load(row, column);
        if let Some(output) = output {
            incoming = incoming.where_set(output.load(row, column).above(0.0), Vector::zero());
            gradient.store(row, column, incoming);
        }
        [incoming * (values.load(row, column) - mean.load(lane, column)), incoming]
    });
    let along = means.select(1, 0) * &inverse_deviations;
    let total = means.select(1, 1);

    let scales = &inverse_deviations * norm.parameters.get(0);
    let factors = [-(&along * &inverse_deviations * &scales), -(&total * &scales), scales];
    let [slope, offset, scale] = factors.each_ref().map(Matrix::<f32>::of);
    images.for_each(move |_, lane, row, column| {
        let direct = gradient.load(row, column).mul_add(scale.load(lane, column), offset.load(lane, column));
        let centred = values.load(row, column) - mean.load(lane, column);
        values.store(row, column, centred.mul_add(slope.load(lane, column), direct));
    });
    Tensor::stack(&[along, total], 1).sum_dim_intlist(0, false, None) * (images.per_lane * images.places) as f64
}
