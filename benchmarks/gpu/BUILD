exports_files(["timings.cc"])
