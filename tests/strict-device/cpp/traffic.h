// Counts the launches of a step and the bytes that they move, if each passes once over each of its tensors.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include <set>

#include "values.h"

namespace {

// Is told of each launch.
using Note = void (*)(const char* name, uint64_t bytes);
Note note = nullptr;

// Memory that was allocated and not used since. A kernel that gets it only writes it.
std::set<const void*> fresh;

uint64_t bytes_of(const std::vector<at::Tensor>& tensors) {
  uint64_t total = 0;
  for (const auto& tensor : tensors) {
    uint64_t bytes = tensor.element_size();
    for (int64_t axis = 0; axis < tensor.dim(); axis++) bytes *= tensor.stride(axis) ? tensor.size(axis) : 1;
    total += bytes;
  }
  return total;
}

// An operator reads its arguments and writes its results. Views and allocations launch nothing.
void count_operator(const c10::OperatorHandle& op, const torch::jit::Stack& arguments, const torch::jit::Stack& results) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string& name = schema.name();
  const auto given = tensors_of(arguments), returned = tensors_of(results);
  if (name.starts_with("aten::empty")) {
    fresh.insert(returned[0].const_data_ptr());
    return;
  }
  const bool is_view = !schema.is_mutable() && !given.empty() && !returned.empty() && returned[0].is_alias_of(given[0]);
  if (is_view || name == "aten::resize_" || name == "aten::set_") return;

  const bool overwrites = name == "aten::copy_" || name == "aten::fill_" || name == "aten::zero_";
  uint64_t bytes = bytes_of(returned);
  for (size_t index = 0; index < arguments.size(); index++) {
    const c10::Argument& argument = schema.arguments()[index];
    const bool is_read = !argument.is_out() && !(overwrites && index == 0);
    const bool is_written_unseen = returned.empty() && argument.alias_info() && argument.alias_info()->isWrite();
    bytes += (is_read + is_written_unseen) * bytes_of(tensors_of({arguments[index]}));
  }
  for (const auto& tensor : given) fresh.erase(tensor.const_data_ptr());
  for (const auto& tensor : returned) fresh.erase(tensor.const_data_ptr());
  note(name.c_str(), bytes);
}

// `written` has a bit for each tensor that the kernel may write. A tensor that is given twice fills an unused place.
void count_kernel(const std::string& name, const std::vector<at::Tensor>& tensors, unsigned written) {
  std::set<const void*> seen;
  uint64_t bytes = 0;
  for (size_t index = 0; index < tensors.size(); index++) {
    const void* memory = tensors[index].const_data_ptr();
    const bool is_read = !fresh.erase(memory) && seen.insert(memory).second;
    bytes += (is_read + (written >> index & 1)) * bytes_of({tensors[index]});
  }
  note(name.c_str(), bytes);
}

// The results of the heavy operators whose shapes libtorch cannot tell without computing them.
std::optional<torch::jit::Stack> shapes_by_hand(const c10::FunctionSchema& schema, const torch::jit::Stack& values) {
  const std::string name = schema.name().substr(std::strlen("aten::"));
  const auto given = tensors_of(values);
  const auto sized = [&](size_t index, at::IntArrayRef sizes) {
    return at::empty(sizes, given[index].options(), given[index].suggest_memory_format());
  };
  const auto like = [&](size_t index) { return sized(index, given[index].sizes()); };
  const auto floats = [](int64_t count) { return at::empty({count}, at::kFloat); };
  using Stack = torch::jit::Stack;

  if (name.starts_with("_fused_adam")) return Stack{};
  if (name == "copy_" || name == "zero_" || name == "fill_") return Stack{values[0]};
  if (name == "relu" || name == "roll" || name == "smooth_l1_loss_backward") return Stack{like(0)};
  if (name == "index_select") {
    auto sizes = given[0].sizes().vec();
    sizes[values[1].toInt()] = given[1].numel();
    return Stack{at::empty(sizes, given[0].options())};
  }
  if (name == "native_batch_norm") return Stack{like(0), like(1), like(1)};
  if (name == "native_batch_norm_backward") return Stack{like(1), like(2), like(2)};
  if (name == "native_layer_norm_backward") return Stack{like(1), like(4), like(4)};
  if (name == "convolution_backward") return Stack{like(1), like(2), at::Tensor()};
  if (name == "native_layer_norm") {
    const int64_t rows = given[0].numel() / given[1].numel();
    return Stack{like(0), floats(rows), floats(rows)};
  }
  if (name == "convolution") {
    const int64_t stride = values[3].toIntVector()[0], padding = values[4].toIntVector()[0];
    const int64_t side = (given[0].size(2) + 2 * padding - given[1].size(2)) / stride + 1;
    return Stack{sized(0, {given[0].size(0), given[1].size(0), side, side})};
  }
  return std::nullopt;
}

// Replaces `values` by results of the right shapes. Large ones hold nothing meaningful, and take no memory.
void pretend(const c10::OperatorHandle& op, torch::jit::Stack& values) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_view = schema.hasAnyAliasInfo() && !schema.is_mutable();
  if (is_view || bytes_of(tensors_of(values)) < (1 << 20)) return op.callBoxed(values);
  if (auto results = shapes_by_hand(schema, values)) {
    values = std::move(*results);
    return;
  }
  if (!op.hasKernelForDispatchKey(c10::DispatchKey::Meta)) return op.callBoxed(values);

  std::vector<std::pair<at::Tensor, at::Tensor>> originals_and_shapes;
  for (auto& value : values) {
    value = map_tensors(value, [&](const at::Tensor& tensor) {
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
      const auto shape = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(c10::kMeta));
      return originals_and_shapes.emplace_back(tensor, shape).second;
    });
  }
  op.callBoxed(values);
  for (auto& value : values) {
    value = map_tensors(value, [&](const at::Tensor& result) {
      for (const auto& [original, shape] : originals_and_shapes) {
        if (shape.is_same(result)) return original;
      }
      return at::empty_strided(result.sizes(), result.strides(), result.options().device(c10::kCPU));
    });
  }
}

}  // namespace
