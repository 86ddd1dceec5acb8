// The stand-in's operators, and its versions of the functions in torch-ext's cuda.cpp.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>
#include <torch/library.h>

#include <map>
#include <mutex>
#include <set>

#include "guarded.h"
#include "launch.h"
#include "traffic.h"
#include "values.h"

struct Counts {
  uint64_t synchronisations, misaligned_layer_norms, graph_replays;
};

// An operator with the host's views of its arguments and results, which keep that memory alive.
struct Launch {
  c10::OperatorHandle op;
  torch::jit::Stack arguments, results;
};

using Graph = std::vector<std::function<void()>>;

namespace {

const c10::Device kDevice(c10::kVulkan, 0);

Counts counts;
Graph* capture = nullptr;
bool breaks_next_capture = false;
// Each loaded kernel's name, and a bit for each tensor that it may write.
std::map<void*, std::pair<std::string, unsigned>> kernels;
std::set<c10::weak_intrusive_ptr<c10::StorageImpl>> pinned;

// The same memory as a tensor of `device`.
at::Tensor view_on(c10::Device device, const at::Tensor& tensor) {
  const c10::Storage& memory = tensor.storage();
  c10::DataPtr data(memory.mutable_data(), new c10::Storage(memory),
                    [](void* owner) { delete static_cast<c10::Storage*>(owner); }, device);
  c10::Storage storage({}, memory.nbytes(), std::move(data), c10::GetCPUAllocator(), /*resizable=*/true);
  const c10::DispatchKeySet key(device.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::Vulkan);
  auto view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) view.unsafeGetTensorImpl()->set_wrapped_number(true);
  return view;
}

bool is_pinned(const at::Tensor& tensor) { return pinned.contains(tensor.storage().getWeakStorageImpl()); }

// Holds an operator to a GPU's rules.
void inspect(const c10::OperatorHandle& op, const torch::jit::Stack& arguments) {
  const std::string& name = op.schema().name();
  bool waits = op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
  if (name == "aten::copy_") {
    const at::Tensor &to = arguments[0].toTensor(), &from = arguments[1].toTensor();
    waits = to.is_cpu() || (from.is_cpu() && !(arguments[2].toBool() && is_pinned(from)));
  } else {
    for (const auto& tensor : tensors_of(arguments)) {
      // A GPU's kernels take the host's scalars by value.
      TORCH_CHECK(!tensor.is_cpu() || tensor.dim() == 0, name, " got a tensor on the wrong device");
    }
  }
  TORCH_CHECK(!(waits && capture), name, " waits for the device during a capture");
  counts.synchronisations += waits;

  if (name == "aten::native_layer_norm") {
    bool is_aligned = true;
    for (const auto& tensor : tensors_of(arguments)) {
      TORCH_CHECK(tensor.dtype() == arguments[0].toTensor().dtype(), "a GPU's LayerNorm takes operands of one type");
      is_aligned &= reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
    }
    counts.misaligned_layer_norms += !is_aligned;
  }
}

void replay(const Launch& launch) {
  torch::jit::Stack values = launch.arguments;
  launch.op.callBoxed(values);
  const auto fresh = tensors_of(values), captured = tensors_of(launch.results);
  for (size_t index = 0; index < fresh.size(); index++) {
    if (fresh[index].const_data_ptr() != captured[index].const_data_ptr()) captured[index].copy_(fresh[index]);
  }
}

// Every operator of the device.
void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::AutoDispatchBelowADInplaceOrView without_autograd;
  torch::jit::Stack values = torch::jit::pop(*stack, op.schema().arguments().size());
  inspect(op, values);

  std::vector<std::pair<at::Tensor, at::Tensor>> originals_and_views;
  for (auto& value : values) {
    if (value.isDevice()) value = c10::Device(c10::kCPU);
    value = map_tensors(value, [&](const at::Tensor& tensor) {
      return originals_and_views.emplace_back(tensor, tensor.is_cpu() ? tensor : view_on(c10::kCPU, tensor)).second;
    });
  }
  const torch::jit::Stack arguments = values;
  if (note) {
    const bool reads_back = op.schema().name() == "aten::copy_" && originals_and_views[0].first.is_cpu();
    pretend(op, values);
    count_operator(op, arguments, values);
    // So that the step finds its losses finite.
    if (reads_back) values[0].toTensor().fill_(1);
  } else {
    op.callBoxed(values);
  }
  if (capture) capture->push_back([launch = Launch{op, arguments, values}] { replay(launch); });

  for (const auto& value : values) {
    stack->push_back(map_tensors(value, [&](const at::Tensor& result) {
      for (const auto& [original, view] : originals_and_views) {
        if (!view.is_same(result)) continue;
        // The operator wrote into this argument, and may have resized it.
        if (!original.is_cpu() && view.storage().data() != original.storage().data()) {
          original.unsafeGetTensorImpl()->set_storage_keep_dtype(view_on(kDevice, view).storage());
        }
        original.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes(), view.strides(), view.storage_offset());
        return original;
      }
      return view_on(kDevice, result);
    }));
  }
}

