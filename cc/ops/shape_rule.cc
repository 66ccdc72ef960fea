#include "cc/ops/shape_rule.h"

#include <cctype>

namespace flexops {
namespace {

constexpr std::string_view kBatch = "B?";

bool HasBatch(const Dims& dims) { return !dims.empty() && dims[0] == kBatch; }

// Removes a "+1" from the name, and returns what it added.
int TakeIncrement(std::string_view& dim) {
  if (dim.size() < 2 || dim.substr(dim.size() - 2) != "+1") return 0;
  dim.remove_suffix(2);
  return 1;
}

std::string DimText(std::string_view dim) { return std::string(dim == kBatch ? "B" : dim); }

std::string DimsText(const Dims& dims, bool batched) {
  std::string text;
  for (std::string_view dim : dims) {
    if (dim != kBatch || batched) text += (text.empty() ? "" : ", ") + DimText(dim);
  }
  return "[" + text + "]";
}

std::string SizesText(const std::vector<int64_t>& sizes) {
  std::string text;
  for (int64_t size : sizes) {
    text += (text.empty() ? "" : ", ") + (size == kUnknown ? "None" : std::to_string(size));
  }
  return "[" + text + "]";
}

// Unknown sizes count as 1. Where the others' product overflows, TensorFlow aborts while it
// optimises a graph.
bool IsAddressable(const std::vector<int64_t>& sizes) {
  int64_t values = 1;
  for (int64_t size : sizes) {
    if (size > 0 && __builtin_mul_overflow(values, size, &values)) return false;
  }
  return values < int64_t{1} << 47;
}

Status TooLarge(std::string_view subject, const char* verb, const std::vector<int64_t>& sizes) {
  return InvalidArgument(subject, " must ", verb, " sizes that multiply to less than 2^47, got ",
                         SizesText(sizes), ", which is too large to address");
}

}  // namespace

void ShapeRule::Input(InputArg input, const Dims& dims) {
  if (!status_.ok() || !Sizes(input)) return;
  const std::string_view argument = input.name;
  const std::vector<int64_t>& sizes = *Sizes(input);
  const auto fail = [&](const std::string& expected) {
    Fail(InvalidArgument(argument, " must have shape ", expected, ", got ", ShapeText(input)));
  };
  if (HasBatch(dims) && !batched_) {
    if (sizes.size() != dims.size() && sizes.size() + 1 != dims.size()) {
      return fail(DimsText(dims, false) + " or " + DimsText(dims, true));
    }
    batched_ = sizes.size() == dims.size();
    batched_by_ = argument;
  }
  const size_t skipped = HasBatch(dims) && !*batched_;
  if (sizes.size() + skipped != dims.size()) {
    const std::string reason = " to go with " + std::string(batched_by_);
    return fail(DimsText(dims, !skipped) + (HasBatch(dims) ? reason : ""));
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const std::string_view dim = dims[axis + skipped];
    if (std::isdigit(dim[0])) {
      if (sizes[axis] == kUnknown || dim == std::to_string(sizes[axis])) continue;
      return fail(DimsText(dims, !skipped));
    }
    const std::string demand = Bind(argument, dim, sizes[axis]);
    if (!demand.empty()) return fail(DimsText(dims, !skipped) + " with " + demand);
  }
  if (!IsAddressable(sizes)) Fail(TooLarge(argument, "have", sizes));
}

// Returns the demand that the size fails, if any.
std::string ShapeRule::Bind(std::string_view argument, std::string_view dim, int64_t size) {
  if (size == kUnknown) return "";
  size -= TakeIncrement(dim);
  if (const Bound* bound = Find(dim)) {
    if (bound->size == size) return "";
    return DimText(dim) + " = " + std::to_string(bound->size) + " as in " +
           std::string(bound->argument);
  }
  if (size < 0) return DimText(dim) + " >= 0";
  if (dim == "D" && size < 1) return "D >= 1";
  if ((dim == "N" || dim == "M") && size > INT32_MAX) return DimText(dim) + " < 2^31";
  bound_.push_back({dim, size, argument});
  return "";
}

void ShapeRule::Output(OutputArg output, const Dims& dims) {
  if (!status_.ok() || (HasBatch(dims) && !batched_)) return;
  std::vector<int64_t> sizes;
  for (std::string_view dim : dims) {
    if (dim == kBatch && !*batched_) continue;
    const int increment = TakeIncrement(dim);
    sizes.push_back((*this)[dim] == kUnknown ? kUnknown : (*this)[dim] + increment);
  }
  OutputSizes(output, std::move(sizes));
}

void ShapeRule::OutputSizes(OutputArg output, std::vector<int64_t> sizes, std::string_view cause) {
  if (!IsAddressable(sizes)) Fail(TooLarge(cause, "give output", sizes));
  outputs_[output.index] = std::move(sizes);
}

void ShapeRule::SetProduct(std::string_view dim, const Dims& factors) {
  int64_t product = 1;
  for (std::string_view factor : factors) {
    if ((*this)[factor] == kUnknown) return;
    if (__builtin_mul_overflow(product, (*this)[factor], &product)) {
      return Fail(InvalidArgument("the product of ", DimsText(factors, true), " is too large"));
    }
  }
  Set(dim, product);
}

void ShapeRule::Fail(Status status) {
  if (status_.ok()) status_ = std::move(status);
}

int64_t ShapeRule::operator[](std::string_view dim) const {
  if (dim == kBatch && batched_ == false) return 1;
  const Bound* bound = Find(dim);
  return bound ? bound->size : kUnknown;
}

std::string ShapeRule::ShapeText(InputArg input) const { return SizesText(*Sizes(input)); }

const ShapeRule::Bound* ShapeRule::Find(std::string_view dim) const {
  for (const Bound& bound : bound_) {
    if (bound.dim == dim) return &bound;
  }
  return nullptr;
}

}  // namespace flexops
