// Reduces every list in entry order, with one thread for each row and column and no atomics.
//
// So that one very long list does not fall to one thread, a first pass reduces each aligned
// segment of entries that lies wholly within a list, and the list's thread merges those.
//
// A reducer has
//   struct State;                                   // value-initialised, it is the empty list's
//   static constexpr int kInFlight;                 // how many entries are read at once
//   auto Reader(const Place&) const;                // gives read(entry, source), which gives a
//   term static void Merge(State&, const State& later);  // and likewise for a term void
//   Finish(const State&, const Place&) const;  // for ReduceLists
#ifndef CC_KERNELS_COMMON_REDUCE_LISTS_CUH_
#define CC_KERNELS_COMMON_REDUCE_LISTS_CUH_

#include "cc/kernels/common/launch.cuh"
#include "cc/kernels/common/lists.h"

namespace flexops {

// Checking on the host would need a wait, so a bad index is skipped like -1.
FLEXOPS_DEVICE bool IsSource(const Lists& lists, int32_t index) {
  return static_cast<uint32_t>(index) < static_cast<uint32_t>(lists.sources);
}

// A row's entries, within the array whatever the splits hold, and one column of its result.
struct Place {
  FLEXOPS_DEVICE Place(const Lists& lists, int64_t row, int64_t column)
      : cloud(row / lists.rows),
        row(row),
        column(column),
        begin(Min(Max<int64_t>(lists.Begin(cloud, row), 0), lists.size)),
        end(Min(Max(lists.End(cloud, row), begin), lists.size)) {}

  int64_t cloud, row, column, begin, end;
};

// The row whose list holds an entry, or -1.
FLEXOPS_DEVICE int64_t RowOfEntry(const Lists& lists, int64_t entry) {
  if (!lists.ragged) return entry / lists.width;
  const int64_t split = PartitionPoint(lists.batch * (lists.rows + 1),
                                       [&](int64_t i) { return lists.splits[i] <= entry; }) -
                        1;
  if (split < 0 || split % (lists.rows + 1) == lists.rows) return -1;
  return split - split / (lists.rows + 1);
}

template <typename Reducer>
class ListReduction {
 public:
  using State = typename Reducer::State;

  ListReduction(const Lists& lists, int64_t columns, const Reducer& reducer)
      : lists_(lists), columns_(columns), reducer_(reducer) {}

  // Runs the first pass, where lists can be long enough for it.
  Status Prepare(const Gpu& gpu) {
    const int64_t segments = lists_.size / kSegment;
    if (segments == 0 || lists_.total_rows() == 0) return {};
    if (!lists_.ragged && lists_.width < kSegment) return {};
    segments_ = gpu.Allocate<State>(segments, columns_);
    return ForEach(gpu, segments * columns_, ReduceSegment{*this});
  }

  FLEXOPS_DEVICE State Reduce(const Place& place) const {
    State state = {};
    int64_t first = RoundUp(place.begin, kSegment), last = place.end / kSegment * kSegment;
    if (first >= last) first = last = place.end;
    for (int64_t begin = place.begin, end = first;; begin = last, end = place.end) {
      AddEntries(place, begin, end, state);
      if (end == place.end && first == last) return state;
      for (; first < last; first += kSegment) {
        Reducer::Merge(state, segments_[first / kSegment * columns_ + place.column]);
      }
    }
  }

  struct ReduceSegment {
    FLEXOPS_DEVICE void operator()(int64_t i) const {
      const int64_t begin = i / self.columns_ * kSegment, row = RowOfEntry(self.lists_, begin);
      if (row < 0) return;
      const Place place(self.lists_, row, i % self.columns_);
      if (begin < place.begin || place.end < begin + kSegment) return;
      State state = {};
      self.AddEntries(place, begin, begin + kSegment, state);
      self.segments_[i] = state;
    }

    ListReduction self;
  };

  struct ReduceRow {
    FLEXOPS_DEVICE void operator()(int64_t i) const {
      const Place place(self.lists_, i / self.columns_, i % self.columns_);
      self.reducer_.Finish(self.Reduce(place), place);
    }

    ListReduction self;
  };

 private:
  static constexpr int64_t kSegment = 512;

  FLEXOPS_DEVICE void AddEntries(const Place& place, int64_t begin, int64_t end,
                                 State& state) const {
    if (lists_.sources == 0) return;
    const auto read = reducer_.Reader(place);
    // Loads are not branched around, so that several wait for memory together.
    for (int64_t first = begin; first < end; first += Reducer::kInFlight) {
      int32_t sources[Reducer::kInFlight];
      decltype(read(0, 0)) terms[Reducer::kInFlight];
#pragma unroll
      for (int i = 0; i < Reducer::kInFlight; ++i) {
        sources[i] = first + i < end ? lists_.indices[first + i] : -1;
      }
#pragma unroll
      for (int i = 0; i < Reducer::kInFlight; ++i) {
        const bool named = IsSource(lists_, sources[i]);
        terms[i] = read(named ? first + i : first, named ? sources[i] : 0);
      }
#pragma unroll
      for (int i = 0; i < Reducer::kInFlight; ++i) {
        if (IsSource(lists_, sources[i])) Reducer::Merge(state, terms[i]);
      }
    }
  }

  Lists lists_;
  int64_t columns_;
  Reducer reducer_;
  State* segments_ = nullptr;  // [lists.size / kSegment, columns]
};

template <typename Reducer>
Status ReduceLists(const Gpu& gpu, const Lists& lists, int64_t columns, const Reducer& reducer) {
  ListReduction<Reducer> reduction(lists, columns, reducer);
  FLEXOPS_RETURN_IF_ERROR(reduction.Prepare(gpu));
  return ForEach(gpu, lists.total_rows() * columns,
                 typename ListReduction<Reducer>::ReduceRow{reduction});
}

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_REDUCE_LISTS_CUH_
