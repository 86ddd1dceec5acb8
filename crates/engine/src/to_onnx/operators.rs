//! Each of libtorch's operators that our layers use, in ONNX's. Where there is a choice, it falls on operators that
//! both NNAPI and Core ML run.

use anyhow::{Context, Result, bail, ensure};
use onnx::Attribute::{self, Float, Integer, Integers};
use onnx::Id;
use tch::{Device, Kind, Tensor};
use torch_ext::trace::Call;

use super::BATCH;
use super::builder::{Builder, Placed};

/// How a convolution stores a feature map of ours.
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

/// A call's arguments, by their positions in the operator's schema.
#[derive(Clone, Copy)]
struct Arguments<'a>(&'a Call);

impl<'a> Arguments<'a> {
    fn tensor(self, position: usize) -> &'a Tensor {
        self.optional(position).expect("the schema has a tensor there")
    }

    fn optional(self, position: usize) -> Option<&'a Tensor> {
        self.0.arguments.get(position)?.tensors.first()
    }

    fn number(self, position: usize) -> Option<f64> {
        self.0.arguments.get(position)?.numbers.first().copied()
    }

    fn integers(self, position: usize) -> Vec<i64> {
        self.0.arguments[position].numbers.iter().map(|&number| number as i64).collect()
    }

    /// Axes of the first argument, counted from its start.
    fn axes(self, position: usize) -> Vec<usize> {
        let rank = self.tensor(0).dim() as i64;
        self.integers(position).iter().map(|axis| axis.rem_euclid(rank) as usize).collect()
    }

    /// For the rows and the columns, from one number or two.
    fn pair(self, position: usize) -> Vec<i64> {
        self.integers(position).into_iter().cycle().take(2).collect()
    }

    fn result(self) -> &'a Tensor {
        &self.0.results[0].tensors[0]
    }
}

impl Builder {
    pub fn translate(&mut self, call: &Call) -> Result<()> {
        let given = Arguments(call);
        let input = given.tensor(0);
        let result = given.result();
        let in_order = |id| Placed::in_order(id, result.dim());
        let keeps_shape = self.shape(input) == self.shape(result);
        let placed = match call.name.trim_start_matches("aten::") {
            "to" if input.kind() != result.kind() => self.map(input, "Cast", &[("to", Attribute::F32)])?,
            "to" | "detach" | "contiguous" => self.traced(input)?,
            "view" | "view_as" | "reshape" | "flatten" | "slice" if keeps_shape => self.traced(input)?,
            "view" | "view_as" | "reshape" | "flatten" | "squeeze" | "unsqueeze" => {
                let value = self.value(input)?;
                self.reshape(value, &self.shape(result))
            }
            "permute" => self.permute(input, &given.axes(1))?,
            "transpose" => {
                let mut axes = Vec::from_iter(0..input.dim());
                axes.swap(given.axes(1)[0], given.axes(2)[0]);
                self.permute(input, &axes)?
            }
            "slice" => {
                let placed = self.traced(input)?;
                let range = [(2, 0.0), (3, f64::MAX), (4, 1.0)].map(|(at, unset)| given.number(at).unwrap_or(unset));
                let range = range.map(|number| number.min(i32::MAX.into()) as i64);
                Placed { id: self.slice(placed.id, placed.axis_of(given.axes(1)[0]), range), ..placed }
            }
            "select" => self.select(input, given.axes(1)[0], given.integers(2)[0])?,
            "unbind" => {
                for (index, part) in (0..).zip(&call.results[0].tensors) {
                    let placed = self.select(input, given.axes(1)[0], index)?;
                    self.place(part, placed);
                }
                return Ok(());
            }
            "index_select" => {
                let inputs = [self.value(input)?, self.value(given.tensor(2))?];
                in_order(self.graph.apply_with("Gather", &inputs, &[("axis", Integer(given.integers(1)[0]))]))
            }
            "cat" | "stack" => in_order(self.join(&call.arguments[0].tensors, given.integers(1)[0], result.dim())?),

            "add" => self.elementwise(given, "Add")?,
            "sub" => self.elementwise(given, "Sub")?,
            "mul" => self.elementwise(given, "Mul")?,
            "div" => self.elementwise(given, "Div")?,
            "clamp_min" => self.elementwise(given, "Clip")?,
            "addcmul" => {
                let factors = [self.value(given.tensor(1))?, self.value(given.tensor(2))?];
                let terms = [self.graph.apply("Mul", &factors), self.value(input)?];
                in_order(self.graph.apply("Add", &terms))
            }
            "relu" => self.map(input, "Relu", &[])?,
            "sigmoid" => self.map(input, "Sigmoid", &[])?,
            "gelu" => self.gelu(input)?,
            "softmax" => {
                let value = self.value(input)?;
                in_order(self.graph.apply_with("Softmax", &[value], &[("axis", Integer(given.integers(1)[0]))]))
            }

            "mean" => self.mean(given)?,
            "sum" => {
                let value = self.value(input)?;
                self.sum_rows(value, given, 1)?
            }
            "norm" if given.number(1) == Some(2.0) => {
                let value = self.value(input)?;
                let squares = self.graph.apply("Mul", &[value, value]);
                let sums = self.sum_rows(squares, given, 2)?;
                in_order(self.graph.apply("Sqrt", &[sums.id]))
            }

            "matmul" | "bmm" => {
                let factors = [self.value(input)?, self.value(given.tensor(1))?];
                in_order(self.graph.apply("MatMul", &factors))
            }
            "linear" => self.linear(input, given.tensor(1), given.optional(2))?,
            "conv2d" => in_order(self.convolution(given)?),
            "scaled_dot_product_attention" => in_order(self.attention(given)?),
            "layer_norm" => {
                let inputs = [self.value(input)?, self.value(given.tensor(2))?, self.value(given.tensor(3))?];
                let epsilon = Float(given.number(4).context("it has no epsilon")? as f32);
                in_order(self.graph.apply_with("LayerNormalization", &inputs, &[("epsilon", epsilon)]))
            }
            "native_batch_norm" => in_order(self.batch_norm(given)?),
            _ => bail!("this operator has no translation"),
        };
        self.place(result, placed);
        Ok(())
    }

