#ifndef CC_KERNELS_COMMON_STATUS_H_
#define CC_KERNELS_COMMON_STATUS_H_

#include <sstream>
#include <string>

namespace flexops {

struct [[nodiscard]] Status {
  enum class Code { kOk, kInvalidArgument, kDeviceError };

  bool ok() const { return code == Code::kOk; }

  Code code = Code::kOk;
  std::string message;
};

template <typename... Parts>
Status InvalidArgument(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  return {Status::Code::kInvalidArgument, message.str()};
}

#define FLEXOPS_RETURN_IF_ERROR(...)           \
  do {                                         \
    ::flexops::Status status_ = (__VA_ARGS__); \
    if (!status_.ok()) return status_;         \
  } while (false)

}  // namespace flexops

#endif  // CC_KERNELS_COMMON_STATUS_H_
