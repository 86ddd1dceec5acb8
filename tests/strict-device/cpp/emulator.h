// Runs a CUDA kernel's own source on the CPU. `src/compiler.rs` puts this header before it.
//
// Blocks run one after another. A block's threads are fibers, each of which runs until it must wait for the others.
// So a missing barrier shows, as a thread reads shared memory that is still poisoned.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

using std::max;
using std::min;

struct Index {
  unsigned x, y, z;
};

static Index threadIdx, blockIdx, gridDim;
static char* shared_memory;

namespace emulator {

struct Barrier {
  unsigned arrived, round;
};

struct Thread {
  ucontext_t context;
  bool has_ended;
  // Copies into shared memory land only when they are awaited.
  std::vector<std::pair<unsigned, const void*>> copies;
  // What it offers to its warp in one instruction.
  unsigned offer[6];
};

static std::vector<Thread> threads;
static Barrier block_barrier, warp_barriers[32];
static ucontext_t scheduler;
static std::function<void()> body;

static void wait(Barrier& barrier, unsigned count) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == count) barrier = {0, round + 1};
  while (barrier.round == round) swapcontext(&threads[threadIdx.x].context, &scheduler);
}

// Every thread of a warp makes its offer, and then each reads the others' by their number in the warp.
template <typename Read>
static void exchange(std::initializer_list<unsigned> offer, Read read) {
  std::copy(offer.begin(), offer.end(), threads[threadIdx.x].offer);
  wait(warp_barriers[threadIdx.x / 32], 32);
  read(&threads[threadIdx.x / 32 * 32], threadIdx.x % 32);
  wait(warp_barriers[threadIdx.x / 32], 32);
}

static void run_block(std::vector<char>& stacks, size_t stack_bytes, bool in_reverse) {
  for (size_t index = 0; index < threads.size(); index++) {
    Thread& thread = threads[index];
    thread.has_ended = false;
    getcontext(&thread.context);
    thread.context.uc_stack = {&stacks[index * stack_bytes], 0, stack_bytes};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, [] { body(), threads[threadIdx.x].has_ended = true; }, 0);
  }
  // A warp gets as far as it can before the next has its turn.
  const unsigned warps = threads.size() / 32;
  while (std::any_of(threads.begin(), threads.end(), [](const Thread& it) { return !it.has_ended; })) {
    for (unsigned turn = 0; turn < warps; turn++) {
      const unsigned warp = in_reverse ? warps - 1 - turn : turn;
      for (unsigned round = -1; round != warp_barriers[warp].round;) {
        round = warp_barriers[warp].round;
        for (threadIdx.x = 32 * warp; threadIdx.x < 32 * (warp + 1); threadIdx.x++) {
          if (!threads[threadIdx.x].has_ended) swapcontext(&scheduler, &threads[threadIdx.x].context);
        }
      }
    }
  }
}

template <typename... Parameters>
static void run(void (*kernel)(Parameters...), void** arguments, const unsigned* grid, unsigned count, unsigned bytes) {
  body = [&] {
    [&]<size_t... index>(std::index_sequence<index...>) {
      kernel(*static_cast<Parameters*>(arguments[index])...);
    }(std::index_sequence_for<Parameters...>());
  };
  const size_t stack_bytes = 128 << 10;
  static std::vector<char> stacks(count * stack_bytes);
  std::vector<char> shared(bytes);
  threads.resize(count);
  shared_memory = shared.data();
  gridDim = {grid[0], grid[1], grid[2]};
  for (unsigned block = 0; block < grid[0] * grid[1] * grid[2]; block++) {
    blockIdx = {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]};
    // NaN in f32 and in bf16.
    std::fill(shared.begin(), shared.end(), -1);
    run_block(stacks, stack_bytes, block % 2);
  }
}

// A bit for each parameter that the kernel may write through.
template <typename... Parameters>
static unsigned written(void (*)(Parameters...)) {
  unsigned bits = 0, index = 0;
  ((bits |= (std::is_pointer_v<Parameters> && !std::is_const_v<std::remove_pointer_t<Parameters>>) << index++), ...);
  return bits;
}

static float as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

static float half_of(unsigned word, unsigned half) { return as_float(half ? word & 0xffff0000 : word << 16); }

static unsigned to_bf16(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static void read_squares(std::initializer_list<unsigned*> words, unsigned address, bool transposed) {
  if (address % 16 != 0) abort();
  exchange({address}, [&](const Thread* warp, unsigned lane) {
    for (unsigned square = 0; square < 4; square++) {
      const auto value = [&](unsigned row, unsigned column) -> unsigned {
        if (transposed) std::swap(row, column);
        return reinterpret_cast<unsigned short*>(shared_memory + warp[8 * square + row].offer[0])[column];
      };
      *words.begin()[square] = value(lane / 4, lane % 4 * 2) | value(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
}

}  // namespace emulator

static void __syncthreads() { emulator::wait(emulator::block_barrier, emulator::threads.size()); }

static unsigned __cvta_generic_to_shared(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory; }

static float rsqrt(float value) { return 1 / sqrtf(value); }

// PTX instructions, each named as in its assembly.
namespace ptx {

using namespace emulator;

static void cvt_rn_bf16x2_f32(unsigned& word, float high, float low) { word = to_bf16(high) << 16 | to_bf16(low); }

static void shfl_sync_bfly_b32(float& other, float value, unsigned bits) {
  exchange({__builtin_bit_cast(unsigned, value)},
           [&](const Thread* warp, unsigned lane) { other = as_float(warp[lane ^ bits].offer[0]); });
}

static void cp_async_cg_shared_global(unsigned to, const void* from) {
  if (to % 16 != 0 || reinterpret_cast<size_t>(from) % 16 != 0) abort();
  memset(shared_memory + to, -1, 16);
  threads[threadIdx.x].copies.emplace_back(to, from);
}

static void cp_async_wait_all() {
  for (const auto& [to, from] : std::exchange(threads[threadIdx.x].copies, {})) memcpy(shared_memory + to, from, 16);
}

static void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned row) {
  read_squares({&a, &b, &c, &d}, row, false);
}

static void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned& a, unsigned& b, unsigned& c, unsigned& d,
                                                           unsigned row) {
  read_squares({&a, &b, &c, &d}, row, true);
}

static void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(float& d0, float& d1, float& d2, float& d3, unsigned a0,
                                                                unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                                                                unsigned b1, float c0, float c1, float c2, float c3) {
  exchange({a0, a1, a2, a3, b0, b1}, [&](const Thread* warp, unsigned lane) {
    const auto product = [&](unsigned row, unsigned column) {
      float sum = 0;
      for (unsigned k = 0; k < 16; k++) {
        sum += half_of(warp[row % 8 * 4 + k % 8 / 2].offer[row / 8 + k / 8 * 2], k % 2) *
               half_of(warp[column * 4 + k % 8 / 2].offer[4 + k / 8], k % 2);
      }
      return sum;
    };
    const unsigned row = lane / 4, column = lane % 4 * 2;
    d0 = c0 + product(row, column);
    d1 = c1 + product(row, column + 1);
    d2 = c2 + product(row + 8, column);
    d3 = c3 + product(row + 8, column + 1);
  });
}

}  // namespace ptx
