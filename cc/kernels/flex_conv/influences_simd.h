// Finds which of a tile's terms each kernel point reaches.
#ifndef CC_KERNELS_FLEX_CONV_INFLUENCES_SIMD_H_
#define CC_KERNELS_FLEX_CONV_INFLUENCES_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/flex_conv/kernel_points.h"
#include "cc/kernels/flex_conv/slot_basis_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T>
class Influences : public SlotBasis {
 public:
  using A = Accumulator<T>;
  static constexpr int kCapacity = kBatchTerms + 16;  // whole vectors overrun the last term

  // A batch of terms, and those of them that one kernel point reaches.
  struct Batch {
    const T* features[kCapacity];
    int32_t tile_rows[kCapacity];
    A distances[kCapacity];  // squared, in extents

    int reached_count;
    hwy::MakeSigned<A> reached[kCapacity];  // terms, ascending
    int32_t groups[kCapacity];              // for each of those, its place in `group_rows`
    int group_count;
    int32_t group_rows[kRows];  // the rows of the tile that have any
  };

  Influences(const Cpu& cpu, const Terms<T>& terms, const PointKernel<T>& kernel, RowOrder order,
             int64_t tasks)
      : SlotBasis{terms.lists, order},
        terms_(terms),
        size_(kernel.size),
        scale_(1 / kernel.extent),
        points_(cpu.Allocate<A>(kernel.size, terms.dims)),
        batches_(cpu.Allocate<Batch>(std::min<int64_t>(tasks, cpu.workers()))),
        offsets_(cpu.AllocatePerWorker<A>(tasks, terms.dims * axis_stride())) {
    kernel.points.Visit([&](const auto* from) { std::copy_n(from, size_ * terms.dims, points_); });
  }

  // Calls use(t, batch) for each kernel point that reaches some term. A long list has several
  // batches.
  template <typename Use>
  void ForEachPoint(Tile& tile, int64_t first, int rows, int worker, Use&& use) const {
    Batch& batch = batches_[worker];
    A* const offsets = offsets_[worker];
    const bool is_usual = terms_.dims == 3;
    const auto find = [&](Chunk chunk, int at) FLEXOPS_INLINE_LAMBDA {
      if (terms_.source_positions.is_double) return Find<double, 0>(chunk, batch, offsets, at);
      return is_usual ? Find<float, 3>(chunk, batch, offsets, at)
                      : Find<float, 0>(chunk, batch, offsets, at);
    };
    ForEachBatch(tile, first, rows, find, [&](int terms) {
      for (int64_t t = 0; terms > 0 && t < size_; ++t) {
        is_usual ? Reach<3>(t, terms, offsets, batch) : Reach<0>(t, terms, offsets, batch);
        if (batch.reached_count > 0) use(t, batch);
      }
    });
  }

  A scale() const { return scale_; }

  // From kernel point t to a term of the worker's batch, in extents.
  A Gap(int worker, int64_t t, int64_t term, int64_t axis) const {
    return (offsets_[worker][axis * axis_stride() + term] - points_[t * terms_.dims + axis]) *
           scale_;
  }

 private:
  int64_t axis_stride() const { return std::min<int64_t>(kCapacity, lists.size + 16); }

  template <typename P, int kDims>
  HWY_INLINE int Find(Chunk chunk, Batch& batch, A* offsets, const int at) const {
    const int64_t dims = kDims ? kDims : terms_.dims, channels = terms_.channels;
    const int64_t first_source = chunk.cloud * lists.sources, stride = axis_stride();
    const P* const positions = terms_.source_positions.template As<P>() + first_source * dims;
    const P* const centre = terms_.row_positions.template As<P>() + chunk.row * dims;
    const T* const features = terms_.features + first_source * channels;
    int term = at;
    for (int i = 0; i < chunk.length; ++i) {
      const int64_t source = chunk.indices[i];
      if (source < 0) continue;
      P zero_if_finite = 0;
#pragma GCC unroll 3
      for (int64_t axis = 0; axis < dims; ++axis) {
        const P offset = positions[source * dims + axis] - centre[axis];
        zero_if_finite += offset - offset;
        offsets[axis * stride + term] = offset;
      }
      if (HWY_UNLIKELY(zero_if_finite != zero_if_finite)) continue;
      batch.features[term] = features + source * channels;
      batch.tile_rows[term++] = chunk.tile_row;
    }
    return term - at;
  }

  // A kernel point that is NaN reaches every term, so that the result shows it.
  template <int kDims>
  HWY_NOINLINE void Reach(int64_t t, int terms, const A* offsets, Batch& batch) const {
    const int64_t dims = kDims ? kDims : terms_.dims, stride = axis_stride();
    const Tag<A> d;
    const hn::RebindToSigned<Tag<A>> di;
    const A* const HWY_RESTRICT point = points_ + t * dims;
    const auto scale = hn::Set(d, scale_);
    auto indices = hn::Iota(di, 0);
    int count = 0;
    for (int i = 0; i < terms; i += kLanes<A>) {
      auto squared = hn::Zero(d);
#pragma GCC unroll 3
      for (int64_t axis = 0; axis < dims; ++axis) {
        const auto offset = hn::LoadU(d, offsets + axis * stride + i);
        const auto gap = hn::Mul(hn::Sub(offset, hn::Set(d, point[axis])), scale);
        squared = hn::MulAdd(gap, gap, squared);
      }
      hn::StoreU(squared, d, batch.distances + i);
      const auto is_far = hn::RebindMask(di, hn::Ge(squared, hn::Set(d, 1)));
      count += hn::CompressStore(indices, hn::AndNot(is_far, hn::Lt(indices, hn::Set(di, terms))),
                                 di, batch.reached + count);
      indices = hn::Add(indices, hn::Set(di, kLanes<A>));
    }
    int group = -1;
    for (int i = 0, last_row = -1; i < count; ++i) {
      const int32_t row = batch.tile_rows[batch.reached[i]];
      group += row != std::exchange(last_row, row);
      batch.groups[i] = group;
      batch.group_rows[group] = row;
    }
    batch.reached_count = count;
    batch.group_count = group + 1;
  }

  Terms<T> terms_;
  int64_t size_;
  A scale_;
  A* points_;
  Batch* batches_;
  PerWorker<A> offsets_;  // [dims, axis_stride()]
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_FLEX_CONV_INFLUENCES_SIMD_H_
