// Reduces every list in entry order, with one thread for each row and column. Nothing is added by
// floating-point atomics, so every run gives the same bits.
//
// So that one very long list does not fall to one thread, a first pass reduces each aligned
// segment of entries that lies wholly within a list, and the list's thread merges those.
//
// A reducer says what is reduced, and how. It has these members:
//
//   struct State
//     The result so far. `State{}` is that of an empty list.
//   static constexpr int kInFlight
//     How many entries a thread loads before it waits for the first.
//   auto Reader(const Place& place) const
//     Returns a function `read(entry, source)`, which gives the term that one entry adds at
//     `place`. `entry` is a position in the lists' indices, and `source` is the index there.
//   static void Merge(State& state, const Term& term)
//     Adds a term to the state. Term is whatever `read` returns, which may be State.
//   static void Merge(State& state, const State& later)
//     Adds the state of later entries of the same list.
//   void Finish(const State& state, const Place& place) const
//     Stores the result. Only ReduceLists calls it.
#ifndef CC_KERNELS_COMMON_REDUCE_LISTS_CUH_
#define CC_KERNELS_COMMON_REDUCE_LISTS_CUH_

#include "cc/kernels/common/divisor.cuh"
#include "cc/kernels/common/lists.h"

namespace flexops {

// Checking on the host would need a wait, so a bad index is skipped like -1.
FLEXOPS_DEVICE bool IsSource(const Lists& lists, int32_t index) {
  return static_cast<uint32_t>(index) < static_cast<uint32_t>(lists.sources);
}

// A row's entries, within the array whatever the splits hold, and one column of its result.
struct Place {
  FLEXOPS_DEVICE Place(const Lists& lists, int64_t cloud, int64_t row, int64_t column)
      : cloud(cloud),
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
      : lists_(lists), rows_(lists.rows), columns_(columns), reducer_(reducer) {}

  // Runs the first pass, where lists can be long enough for it.
  Status Prepare(const Gpu& gpu) {
    const int64_t segments = lists_.size / kSegment;
    if (segments == 0 || lists_.total_rows() == 0 || lists_.sources == 0) return {};
    if (!lists_.ragged && lists_.width < kSegment) return {};
    segments_ = gpu.Allocate<State>(segments, columns());
    return ForEach(gpu, segments * columns(), ReduceSegment{*this});
  }

  constexpr int64_t columns() const { return columns_.value(); }
  constexpr const Reducer& reducer() const { return reducer_; }

  // Places are numbered through the batch, row by row.
  FLEXOPS_DEVICE Place PlaceOf(int64_t i) const {
    const int64_t row = columns_.Quotient(i);
    return {lists_, rows_.Quotient(row), row, columns_.Remainder(i)};
  }

  FLEXOPS_DEVICE State Reduce(const Place& place) const {
    State state = {};
    if (lists_.sources == 0) return state;
    const auto read = reducer_.Reader(place);
    for (int64_t begin = place.begin; begin < place.end;) {
      const int64_t rest = place.end - begin, offset = begin & (kSegment - 1);
      const int count = rest < kSegment ? rest : kSegment - offset;
      if (count == kSegment) {
        Reducer::Merge(state, segments_[begin / kSegment * columns() + place.column]);
      } else {
        AddEntries(read, begin, count, state);
      }
      begin += count;
    }
    return state;
  }

  struct ReduceSegment {
    FLEXOPS_DEVICE void operator()(int64_t i) const {
      const int64_t begin = self.columns_.Quotient(i) * kSegment;
      const int64_t row = RowOfEntry(self.lists_, begin);
      if (row < 0) return;
      const Place place = self.PlaceOf(row * self.columns() + self.columns_.Remainder(i));
      if (begin < place.begin || place.end < begin + kSegment) return;
      State state = {};
      self.AddEntries(self.reducer_.Reader(place), begin, kSegment, state);
      self.segments_[i] = state;
    }

    ListReduction self;
  };

  struct ReduceRow {
    FLEXOPS_DEVICE void operator()(int64_t i) const {
      const Place place = self.PlaceOf(i);
      self.reducer_.Finish(self.Reduce(place), place);
    }

    ListReduction self;
  };

 private:
  static constexpr int64_t kSegment = 512;

  template <typename Read>
  FLEXOPS_DEVICE void AddEntries(const Read& read, int64_t first, int count, State& state) const {
    // Loads are not branched around, so that several wait for memory together.
#pragma unroll 1
    for (; count > 0; count -= Reducer::kInFlight, first += Reducer::kInFlight) {
      int32_t sources[Reducer::kInFlight];
      decltype(read(0, 0)) terms[Reducer::kInFlight];
#pragma unroll
      for (int i = 0; i < Reducer::kInFlight; ++i) {
        sources[i] = i < count ? lists_.indices[first + i] : -1;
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
  Divisor rows_, columns_;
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
