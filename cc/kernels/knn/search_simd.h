// Searches a cloud for one vector of queries at a time.
#ifndef CC_KERNELS_KNN_SEARCH_SIMD_H_
#define CC_KERNELS_KNN_SEARCH_SIMD_H_

#include "cc/kernels/common/simd.h"
#include "cc/kernels/knn/best_simd.h"
#include "cc/kernels/knn/wide_forest_simd.h"
#include "cc/kernels/spatial/forest_simd.h"

FLEXOPS_SIMD_BEGIN

// Up to one vector of consecutive query records, and their best neighbours so far.
template <typename T, int kDims>
class QueryGroup {
 public:
  using Trees = WideForest<T, kDims>;

  // The scratch memory that one instance needs, a multiple of 64.
  static int64_t Bytes(int64_t dims, int64_t k) { return AxesBytes(dims) + Best<T>::Bytes(k); }

  // `k` is at most args.k, and `first_row` is the output row of the query with index 0.
  HWY_INLINE void Start(const KnnArgs<T>& args, const T* records, int count, int64_t first_row,
                        int64_t k, T squared_radius, char* scratch) {
    layout_ = {args.dims};
    records_ = records;
    count_ = count;
    k_ = k;
    axes_ = reinterpret_cast<T*>(scratch);
    best_.Reset(k, squared_radius, scratch + AxesBytes(args.dims));
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const T* const record = Record(lane);
      for (int64_t axis = 0; axis < layout_.dims(); ++axis) {
        axes_[axis * kLanes<T> + lane] = record[axis];
      }
      const int64_t offset = (first_row + layout_.Index(record)) * args.k;
      indices_[lane] = args.indices + offset;
      distances_[lane] = args.distances + offset;
      // The rows are scattered over the output, and will have arrived when the search ends.
      for (int64_t slot : {int64_t{0}, k - 1}) {
        hwy::Prefetch(indices_[lane] + slot);
        hwy::Prefetch(distances_[lane] + slot);
      }
    }
  }

  // Spare lanes repeat the last query.
  const T* Record(int lane) const {
    return records_ + std::min(lane, count_ - 1) * layout_.stride();
  }
  Best<T>& best() { return best_; }

  // Tries every one of `count` records.
  HWY_INLINE void Scan(const T* records, int64_t count) {
    for (int64_t first = 0; first < count; first += Best<T>::kMaxOffers) {
      ScanFew(Queries(), records + first * layout_.stride(),
              std::min<int64_t>(count - first, Best<T>::kMaxOffers));
    }
  }

  // Tries the records of the leaves that some lane may gain from.
  HWY_INLINE void Walk(const typename Trees::Tree& tree, bool own_points) {
    static_assert(Trees::kLeaf <= Best<T>::kMaxOffers);
    const auto queries = Queries();
    tree.Walk(axes_, own_points ? records_ : nullptr, best_.worst(),
              axes_ + layout_.dims() * kLanes<T>,
              [&](const T* records, int count) FLEXOPS_INLINE_LAMBDA {
                if (kDims != 0 && HWY_LIKELY(count == Trees::kLeaf)) {
                  ScanFew(queries, records, Constant<Trees::kLeaf>());
                } else {
                  ScanFew(queries, records, count);
                }
              });
  }

  // Writes the queries' rows of the output.
  HWY_INLINE void Finish(const KnnArgs<T>& args) {
    best_.Finish(count_, indices_, distances_);
    for (int lane = 0; lane < count_; ++lane) {
      int32_t* const indices = indices_[lane];
      if (k_ < args.k) {
        std::fill(indices + k_, indices + args.k, -1);
        std::fill(distances_[lane] + k_, distances_[lane] + args.k, kInfinity<T>);
      }
      if (!args.self_query) continue;
      // Whatever ranks before the point itself is at distance 0 too, so only indices move.
      const int32_t self = layout_.Index(Record(lane));
      if (HWY_LIKELY(indices[0] == self)) continue;
      int32_t moving = self;
      for (int64_t slot = 0; slot < k_; ++slot) {
        std::swap(moving, indices[slot]);
        if (moving == self) break;
      }
    }
  }

 private:
  static int64_t AxesBytes(int64_t any_dims) {
    const int64_t dims = RecordLayout<T, kDims>{any_dims}.dims();
    return RoundUp((dims * kLanes<T> + Trees::ScratchValues(dims)) * sizeof(T), 64);
  }

  HWY_INLINE PointLanes<T, kDims> Queries() const { return {layout_, axes_}; }

  template <typename Count>
  HWY_INLINE void ScanFew(const PointLanes<T, kDims>& queries, const T* records, Count count) {
    best_.Offer(count, [&](int i) FLEXOPS_INLINE_LAMBDA {
      const T* const record = records + i * layout_.stride();
      return Candidates<T>{queries.SquaredTo(record),
                           hn::Set(IndexTag<T>(), layout_.Index(record))};
    });
  }

  Best<T> best_;
  RecordLayout<T, kDims> layout_;
  const T* records_;
  int count_;
  int64_t k_;
  T* axes_;  // [dims, lanes], and then the walk's scratch
  int32_t* indices_[kLanes<T>];
  T* distances_[kLanes<T>];
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_KNN_SEARCH_SIMD_H_
