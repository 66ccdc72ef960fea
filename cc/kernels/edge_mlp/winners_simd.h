// Follows the winners of the maxima. For a single layer, that is the whole gradient.
#ifndef CC_KERNELS_EDGE_MLP_WINNERS_SIMD_H_
#define CC_KERNELS_EDGE_MLP_WINNERS_SIMD_H_

#include <vector>

#include "cc/kernels/common/simd.h"
#include "cc/kernels/edge_mlp/edge_mlp.h"
#include "cc/kernels/edge_mlp/edge_tiles_simd.h"

FLEXOPS_SIMD_BEGIN

inline int64_t LongestList(const Lists& lists) {
  if (!lists.ragged) return lists.width;
  int64_t longest = 0;
  for (int64_t i = 1; i < lists.batch * (lists.rows + 1); ++i) {
    longest = std::max(longest, lists.splits[i] - lists.splits[i - 1]);
  }
  return longest;
}

// Workers can add to the same rows if each has its own columns, in whole cache lines.
inline int64_t ColumnsPerTask(const Cpu& cpu, int64_t columns) {
  return RoundUp(CeilDiv(columns, cpu.workers()), 16);
}

struct Winners {
  Vec<int32_t> slots;
  Vec<float> grads;  // of the last layer's sums
};

// Loads `count` outputs of a row whose list has `length` slots. A channel that passes no gradient
// gets the slot past the list's end.
HWY_INLINE Winners LoadWinners(const EdgeMlpGradArgs<float>& args, int64_t first, int64_t count,
                               int32_t length) {
  const Tag<float> d;
  const Tag<int32_t> di;
  const auto grads =
      ThroughActivation(args.network.mlp.activation, LoadSome(d, args.output + first, count),
                        LoadSome(d, args.output_grad + first, count));
  const auto slots = LoadSome(di, args.winners + first, count), none = hn::Set(di, length);
  const auto is_idle =
      hn::Or(hn::RebindMask(di, hn::Eq(grads, hn::Zero(d))), hn::IsNegative(slots));
  return {hn::IfThenElse(is_idle, none, hn::Min(slots, none)), grads};
}

// One task's columns of a single layer's gradients. It visits all rows in order.
class OneLayerColumns {
 public:
  OneLayerColumns(const Cpu& cpu, const EdgeMlpGradArgs<float>& args, int64_t longest,
                  int64_t begin, int64_t end)
      : args_(args),
        begin_(begin),
        columns_(end - begin),
        room_(longest + 1),
        counts_(cpu.Allocate<int32_t>(room_)),
        targets_(cpu.Allocate<float*>(room_)),
        offsets_(cpu.Allocate<float>(args.network.mlp.dims, room_)),
        discarded_(AllocateZeros(cpu, columns_)),
        sums_(AllocateZeros(cpu, args.network.mlp.dims + 1, Padded(columns_))),
        totals_(AllocateZeros(cpu, args.network.mlp.dims + 1, Padded(columns_))) {}

  void Run() const {
    constexpr int64_t kChunk = 256;  // rows that are summed first, which bounds the rounding error
    const Lists& lists = args_.network.lists;
    const int64_t dims = args_.network.mlp.dims, stride = Padded(columns_);
    for (int64_t first = 0; first < lists.total_rows(); first += kChunk) {
      const int64_t stop = std::min(first + kChunk, lists.total_rows());
      ForEachCloud(lists, first, stop, [&](int64_t cloud, int64_t begin, int64_t end) {
        args_.network.points.Visit([&](const auto* points) {
          for (int64_t row = begin; row < end; ++row) AddRow(row, ReadList(points, cloud, row));
        });
      });
      AddTo(sums_, (dims + 1) * stride, totals_);
      std::fill_n(sums_, (dims + 1) * stride, 0.0f);
    }
    for (int64_t i = 0; i <= dims; ++i) {
      std::copy_n(totals_ + i * stride, columns_,
                  args_.weights_grad + i * args_.network.mlp.outputs() + begin_);
    }
  }

