// The tensors among an operator's arguments and results.
#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

// `value` with each of its tensors replaced.
inline c10::IValue map_tensors(const c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t index = 0; index < list.size(); index++) list.set(index, map_tensors(list.get(index), replace));
  return list;
}

inline std::vector<at::Tensor> tensors_of(const torch::jit::Stack& values) {
  std::vector<at::Tensor> tensors;
  for (const auto& value : values) map_tensors(value, [&](const at::Tensor& it) { return tensors.emplace_back(it); });
  return tensors;
}
