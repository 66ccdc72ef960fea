// Keys that are equal for two points exactly if they share a voxel. Each key holds its cloud.
#ifndef CC_KERNELS_VOXEL_CELL_KEYS_SIMD_H_
#define CC_KERNELS_VOXEL_CELL_KEYS_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/voxel/voxel.h"

FLEXOPS_SIMD_BEGIN

// The first word of the key of a point that is not finite is this plus its cloud.
constexpr uint64_t kNoCell = uint64_t{1} << 63;

// Calls write(cloud, begin, end) for each cloud's share of the points [begin, end).
template <typename T, typename Write>
HWY_INLINE void ForEachShare(const Clouds<T>& clouds, int64_t begin, int64_t end, Write&& write) {
  const int64_t* split = std::upper_bound(clouds.splits, clouds.splits + clouds.count, begin);
  for (; begin < end; begin = *split++) {
    write(split - clouds.splits - 1, begin, std::min(end, *split));
  }
}

// A word for the cloud, and one for each axis. These keys fit any points.
template <typename T>
void WriteLongKeys(const VoxelizeArgs<T>& args, int64_t begin, int64_t end, uint64_t* key) {
  ForEachShare(args.points, begin, end, [&](int64_t cloud, int64_t first, int64_t stop) {
    for (int64_t i = first; i < stop; ++i, key += 1 + args.dims) {
      const T* const point = args.points.coordinates + i * args.dims;
      key[0] = cloud;
      for (int64_t axis = 0; axis < args.dims; ++axis) {
        if (!std::isfinite(point[axis])) key[0] |= kNoCell;
        const double cell = std::floor(point[axis] / args.size) + 0;  // turns -0 into 0
        key[1 + axis] = hwy::BitCastScalar<uint64_t>(cell);
      }
    }
  });
}

// One word, with the cloud and the offsets from the cell of the cloud's first finite point.
template <typename T>
class ShortKeys {
 public:
  static constexpr int kMaxDims = 3;

  ShortKeys(const Cpu& cpu, const VoxelizeArgs<T>& args)
      : args_(args),
        bits_(std::min<int>((63 - hwy::CeilLog2(args.points.count)) / args.dims, kMaxBits)),
        origins_(cpu.Allocate<T>(args.points.count, args.dims)) {
    const auto is_finite = [](T value) { return std::isfinite(value); };
    for (int64_t cloud = 0; cloud < args.points.count; ++cloud) {
      T* const origin = origins_ + cloud * args.dims;
      std::fill_n(origin, args.dims, 0);
      for (int64_t i = args.points.Begin(cloud); i < args.points.Begin(cloud + 1); ++i) {
        const T* const point = args.points.coordinates + i * args.dims;
        if (!std::all_of(point, point + args.dims, is_finite)) continue;
        for (int axis = 0; axis < args.dims; ++axis) {
          origin[axis] = std::floor(point[axis] / args.size);
        }
        break;
      }
    }
  }

  // Returns whether all offsets fit. It may write a vector's worth of keys too many.
  bool Write(int64_t begin, int64_t end, uint64_t* keys) const {
    bool fit = true;
    ForEachShare(args_.points, begin, end, [&](int64_t cloud, int64_t first, int64_t stop) {
      WithConstant<kMaxDims>(args_.dims, [&](auto dims) {
        fit &= WriteShare<dims>(cloud, first, stop - first, keys + first - begin);
      });
    });
    return fit;
  }

 private:
  static constexpr int kMaxBits = 23;  // for each axis; float32 subtracts such cells exactly

  template <int kDims>
  static HWY_INLINE void LoadAxes(const T* points, Vec<T> (&axes)[kDims]) {
    if constexpr (kDims == 1) axes[0] = hn::LoadU(Tag<T>(), points);
    if constexpr (kDims == 2) hn::LoadInterleaved2(Tag<T>(), points, axes[0], axes[1]);
    if constexpr (kDims == 3) hn::LoadInterleaved3(Tag<T>(), points, axes[0], axes[1], axes[2]);
  }

  // The first or second half of a vector of floats' lanes, or all those of doubles.
  template <typename V>
  static HWY_INLINE Vec<uint64_t> Widened(V lanes, int half) {
    if constexpr (sizeof(T) == 8) {
      return lanes;
    } else {
      const Tag<uint64_t> d;
      return half == 0 ? hn::PromoteLowerTo(d, lanes) : hn::PromoteUpperTo(d, lanes);
    }
  }

  template <int kDims>
  bool WriteShare(uint64_t cloud, int64_t first, int64_t count, uint64_t* keys) const {
    const Tag<T> d;
    const hn::RebindToUnsigned<Tag<T>> du;
    const Tag<uint64_t> dk;
    const int bits = bits_;
    // Adding this leaves a small whole number in the low bits.
    const auto shifter = hn::Set(d, 1 / std::numeric_limits<T>::epsilon());
    const auto middle = hn::Add(shifter, hn::Set(d, 1 << (bits - 1)));
    const auto size = hn::Set(d, args_.size);
    const auto with_cloud = hn::Set(dk, cloud << (kDims * bits));
    const auto no_cell = hn::Set(dk, kNoCell | cloud);
    const T* const points = args_.points.coordinates + first * kDims;
    const T* const origin = origins_ + cloud * kDims;
    auto used_bits = hn::Zero(du);
    T padded[kDims * kLanes<T>];
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const T* some = points + i * kDims;
      if (HWY_UNLIKELY(count - i < kLanes<T>)) {
        std::fill_n(padded, kDims * kLanes<T>, kInfinity<T>);
        std::copy_n(some, (count - i) * kDims, padded);
        some = padded;
      }
      Vec<T> axes[kDims];
      LoadAxes(some, axes);
      hn::Vec<decltype(du)> offsets[kDims];
      auto nan_unless_finite = hn::Zero(d);
      auto all_offsets = hn::Zero(du);
      FLEXOPS_UNROLL
      for (int axis = 0; axis < kDims; ++axis) {
        nan_unless_finite = hn::Or(nan_unless_finite, hn::Sub(axes[axis], axes[axis]));
        const auto cell = hn::Floor(hn::Div(axes[axis], size));
        const auto offset = hn::Add(hn::Sub(cell, hn::Set(d, origin[axis])), middle);
        offsets[axis] = hn::BitCast(du, hn::Xor(offset, shifter));
        all_offsets = hn::Or(all_offsets, offsets[axis]);
      }
      const auto missing = hn::BitCast(du, hn::VecFromMask(d, hn::IsNaN(nan_unless_finite)));
      used_bits = hn::Or(used_bits, hn::AndNot(missing, all_offsets));
      FLEXOPS_UNROLL
      for (int half = 0; half < kLanes<T> / kLanes<uint64_t>; ++half) {
        auto key = with_cloud;
        FLEXOPS_UNROLL
        for (int axis = 0; axis < kDims; ++axis) {
          key = hn::Or(key, hn::ShiftLeftSame(Widened(offsets[axis], half), axis * bits));
        }
        key = hn::IfThenElse(hn::Eq(Widened(missing, half), hn::Zero(dk)), key, no_cell);
        hn::StoreU(key, dk, keys + i + half * kLanes<uint64_t>);
      }
    }
    return hn::ReduceMax(du, used_bits) >> bits == 0;
  }

  VoxelizeArgs<T> args_;
  int bits_;
  T* origins_;  // [clouds, dims]
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_VOXEL_CELL_KEYS_SIMD_H_
