// Brute force in many dimensions: a matrix product rules most points out, under a bound on its
// rounding error, and only the others get an exact distance.
//
// With p and q centred, S = |p|² + |q|² and ε the machine epsilon, |p|² - 2 p·q + |q|² and the
// exact kernel's d² differ by less than (2.5 D + 13) ε S, plus what underflow loses. The
// tolerance c = (4 D + 32) ε covers that. So with score = (1 - c)|p|² - 2 p·q,
//   score + (1 - c)|q|²  <=  d²  <=  score + 2c|p|² + (1 + c)|q|².
#ifndef CC_KERNELS_KNN_PREFILTER_SIMD_H_
#define CC_KERNELS_KNN_PREFILTER_SIMD_H_

#include <string_view>

#include "cc/kernels/common/matmul_simd.h"
#include "cc/kernels/common/simd.h"
#include "cc/kernels/knn/search_simd.h"

FLEXOPS_SIMD_BEGIN

template <typename T>
class Prefilter {
 public:
  using Group = QueryGroup<T, 0>;
  static constexpr int kGroups = kPanelVectors;  // searched for at once

  static bool Pays(int64_t dims, int64_t k) {
    return dims >= kMinDims && dims <= kMaxDims && k <= kMaxK;
  }

  // `tasks` is the size of the ParallelFor that will call Scan.
  Prefilter(const Cpu& cpu, const Forest<T, 0>& points, const KnnArgs<T>& args, int64_t tasks)
      : points_(points),
        dims_(args.dims),
        stride_(points.layout().stride()),
        tolerance_((4 * dims_ + 32) * std::numeric_limits<T>::epsilon()),
        centres_(cpu.Allocate<T>(args.points.count, dims_)),
        rows_(cpu.Allocate<T>(args.points.total() + kBlockRows * args.points.count, stride_)),
        margins_(cpu.Allocate<T>(args.points.total())),
        places_(cpu.Allocate<int32_t>(args.points.total())),
        copies_(args.queries.LargestSize() >= kMinQueriesToDropCopies
                    ? cpu.Allocate<Copies>(args.points.total())
                    : nullptr),
        counts_(cpu.Allocate<int64_t>(args.points.count)),
        bounded_(cpu.Allocate<bool>(args.points.count)),
        panels_(cpu.AllocatePerWorker<T>(tasks, (dims_ + 1) * kPanel<T>)),
        scratch_(cpu.Allocate<Scratch>(std::min<int64_t>(tasks, cpu.workers()))) {
    cpu.ParallelFor(args.points.count, [&](int64_t cloud, int) { Prepare(cloud, args.k); });
  }

  // Gives each of `count` groups the result of Group::Scan over the whole cloud.
  void Scan(int64_t cloud, Group* groups, int count, int64_t k, int worker) const {
    const auto& root = points_.Root(cloud);
    HWY_ALIGN T norms[kPanel<T>];
    T* const panel = panels_[worker];
    if (!bounded_[cloud] || !PackQueries(cloud, groups, count, panel, norms)) {
      for (int g = 0; g < count; ++g) groups[g].Scan(points_.Record(root.begin), root.count);
      return;
    }
    Scratch& scratch = scratch_[worker];
    const int64_t rows = counts_[cloud];
    const int64_t chunk = RoundUp(CeilDiv(rows, CeilDiv(rows, kChunk)), kBlockRows);
    for (int64_t first = 0; first < rows; first += chunk) {
      const int size = std::min(chunk, rows - first);
      Multiply<false, T>({Row(cloud, root.begin + first), stride_, 1}, panel, size, dims_ + 1,
                         count * kLanes<T>, scratch.scores, kPanel<T>);
      for (int g = 0; g < count; ++g) {
        const T* const scores = scratch.scores + g * kLanes<T>;
        const auto norm = hn::Load(d, norms + g * kLanes<T>);
        const auto underflow = hn::Set(d, 4 * dims_ * std::numeric_limits<T>::min());
        auto limit =
            hn::NegMulAdd(hn::Set(d, 1 - tolerance_), norm, groups[g].best().worst().squared);
        // After a few chunks, the neighbours found so far are the tighter bound.
        if (first < 2 * chunk) {
          const auto kth = KthUpperScore(scores, margins_ + root.begin + first, size, k);
          limit = hn::Min(limit, hn::MulAdd(hn::Set(d, 2 * tolerance_), norm, kth));
        }
        Refine(groups[g], points_.Record(root.begin), places_ + root.begin + first, scores, size,
               hn::Add(limit, underflow), scratch);
      }
    }
  }

