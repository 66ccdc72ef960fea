// One thread's k best candidates.
#ifndef CC_KERNELS_KNN_BEST_CUH_
#define CC_KERNELS_KNN_BEST_CUH_

#include "cc/kernels/knn/knn.h"
#include "cc/kernels/spatial/distance.cuh"

namespace flexops {

// What every search kernel needs to start and finish a query.
template <typename T>
struct Results {
  int64_t k;
  T squared_radius;
  bool self_query;
  int32_t* indices;
  T* distances;
};

// One query's row of the results. A thread without a query has a row of length 0.
template <typename T>
struct ResultRow {
  FLEXOPS_DEVICE ResultRow(const Results<T>& results, bool present, int64_t row)
      : k(present ? results.k : 0),
        indices(results.indices + row * k),
        distances(results.distances + row * k) {}

  FLEXOPS_DEVICE void Write(int64_t slot, Candidate<T> found) const {
    const bool missing = found.index == kMissing;
    indices[slot] = missing ? -1 : found.index;
    distances[slot] = missing ? kInfinity<T> : SquareRoot(found.squared);
  }

  // Whatever ranks before the point itself is at distance 0 too, so only indices move.
  FLEXOPS_DEVICE void PutFirst(int32_t self) const {
    int32_t moving = self;
    for (int64_t slot = 0; slot < k && (slot == 0 || moving != self); ++slot) {
      const int32_t displaced = indices[slot];
      indices[slot] = moving;
      moving = displaced;
    }
  }

  int64_t k;
  int32_t* indices;
  T* distances;
};

// For k up to kSlots: a sorted list in registers. Registers cannot be indexed at run time, so
// the list ends at the last slot, and the slots before it hold what nothing ranks before.
template <typename T, int kSlots>
class Best {
 public:
  FLEXOPS_DEVICE Best(const ResultRow<T>& row, T squared_radius, int64_t /*points*/) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const bool used = slot >= kSlots - row.k;
      slots_[slot] = {used ? squared_radius : 0, used ? kMissing : 0};
    }
  }

  FLEXOPS_DEVICE Candidate<T> worst() const { return slots_[kSlots - 1]; }

  FLEXOPS_DEVICE void Offer(Candidate<T> offered) {
    bool moves = offered < worst();
    if (!moves) return;
#pragma unroll
    for (int slot = kSlots - 1; slot > 0; --slot) {
      const bool next_moves = offered < slots_[slot - 1];
      if (moves) slots_[slot] = offered;
      if (next_moves) slots_[slot] = slots_[slot - 1];
      moves = next_moves;
    }
    if (moves) slots_[0] = offered;
  }

  FLEXOPS_DEVICE void Finish(const ResultRow<T>& row) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot >= kSlots - row.k) row.Write(slot - (kSlots - row.k), slots_[slot]);
    }
  }

 private:
  Candidate<T> slots_[kSlots];
};

// For any k: a heap in the result row itself, with the worst candidate on top.
template <typename T>
class Best<T, 0> {
 public:
  FLEXOPS_DEVICE Best(const ResultRow<T>& row, T squared_radius, int64_t points)
      : row_(row), size_(Min(row.k, points)), worst_{squared_radius, kMissing} {
    for (int64_t slot = 0; slot < size_; ++slot) Set(slot, worst_);
  }

  FLEXOPS_DEVICE Candidate<T> worst() const { return worst_; }

  FLEXOPS_DEVICE void Offer(Candidate<T> offered) {
    if (!(offered < worst_)) return;
    ReplaceTop(offered, size_);
    worst_ = Get(0);
  }

  FLEXOPS_DEVICE void Finish(const ResultRow<T>& row) {
    for (int64_t slot = size_; slot < row.k; ++slot) row.Write(slot, {0, kMissing});
    for (int64_t last = size_ - 1; last >= 0; --last) {
      const Candidate<T> top = Get(0);
      ReplaceTop(Get(last), last);
      row.Write(last, top);
    }
  }

 private:
  FLEXOPS_DEVICE Candidate<T> Get(int64_t slot) const {
    return {row_.distances[slot], row_.indices[slot]};
  }
  FLEXOPS_DEVICE void Set(int64_t slot, Candidate<T> candidate) {
    row_.distances[slot] = candidate.squared;
    row_.indices[slot] = candidate.index;
  }

  FLEXOPS_DEVICE void ReplaceTop(Candidate<T> candidate, int64_t size) {
    int64_t slot = 0;
    for (int64_t child = 1; child < size; child = 2 * slot + 1) {
      if (child + 1 < size && Get(child) < Get(child + 1)) ++child;
      const Candidate<T> worse = Get(child);
      if (!(candidate < worse)) break;
      Set(slot, worse);
      slot = child;
    }
    Set(slot, candidate);
  }

  ResultRow<T> row_;
  int64_t size_;
  Candidate<T> worst_;
};

// Calls use(slots) with the constant that Best needs for k.
template <typename Use>
Status WithSlots(int64_t k, Use use) {
  if (k <= 4) return use(std::integral_constant<int, 4>());
  if (k <= 16) return use(std::integral_constant<int, 16>());
  if (k <= 32) return use(std::integral_constant<int, 32>());
  return use(std::integral_constant<int, 0>());
}

}  // namespace flexops

#endif  // CC_KERNELS_KNN_BEST_CUH_
