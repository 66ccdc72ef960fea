// Compares running sums, one-hot codes and permutations on both devices.
#ifndef TESTS_GPU_TENSOR_TRIAL_H_
#define TESTS_GPU_TENSOR_TRIAL_H_

#include "cc/kernels/cumsum/cumsum.h"
#include "cc/kernels/one_hot/one_hot.h"
#include "cc/kernels/permute/permute.h"
#include "tests/gpu/harness.h"

namespace flexops {

struct CumsumProblem {
  int64_t outer, length, columns;
  std::vector<int64_t> splits = {};
  std::vector<int> modes = {0, 1, 2, 3};  // bit 0 is `exclusive`, and bit 1 `reverse`
};

// Terms whose sums are exact in any order, so that the devices must agree exactly.
template <typename T>
std::vector<T> ExactTerms(int64_t count) {
  std::vector<T> terms(count);
  for (T& term : terms) {
    const uint32_t bits = Generator()();
    term =
        FromDouble<T>(std::is_integral_v<T> ? bits : (static_cast<int>(bits % 256) - 120) / 64.0);
  }
  return terms;
}

// With `terms` above 0, the devices may differ as sums of that many do.
template <typename T>
void CheckCumsum(const CumsumProblem& problem, const std::vector<T>& values, double terms = 0) {
  Segments segments = {problem.outer, problem.length};
  if (!problem.splits.empty()) {
    segments.count = problem.splits.size() - 1;
    segments.splits = problem.splits.data();
  }
  Trial trial;
  const auto input = trial.Input(values);
  for (int mode : problem.modes) {
    const auto sums = trial.Output<T, RunningSum<T>>("sums", values.size(), terms);
    trial.Compare([&](const auto& device) {
      return Call<Cumsum, T>(device, CumsumArgs<T>{segments, problem.columns, mode % 2 == 1,
                                                   mode >= 2, input[device], sums[device]});
    });
  }
}

template <typename T>
void CheckCumsum(const CumsumProblem& problem) {
  CheckCumsum(problem, ExactTerms<T>(problem.outer * problem.length * problem.columns));
}

// Some indices are out of range, and some int64 ones would be in range if they were cut to 32 bits.
template <typename T, typename Index>
void CheckOneHot(int64_t outer, int64_t depth, int64_t inner) {
  std::vector<Index> labels(outer * inner);
  for (Index& label : labels) {
    label = static_cast<Index>(Generator()() % (depth + 3)) - 2;
    if (Generator()() % 8 == 0) label ^= std::numeric_limits<Index>::min();
  }
  Trial trial;
  const auto indices = trial.Input(labels);
  const auto output = trial.Output<T>("output", outer * depth * inner);
  trial.Compare([&](const auto& device) {
    return Call<OneHot, T>(
        device,
        OneHotArgs<T>{
            outer, depth, inner, {indices[device], sizeof(Index) == 8}, 7, 3, output[device]});
  });
}

template <typename T>
void CheckPermute(const Permutation& permutation) {
  const auto& sizes = permutation.sizes;
  const int64_t count = sizes[0] * sizes[1] * sizes[2] * sizes[3];
  Trial trial;
  const auto input = trial.Input(Uniform<T>(count, 0, sizeof(T) == 1 ? 255 : 65535));
  const auto output = trial.Output<T>("output", count);
  trial.Compare([&](const auto& device) {
    return Call<Permute, T>(device, PermuteArgs<T>{permutation, input[device], output[device]});
  });
}

}  // namespace flexops

#endif  // TESTS_GPU_TENSOR_TRIAL_H_