 private:
  static constexpr int kMinDims = 8;
  static constexpr int kMaxDims = 1 << 14;  // the bound assumes a tolerance far below 1
  static constexpr int kMaxK = 128;
  static constexpr int kMinQueriesToDropCopies = 64;
  static constexpr int kChunk = 180 * kBlockRows;
  static constexpr Tag<T> d{};

  struct Scratch {
    alignas(64) T scores[kChunk * kPanel<T>];
    uint16_t survivors[kLanes<T>][kChunk];
    T squared[kLanes<T>][kChunk + 4];
  };

  // A record's place in its cloud, and how often it has been seen.
  struct Copies {
    int32_t place, count;
  };

  // Each cloud's rows end in a block of zeros, which the product reads.
  T* Row(int64_t cloud, int64_t position) const {
    return rows_ + (position + cloud * kBlockRows) * stride_;
  }

  // Writes scale * (record - centre), and returns |record - centre|².
  T Centre(int64_t cloud, const T* record, T scale, T* out, int64_t out_stride) const {
    const T* const centre = centres_ + cloud * dims_;
    auto norm = hn::Zero(d);
    for (int64_t axis = 0; axis < dims_; axis += kLanes<T>) {
      const auto centred =
          hn::Sub(LoadWide(record + axis, dims_ - axis), LoadWide(centre + axis, dims_ - axis));
      norm = hn::MulAdd(centred, centred, norm);
    }
    for (int64_t axis = 0; axis < dims_; ++axis) {
      out[axis * out_stride] = scale * (record[axis] - centre[axis]);
    }
    return hn::ReduceSum(d, norm);
  }

  static bool CannotOverflow(T norm) { return norm < std::numeric_limits<T>::max() / 16; }

  // Call it for each record in turn. It may count too few, since records with one hash push each
  // other out.
  int32_t CountEarlierCopies(const typename Forest<T, 0>::Subtree& root, int32_t place) {
    const auto bytes = [&](int32_t of) {
      return std::string_view(reinterpret_cast<const char*>(points_.Record(root.begin + of)),
                              dims_ * sizeof(T));
    };
    Copies& copies = copies_[root.begin + std::hash<std::string_view>()(bytes(place)) % root.count];
    if (bytes(copies.place) != bytes(place)) copies = {place, 0};
    return copies.count++;
  }

  void Prepare(int64_t cloud, int64_t k) {
    const auto& root = points_.Root(cloud);
    bounded_[cloud] = root.count > 0;
    if (root.count == 0) return;
    // Any centre is correct. A median keeps the bound tight beside far outliers.
    constexpr int kSamples = 9;
    for (int64_t axis = 0; axis < dims_; ++axis) {
      T samples[kSamples];
      for (int i = 0; i < kSamples; ++i) {
        samples[i] = points_.Record(root.begin + root.count * i / kSamples)[axis];
      }
      std::nth_element(samples, samples + kSamples / 2, samples + kSamples);
      centres_[cloud * dims_ + axis] = samples[kSamples / 2];
    }
    if (copies_) std::fill_n(copies_ + root.begin, root.count, Copies{0, 0});
    int64_t position = root.begin;
    for (int64_t place = 0; place < root.count; ++place) {
      // Such a point loses every tie, but no bound on its distance could rule it out.
      if (copies_ && CountEarlierCopies(root, place) >= k) continue;
      T* const row = Row(cloud, position);
      const T norm = Centre(cloud, points_.Record(root.begin + place), -2, row, 1);
      row[dims_] = (1 - tolerance_) * norm;
      margins_[position] = 2 * tolerance_ * norm;
      places_[position++] = place;
      if (!CannotOverflow(norm)) bounded_[cloud] = false;
    }
    counts_[cloud] = position - root.begin;
    std::fill_n(Row(cloud, position), kBlockRows * stride_, T{0});
  }

