// The tensor ops against the CPU, at sizes that only a real GPU gets through.
#include "tests/gpu/tensor_trial.h"

namespace flexops {
namespace {

const Cases cases({
    {"large_cumsum", [] { CheckCumsum<float>({1, 5'000'000, 1, {0, 7, 3'000'000, 5'000'000}}); }},
    {"large_cumsum_columns", [] { CheckCumsum<float>({2, 1500, 1500}); }},
    {"large_one_hot", [] { CheckOneHot<uint32_t, int64_t>(500'000, 21, 1); }},
    {"large_permute", [] { CheckPermute<uint32_t>({{3, 3, 512, 512}, {3, 0, 1, 2}}); }},
});

}  // namespace
}  // namespace flexops
