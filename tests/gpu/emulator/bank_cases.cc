// Counts the bank conflicts of the convolution's matrix product, by running its own stores and
// loads on operands that note each access.
#include <array>
#include <set>

#include "cc/kernels/flex_conv/product.cuh"
#include "tests/gpu/emulator/counting.h"
#include "tests/gpu/harness.h"

namespace flexops {
namespace {

// Each thread's accesses in turn, as byte offsets into shared memory.
using Accesses = std::array<std::vector<int64_t>, kTileThreads>;

template <typename Row>
struct WatchedRow {
  auto& operator[](int quad) const {
    accesses[threadIdx.x].push_back(reinterpret_cast<unsigned char*>(&row[quad]) - shared_memory);
    return row[quad];
  }

  Row& row;
  Accesses& accesses;
};

template <typename Row>
struct WatchedRows {
  WatchedRow<Row> operator[](int k) const { return {rows[k], accesses}; }

  Row* rows;
  Accesses& accesses;
};

template <typename Step>
struct WatchedStep {
  WatchedStep(Step& step, Accesses& accesses)
      : left{step.left, accesses}, right{step.right, accesses} {}

  WatchedRows<std::remove_extent_t<decltype(Step::left)>> left;
  WatchedRows<std::remove_extent_t<decltype(Step::right)>> right;
};

// Accesses of 16 bytes are served to eight lanes at a time, and the 32 banks hold eight of them.
// Lanes conflict if they want different addresses in the same banks. A float64 quad is two such
// accesses, of which the second conflicts as the first does.
int64_t MostPasses(const Accesses& accesses) {
  size_t most = 0;
  for (int first = 0; first < kTileThreads; first += 8) {
    for (size_t turn = 0; turn < accesses[first].size(); ++turn) {
      std::set<int64_t> wanted[8];
      for (int thread = first; thread < first + 8; ++thread) {
        const int64_t offset = accesses[thread].at(turn);
        wanted[offset / 16 % 8].insert(offset);
        most = std::max(most, wanted[offset / 16 % 8].size());
      }
    }
  }
  return most;
}

template <typename T, int kColumns>
__global__ void WatchedProduct(Accesses* stores, Accesses* loads) {
  using A = Accumulator<T>;
  auto& step = Shared<Operands<A, kColumns>>();
  const WatchedStep stored(step, *stores);
  const auto store = [](auto operand, const auto& rows) {
    operand.Fetch(0, /*depth=*/0);
    operand.Store(rows);
  };
  const auto read = [](uint32_t) { return Quad<A>{}; };
  store(RowsAlongDepth<A>(step.left[0], 0, 0), stored.left);  // forward, and the offsets' gradient
  store(AcrossDepth<kTileRows>(read), stored.left);           // the weights' gradient
  store(AcrossDepth<kColumns>(read), stored.right);
  __syncthreads();
  TileSums<T, kColumns>().Add(WatchedStep(step, *loads));
}

template <typename T, int kColumns>
void ExpectPasses(const std::string& name, int store_passes) {
  Accesses stores, loads;
  Trial().RunOnGpu([&](const Gpu& gpu) {
    return Launch(gpu, WatchedProduct<T, kColumns>,
                  {1, kTileThreads, sizeof(Operands<Accumulator<T>, kColumns>)}, &stores, &loads);
  });
  emulator::ExpectCount(name + ", passes of a store", MostPasses(stores), store_passes,
                        store_passes);
  emulator::ExpectCount(name + ", passes of a load", MostPasses(loads), 1, 1);
}

void ProductAvoidsBankConflicts() {
  ExpectPasses<float, 32>("float32, narrow", 1);
  ExpectPasses<float, 64>("float32, wide", 1);
  ExpectPasses<BFloat16, 32>("16 bits, narrow", 1);
  ExpectPasses<BFloat16, 64>("16 bits, wide", 1);
  // Eight quads of float64 span the banks twice. A thread multiplies 512 times between its stores.
  ExpectPasses<double, 32>("float64", 2);
}

const Cases cases({{"product_avoids_bank_conflicts", ProductAvoidsBankConflicts}});

}  // namespace
}  // namespace flexops