  bool PackQueries(int64_t cloud, const Group* groups, int count, T* panel, T* norms) const {
    bool bounded = true;
    for (int column = 0; column < count * kLanes<T>; ++column) {
      const T* const record = groups[column / kLanes<T>].Record(column % kLanes<T>);
      norms[column] = Centre(cloud, record, 1, panel + column, kPanel<T>);
      panel[dims_ * kPanel<T> + column] = 1;
      bounded &= CannotOverflow(norms[column]);
    }
    return bounded;
  }

  // A value that at least k points' (score + margin) do not exceed: the k-th smallest of the
  // minima over 3k interleaved subsets, which is close to the k-th smallest of all.
  static Vec<T> KthUpperScore(const T* scores, const T* margins, int size, int k) {
    constexpr int kAtOnce = 4;
    const int subsets = RoundUp(3 * k, kAtOnce);
    Vec<T> smallest[kMaxK];
    for (int slot = 0; slot < k; ++slot) smallest[slot] = hn::Set(d, kInfinity<T>);
    for (int subset = 0; subset < subsets; subset += kAtOnce) {
      Vec<T> minima[kAtOnce];
      FLEXOPS_UNROLL
      for (auto& minimum : minima) minimum = hn::Set(d, kInfinity<T>);
      for (int i = subset; i + kAtOnce <= size; i += subsets) {
        FLEXOPS_UNROLL
        for (int j = 0; j < kAtOnce; ++j) {
          const auto score = hn::Load(d, scores + (i + j) * kPanel<T>);
          minima[j] = hn::Min(minima[j], hn::Add(score, hn::Set(d, margins[i + j])));
        }
      }
      for (int slot = 0; slot < k; ++slot) {
        auto kept = smallest[slot];
        FLEXOPS_UNROLL
        for (auto& minimum : minima) {
          const auto larger = hn::Max(kept, minimum);
          kept = hn::Min(kept, minimum);
          minimum = larger;
        }
        smallest[slot] = kept;
      }
    }
    return smallest[k - 1];
  }

