// Resizing: at the full size, 8×64×512×32 to 128×1,024.
#include "benchmarks/gpu/bench.h"
#include "cc/kernels/resize/resize.h"

namespace flexops {
namespace {

void TimeAll(Bench& bench, int64_t size) {
  constexpr int64_t kBatch = 8, kChannels = 32;
  const int64_t height = CeilDiv(64 * size, 1'000'000), width = CeilDiv(512 * size, 1'000'000);
  const int64_t values = kBatch * height * width * kChannels;
  const float* const images = bench.Upload("images", Uniform<float>(values));
  float *const output = bench.Array<float>(4 * values), *const grad = bench.Array<float>(values);
  for (const bool first : {false, true}) {
    const std::string layout = first ? ", channels first" : ", channels last";
    Resizing resizing = {first ? kBatch * kChannels : kBatch,
                         first ? 1 : kChannels,
                         {height, 2 * height, 2, 0},
                         {width, 2 * width, 2, 0},
                         {}};
    bench.Time("Bilinear resize" + layout, [&](const Gpu& gpu) {
      Require(Resize<Gpu, float>()(gpu, {resizing, images, output}));
    });
    bench.Time("Bilinear resize gradient" + layout, [&](const Gpu& gpu) {
      Require(ResizeGrad<Gpu, float>()(gpu, {resizing, output, grad}));
    });
    resizing.options.method = ResizeMethod::kNearest;
    bench.Time("Nearest resize" + layout, [&](const Gpu& gpu) {
      Require(
          ResizeNearest<Gpu, uint32_t>()(gpu, {resizing, reinterpret_cast<const uint32_t*>(images),
                                               reinterpret_cast<uint32_t*>(output)}));
    });
  }
}

const Timings kRows("resize", TimeAll);

}  // namespace
}  // namespace flexops
