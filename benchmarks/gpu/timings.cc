// Times every CUDA functor in float32. Usage: timings FOLDER [POINTS]
//
// Prints a table, and leaves the times, inputs and results in FOLDER for peers.py.
#include "benchmarks/gpu/bench.h"

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: timings FOLDER [POINTS]");
    flexops::Bench bench(argv[1]);
    for (const auto& [family, rows] : flexops::Timings::All()) {
      rows(bench, argc > 2 ? std::stoll(argv[2]) : 1'000'000);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
