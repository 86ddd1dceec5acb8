// Reports the operators that this thread calls, without those that they call in turn.

// libtorch was built with it, and without it `RecordFunction` has other members.
#define NDEBUG
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include "guarded.h"

// `Listener` in src/trace.rs. Each call is followed by its arguments and then its results, and each of those by its items.
struct Listener {
  void* calls;
  void (*call)(void* calls, const char* name);
  void (*operand)(void* calls, bool is_result);
  void (*tensor)(void* calls, const at::Tensor*);
  void (*number)(void* calls, double);
};

namespace {

thread_local Listener listener;
thread_local at::CallbackHandle handle;
thread_local int depth;

void report_items(const c10::IValue& value) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) listener.tensor(listener.calls, &value.toTensor());
  } else if (value.isList()) {
    for (const auto& item : value.toListRef()) report_items(item);
  } else if (value.isScalar()) {
    listener.number(listener.calls, value.toScalar().toDouble());
  }
}

void report(const auto& values, bool is_result) {
  for (const auto& value : values) {
    listener.operand(listener.calls, is_result);
    report_items(value);
  }
}

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& function) {
  if (depth++ == 0) {
    listener.call(listener.calls, function.name());
    report(function.inputs(), false);
  }
  return nullptr;
}

void leave(const at::RecordFunction& function, at::ObserverContext*) {
  if (--depth == 0) report(function.outputs(), true);
}

}  // namespace

extern "C" Failure cluemap_trace_begin(const Listener* given) {
  return guarded([&] {
    listener = *given;
    depth = 0;
    auto callback = at::RecordFunctionCallback(enter, leave);
    handle = at::addThreadLocalCallback(callback.needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
  });
}

extern "C" Failure cluemap_trace_end() {
  return guarded([] { at::removeCallback(handle); });
}

extern "C" const void* cluemap_tensor_identity(const at::Tensor* tensor) { return tensor->unsafeGetTensorImpl(); }