    fn traced(&self, tensor: &Tensor) -> Result<Placed> {
        self.find(tensor).context("its first argument is a constant")
    }

    /// An operator on each element, which any order of the axes suits.
    fn map(
        &mut self,
        input: &Tensor,
        operator: &'static str,
        attributes: &[(&'static str, Attribute)],
    ) -> Result<Placed> {
        let placed = self.traced(input)?;
        Ok(Placed { id: self.graph.apply_with(operator, &[placed.id], attributes), ..placed })
    }

    /// An operator on a tensor and a second tensor or a number.
    fn elementwise(&mut self, given: Arguments, operator: &'static str) -> Result<Placed> {
        ensure!(given.number(2).is_none_or(|factor| factor == 1.0), "it scales its second argument");
        let rank = given.result().dim();
        let whole = self.find(given.tensor(0)).filter(|placed| placed.order.len() == rank);
        let order = whole.map_or_else(|| (0..rank).collect(), |placed| placed.order);
        let first = self.arranged(given.tensor(0), &order)?;
        let second = match given.number(1) {
            Some(number) => self.graph.scalar(number),
            None => self.arranged(given.tensor(1), &order)?,
        };
        Ok(Placed { id: self.graph.apply(operator, &[first, second]), order })
    }

    fn permute(&self, input: &Tensor, axes: &[usize]) -> Result<Placed> {
        let Placed { id, order } = self.traced(input)?;
        let moved_to = |old: &usize| axes.iter().position(|axis| axis == old).expect("every axis goes somewhere");
        Ok(Placed { id, order: order.iter().map(moved_to).collect() })
    }

    fn select(&mut self, input: &Tensor, axis: usize, index: i64) -> Result<Placed> {
        let mut shape = self.shape(input);
        let index = index.rem_euclid(shape.remove(axis));
        let value = self.value(input)?;
        // Later parts of the same tensor then find it in order.
        self.place(input, Placed::in_order(value, input.dim()));
        let part = self.slice(value, axis as i64, [index, index + 1, 1]);
        Ok(self.reshape(part, &shape))
    }

    /// Joins tensors along an axis, which is a new one if they have fewer than `rank`.
    fn join(&mut self, parts: &[Tensor], axis: i64, rank: usize) -> Result<Id> {
        let axis = axis.rem_euclid(rank as i64);
        let mut inputs = Vec::new();
        for part in parts {
            let mut value = self.value(part)?;
            let mut shape = self.shape(part);
            if self.find(part).is_none() && shape[0] == BATCH {
                value = self.for_each_image(value, part.dim());
            }
            if part.dim() < rank {
                shape.insert(axis as usize, 1);
                value = self.reshape(value, &shape).id;
            }
            inputs.push(value);
        }
        Ok(self.graph.apply_with("Concat", &inputs, &[("axis", Integer(axis))]))
    }

    /// In the form that runtimes know, and fuse.
    fn gelu(&mut self, input: &Tensor) -> Result<Placed> {
        let placed = self.traced(input)?;
        let graph = &mut self.graph;
        let [root_two, one, half] = [std::f64::consts::SQRT_2, 1.0, 0.5].map(|number| graph.scalar(number));
        let scaled = graph.apply("Div", &[placed.id, root_two]);
        let error_function = graph.apply("Erf", &[scaled]);
        let gate = graph.apply("Add", &[error_function, one]);
        let doubled = graph.apply("Mul", &[placed.id, gate]);
        Ok(Placed { id: graph.apply("Mul", &[doubled, half]), ..placed })
    }

    fn mean(&mut self, given: Arguments) -> Result<Placed> {
        let placed = self.traced(given.tensor(0))?;
        let mean = if placed.order == CHANNELS_FIRST && given.axes(1) == [1, 2] {
            self.graph.apply("GlobalAveragePool", &[placed.id])
        } else {
            let value = self.value(given.tensor(0))?;
            self.graph.apply_with("ReduceMean", &[value], &[("axes", Integers(given.integers(1)))])
        };
        Ok(self.reshape(mean, &self.shape(given.result())))
    }

    /// Sums `value` over the axes that the call names at `position`. It is a product with ones.
    fn sum_rows(&mut self, value: Id, given: Arguments, position: usize) -> Result<Placed> {
        let last = given.tensor(0).dim() - 1;
        ensure!(given.axes(position) == [last], "only the last axis can be summed");
        let ones = self.constant(&Tensor::ones([given.tensor(0).size()[last], 1], (Kind::Float, Device::Cpu)))?;
        let sums = self.graph.apply("MatMul", &[value, ones]);
        Ok(self.reshape(sums, &self.shape(given.result())))
    }

    /// Among convolutions it is one too.
    fn linear(&mut self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Placed> {
        let bias = bias.map(|bias| self.constant(bias)).transpose()?;
        let placed = self.traced(input)?;
        if placed.order == CHANNELS_FIRST {
            let kernel = self.constant(&weight.unsqueeze(2).unsqueeze(3))?;
            let inputs = Vec::from_iter([placed.id, kernel].into_iter().chain(bias));
            return Ok(Placed { id: self.convolve(&inputs, &[1, 1], [vec![1, 1], vec![0, 0]], 1), ..placed });
        }
        let value = self.value(input)?;
        let id = if input.dim() == 2 {
            let inputs = Vec::from_iter([value, self.constant(weight)?].into_iter().chain(bias));
            self.graph.apply_with("Gemm", &inputs, &[("transB", Integer(1))])
        } else {
            let factors = [value, self.constant(&weight.tr())?];
            let product = self.graph.apply("MatMul", &factors);
            bias.map_or(product, |bias| self.graph.apply("Add", &[product, bias]))
        };
        Ok(Placed::in_order(id, input.dim()))
    }

    fn convolution(&mut self, given: Arguments) -> Result<Id> {
        ensure!(given.pair(5) == [1, 1], "it is dilated");
        let inputs = (0..3).filter_map(|position| given.optional(position));
        let inputs = inputs.map(|tensor| self.value(tensor)).collect::<Result<Vec<_>>>()?;
        Ok(self.convolve(&inputs, &given.tensor(1).size()[2..], [given.pair(3), given.pair(4)], given.integers(6)[0]))
    }

    fn convolve(&mut self, inputs: &[Id], kernel: &[i64], [strides, padding]: [Vec<i64>; 2], groups: i64) -> Id {
        let attributes = [
            ("kernel_shape", Integers(kernel.to_vec())),
            ("strides", Integers(strides)),
            ("pads", Integers(padding.repeat(2))),
            ("group", Integer(groups)),
        ];
        self.graph.apply_with("Conv", inputs, &attributes)
    }

    fn attention(&mut self, given: Arguments) -> Result<Id> {
        let is_plain = given.optional(3).is_none() && given.number(5) == Some(0.0) && given.number(6).is_none();
        ensure!(is_plain, "it has a mask, or a scale of its own");
        let query = given.tensor(0);
        let scale = self.graph.scalar((query.size()[3] as f64).powf(-0.5));
        let factors = [self.value(query)?, self.arranged(given.tensor(1), &[0, 1, 3, 2])?];
        let products = self.graph.apply("MatMul", &factors);
        let scores = self.graph.apply("Mul", &[products, scale]);
        let shares = self.graph.apply_with("Softmax", &[scores], &[("axis", Integer(-1))]);
        let values = self.value(given.tensor(2))?;
        Ok(self.graph.apply("MatMul", &[shares, values]))
    }

    /// It is folded into the convolution before it, if there is one.
    fn batch_norm(&mut self, given: Arguments) -> Result<Id> {
        let [weight, bias, mean, variance] = [1, 2, 3, 4].map(|position| given.tensor(position));
        let scale = weight / (variance + given.number(7).context("it has no epsilon")?).sqrt();
        let shift = bias - mean * &scale;
        let value = self.value(given.tensor(0))?;
        if let Some(node) = self.graph.node(value).filter(|node| node.operator == "Conv" && node.inputs.len() == 2) {
            let node = node.clone();
            let (shape, kernel) = self.graph.floats(node.inputs[1]).context("its kernel is not a constant")?;
            let kernel = Tensor::from_slice(kernel).view(shape) * scale.view([-1, 1, 1, 1]);
            let inputs = [node.inputs[0], self.constant(&kernel)?, self.constant(&shift)?];
            return Ok(self.graph.apply_with("Conv", &inputs, &node.attributes));
        }
        let factors = [value, self.constant(&scale.view([-1, 1, 1]))?];
        let terms = [self.graph.apply("Mul", &factors), self.constant(&shift.view([-1, 1, 1]))?];
        Ok(self.graph.apply("Add", &terms))
    }
}