  // Exact d² from one query to four records. The sums must run in axis order, so the squares
  // are transposed, to give each record a lane.
  HWY_INLINE void ExactSquared(const T* query, const T* const* records, T* squared) const {
    int64_t axis = 0;
    if constexpr (std::is_same_v<T, float>) {
      const hn::Full128<float> d4;
      auto sum = hn::Zero(d4);
      for (; axis + 4 <= dims_; axis += 4) {
        hn::Vec<decltype(d4)> squares[4];
        FLEXOPS_UNROLL
        for (int i = 0; i < 4; ++i) {
          const auto offset = hn::Sub(hn::Load(d4, records[i] + axis), hn::Load(d4, query + axis));
          squares[i] = hn::Mul(offset, offset);
        }
        const auto low02 = hn::InterleaveLower(d4, squares[0], squares[2]);
        const auto low13 = hn::InterleaveLower(d4, squares[1], squares[3]);
        const auto high02 = hn::InterleaveUpper(d4, squares[0], squares[2]);
        const auto high13 = hn::InterleaveUpper(d4, squares[1], squares[3]);
        sum = hn::Add(sum, hn::InterleaveLower(d4, low02, low13));
        sum = hn::Add(sum, hn::InterleaveUpper(d4, low02, low13));
        sum = hn::Add(sum, hn::InterleaveLower(d4, high02, high13));
        sum = hn::Add(sum, hn::InterleaveUpper(d4, high02, high13));
      }
      hn::StoreU(sum, d4, squared);
    } else {
      std::fill_n(squared, 4, T{0});
    }
    T sums[4] = {squared[0], squared[1], squared[2], squared[3]};
    for (; axis < dims_; ++axis) {
      FLEXOPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const T offset = records[i][axis] - query[axis];
        sums[i] += offset * offset;
      }
    }
    FLEXOPS_UNROLL
    for (int i = 0; i < 4; ++i) squared[i] = sums[i];
  }

  // Offers the group the record of each row whose score is within the limit.
  void Refine(Group& group, const T* records, const int32_t* places, const T* scores, int size,
              Vec<T> limit, Scratch& scratch) const {
    const auto survivor = [&](int lane, int i) FLEXOPS_INLINE_LAMBDA {
      return records + places[scratch.survivors[lane][i]] * stride_;
    };
    uint32_t hits[kChunk];  // a row's number and the lanes that keep it
    int hit_count = 0;
    for (int i = 0; i < size; ++i) {
      const uint32_t lanes =
          hn::BitsFromMask(d, hn::Le(hn::Load(d, scores + i * kPanel<T>), limit));
      hits[hit_count] = i << 16 | lanes;
      hit_count += lanes != 0;
    }
    int counts[kLanes<T>] = {};
    for (int hit = 0; hit < hit_count; ++hit) {
      for (uint32_t lanes = hits[hit] & 0xffff; lanes != 0; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        scratch.survivors[lane][counts[lane]++] = hits[hit] >> 16;
      }
    }
    int longest = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      longest = std::max(longest, counts[lane]);
      for (int first = 0; first < counts[lane]; first += 4) {
        const T* four[4];
        FLEXOPS_UNROLL
        for (int i = 0; i < 4; ++i) {
          four[i] = survivor(lane, std::min(first + i, counts[lane] - 1));
        }
        ExactSquared(group.Record(lane), four, scratch.squared[lane] + first);
      }
    }
    constexpr int kOffers = Best<T>::kMaxOffers;
    for (int first = 0; first < longest; first += kOffers) {
      HWY_ALIGN T squared[kOffers][kLanes<T>];
      HWY_ALIGN typename Best<T>::Index index[kOffers][kLanes<T>];
      const int offers = std::min(kOffers, longest - first);
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        int i = 0;
        for (; i < std::min(offers, counts[lane] - first); ++i) {
          squared[i][lane] = scratch.squared[lane][first + i];
          index[i][lane] = points_.layout().Index(survivor(lane, first + i));
        }
        for (; i < offers; ++i) {
          squared[i][lane] = kInfinity<T>;
          index[i][lane] = kMissing;
        }
      }
      group.best().Offer(offers, [&](int i) FLEXOPS_INLINE_LAMBDA {
        return Candidates<T>{hn::Load(d, squared[i]), hn::Load(IndexTag<T>(), index[i])};
      });
    }
  }

  const Forest<T, 0>& points_;
  int64_t dims_, stride_;
  T tolerance_;
  T* centres_;       // [clouds, dims]
  T* rows_;          // -2 p and then (1 - c)|p|², for each record that is kept
  T* margins_;       // 2c|p|², for each row
  int32_t* places_;  // of each row's record in its cloud
  Copies* copies_;   // a hash table for each cloud, or null
  int64_t* counts_;  // of each cloud's rows
  bool* bounded_;    // whether a cloud is small enough for the bound to hold
  PerWorker<T> panels_;
  Scratch* scratch_;
};

FLEXOPS_SIMD_END

#endif  // CC_KERNELS_KNN_PREFILTER_SIMD_H_