void install() {
  struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kVulkan> {
    c10::Device getDevice() const override { return kDevice; }
    c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, kDevice); }
  };
  c10::impl::DeviceGuardImplRegistrar(c10::kVulkan, new Guard());

  // Registrations last as long as their library, and tensors outlive every destructor.
  auto* library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::Vulkan, __FILE__, __LINE__);
  // These have one kernel for all devices, which then asks for the device by name.
  const std::set<std::string> generic{"aten::copy_", "aten::convolution", "aten::convolution_backward"};
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || op->hasKernelForDispatchKey(c10::DispatchKey::Vulkan)) continue;
    if (op->hasKernelForDispatchKey(c10::DispatchKey::CPU) || generic.contains(c10::toString(name))) {
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
    }
  }
}

}  // namespace

extern "C" {

void strict_device_reset() {
  static std::once_flag installed;
  std::call_once(installed, install);
  counts = {};
  capture = nullptr;
  breaks_next_capture = false;
  note = nullptr;
}

Counts strict_device_take_counts() { return std::exchange(counts, {}); }

void strict_device_break_next_capture() { breaks_next_capture = true; }

void strict_device_only_count(Note given) { note = given; }

// With one multiprocessor, a block has several turns even on a test's small tensors. An H100 has 132.
Failure cluemap_cuda_describe(int, uint32_t* architecture, uint32_t* multiprocessors) {
  *architecture = 90;
  *multiprocessors = note ? 132 : 1;
  return nullptr;
}

// `library` is what `src/compiler.rs` gives.
Failure cluemap_kernel_load(int, const char* library, const char* name, int, void** kernel) {
  return guarded([&] {
    void* loaded = dlopen(library, RTLD_NOW);
    TORCH_CHECK(loaded, dlerror());
    *kernel = dlsym(loaded, "run");
    static std::mutex turn;
    const std::lock_guard lock(turn);
    kernels[*kernel] = {name, reinterpret_cast<unsigned (*)()>(dlsym(loaded, "written"))()};
  });
}

Failure cluemap_kernel_launch(const KernelLaunch* given) {
  return guarded([&] {
    std::vector<at::Tensor> tensors;
    for (uint32_t index = 0; index < given->tensor_count; index++) tensors.push_back(*given->tensors[index]);
    const auto run = [kept = *given, tensors] {
      std::vector<const at::Tensor*> handles;
      for (const auto& tensor : tensors) handles.push_back(&tensor);
      KernelLaunch launch = kept;
      launch.tensors = handles.data();
      const auto kernel = reinterpret_cast<void (*)(void**, const uint32_t*, uint32_t, uint32_t)>(launch.function);
      launch.with_arguments([&](void** arguments) { kernel(arguments, launch.grid, launch.threads, launch.shared_bytes); });
    };
    const auto& [name, written] = kernels.at(given->function);
    if (note) return count_kernel(name, tensors, written);
    run();
    if (capture) capture->push_back(run);
  });
}

Failure cluemap_stream_use(int, int) { return nullptr; }

Failure cluemap_stream_follow(int, int, int) { return nullptr; }

Failure cluemap_cuda_release_cache(int) {
  return guarded([] { TORCH_CHECK(!capture, "memory was released during a capture"); });
}

Failure cluemap_cuda_peak_bytes(int, int64_t*) { return strdup("the stand-in does not count its memory"); }

Failure cluemap_pinned_like(const at::Tensor* tensor, int64_t rows, at::Tensor** result) {
  return guarded([&] {
    auto sizes = tensor->sizes().vec();
    sizes[0] = rows;
    *result = new at::Tensor(at::empty(sizes, tensor->options()));
    pinned.insert((*result)->storage().getWeakStorageImpl());
  });
}

Failure cluemap_cuda_pin(int, void*, size_t) { return nullptr; }

Failure cluemap_cuda_download(int, int, const at::Tensor* tensor, void* memory) {
  return guarded([&] { std::memcpy(memory, tensor->const_data_ptr(), tensor->nbytes()); });
}

Failure cluemap_graph_begin(Graph*, Graph** graph) {
  return guarded([&] {
    TORCH_CHECK(!capture, "a capture is under way already");
    *graph = capture = new Graph();
  });
}

Failure cluemap_graph_end(Graph* graph) {
  return guarded([&] {
    TORCH_CHECK(capture == graph && !breaks_next_capture, "the capture was invalidated");
    capture = nullptr;
  });
}

Failure cluemap_graph_replay(Graph* graph) {
  return guarded([&] {
    at::AutoDispatchBelowADInplaceOrView without_autograd;
    for (const auto& launch : *graph) launch();
    counts.graph_replays++;
  });
}

Failure cluemap_graph_free(Graph* graph) { return guarded([&] { delete graph; }); }
}
