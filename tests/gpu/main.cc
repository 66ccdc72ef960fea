// Runs the cases named, or all of them. With --list, prints their names.
#include <cstdio>

#include "tests/gpu/harness.h"

int main(int argc, char** argv) {
  std::vector<std::string> names(argv + 1, argv + argc);
  const bool list = names == std::vector<std::string>{"--list"};
  if (list || names.empty()) {
    names.clear();
    for (const auto& entry : flexops::Cases::All()) names.push_back(entry.first);
  }
  int failed = 0;
  for (const std::string& name : names) {
    try {
      if (!list) flexops::Cases::Run(name);
      std::printf("%s%s\n", name.c_str(), list ? "" : ": ok");
    } catch (const std::exception& error) {
      std::printf("%s: FAILED: %s\n", name.c_str(), error.what());
      ++failed;
    }
    std::fflush(stdout);
  }
  return failed != 0;
}