 private:
  // Describes each slot, and the one past the end. Returns the list's length.
  template <typename P>
  HWY_INLINE int32_t ReadList(const P* points, int64_t cloud, int64_t row) const {
    const EdgeNetwork<float>& network = args_.network;
    const Lists& lists = network.lists;
    const int64_t dims = network.mlp.dims, width = network.mlp.outputs();
    const int32_t* const list = lists.indices + lists.Begin(cloud, row);
    const int64_t length =
        network.row_mask[row] ? lists.End(cloud, row) - lists.Begin(cloud, row) : 0;
    const P* const query = network.queries.As<P>() + row * dims;
    const uint8_t* const mask = network.source_mask + cloud * lists.sources;
    const int64_t first = cloud * lists.sources, room = room_;
    float *const grads = args_.source_terms_grad, *const discarded = discarded_;
    const auto describe = [&, begin = begin_, counted = counts_, targets = targets_,
                           offsets = offsets_](int64_t size) FLEXOPS_INLINE_LAMBDA {
      for (int64_t slot = 0; slot <= length; ++slot) {
        const int32_t index = slot < length ? list[slot] : -1;
        const int64_t source = first + index;
        if (HWY_UNLIKELY(index < 0 || !mask[index])) {
          counted[slot] = 0, targets[slot] = discarded;
          for (int64_t i = 0; i < size; ++i) offsets[i * room + slot] = 0;
          continue;
        }
        counted[slot] = -1, targets[slot] = grads ? grads + source * width + begin : discarded;
        hwy::Prefetch(targets[slot]);
#pragma GCC unroll 3
        for (int64_t i = 0; i < size; ++i)
          offsets[i * room + slot] = points[source * size + i] - query[i];
      }
    };
    dims == 3 ? describe(3) : describe(dims);
    return length;
  }

  HWY_INLINE void AddRow(int64_t row, int32_t length) const {
    const Tag<float> d;
    const Tag<int32_t> di;
    const int64_t dims = args_.network.mlp.dims, stride = Padded(columns_);
    const int64_t first = row * args_.network.mlp.outputs() + begin_;
    for (int64_t c = 0; c < columns_; c += kLanes<float>) {
      const Winners won = LoadWinners(args_, first + c, columns_ - c, length);
      const auto grads =
          hn::And(won.grads, hn::BitCast(d, hn::GatherIndex(di, counts_, won.slots)));
      if (args_.row_terms_grad) StoreSome(grads, d, args_.row_terms_grad + first + c, columns_ - c);
      float* sums = sums_ + c;
      for (int64_t i = 0; i < dims; ++i, sums += stride) {
        const auto offsets = hn::GatherIndex(d, offsets_ + i * room_, won.slots);
        hn::Store(hn::MulAdd(offsets, grads, hn::Load(d, sums)), d, sums);
      }
      hn::Store(hn::Add(grads, hn::Load(d, sums)), d, sums);
      if (!args_.source_terms_grad) continue;
      HWY_ALIGN int32_t slots[kLanes<float>];
      HWY_ALIGN float values[kLanes<float>];
      hn::Store(won.slots, di, slots);
      hn::Store(grads, d, values);
      const int lanes = std::min<int64_t>(columns_ - c, kLanes<float>);
      FLEXOPS_UNROLL
      for (int i = 0; i < kLanes<float>; ++i) {
        if (i < lanes) targets_[slots[i]][c + i] += values[i];
      }
    }
  }

  const EdgeMlpGradArgs<float>& args_;
  const int64_t begin_, columns_, room_;
  // For each slot of one list: all bits if its edge counts, its source's gradient, and its offset.
  int32_t* const counts_;
  float** const targets_;
  float* const offsets_;  // [dims, room_]
  float* const discarded_;
  // The gradients of the matrix and then of the bias, over one chunk of rows and over all.
  float *const sums_, *const totals_;
};

// The sources' gradient must start at 0.
inline Status OneLayerGradients(const Cpu& cpu, const EdgeMlpGradArgs<float>& args) {
  const int64_t width = args.network.mlp.outputs(), step = ColumnsPerTask(cpu, width);
  const int64_t longest = LongestList(args.network.lists);
  std::vector<OneLayerColumns> tasks;
  for (int64_t begin = 0; begin < width; begin += step) {
    tasks.emplace_back(cpu, args, longest, begin, std::min(width, begin + step));
  }
  cpu.ParallelFor(tasks.size(), [&](int64_t task, int) { tasks[task].Run(); });
  return {};
}

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_EDGE_MLP_WINNERS_SIMD_H_
