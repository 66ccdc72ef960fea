// An op's member `types`: it declares the attribute T, and says which kernels the op has.
#ifndef CC_OPS_KERNEL_TYPES_H_
#define CC_OPS_KERNEL_TYPES_H_

#include <type_traits>

#include "cc/kernels/common/types.h"
#include "cc/ops/declaration.h"
#include "tensorflow/core/framework/types.h"

namespace flexops {

template <typename T>
using SameWidth =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

// The kernels' name for a float type. Integers are unsigned there, so that sums may wrap around.
template <typename T>
using AsNumber = std::conditional_t<
    std::is_integral_v<T>, SameWidth<T>,
    std::conditional_t<std::is_same_v<T, Eigen::half>, Float16,
                       std::conditional_t<std::is_same_v<T, tf::bfloat16>, BFloat16, T>>>;

// "T: {half, float}"
std::string TypesSpec(std::initializer_list<tf::DataType> types);

// A kernel for each of TensorFlow's types `Ts`, whose Run gets As<the type> as its T.
template <template <typename> typename As, typename... Ts>
struct Types {
  explicit Types(Declaration& op) : chosen(op.Attr<tf::DataType>(Spec())) {}

  static std::string Spec() { return TypesSpec({tf::DataTypeToEnum<Ts>::value...}); }

  tf::DataType chosen;
};

template <template <typename> typename As, typename... Others>
using FloatsAnd = Types<As, Eigen::half, tf::bfloat16, float, double, Others...>;

using PositionTypes = Types<AsNumber, float, double>;
using FeatureTypes = FloatsAnd<AsNumber>;
// An op that only moves data takes AllTypes<SameWidth>, and so needs only four builds of Run.
template <template <typename> typename As>
using AllTypes =
    FloatsAnd<As, bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;

// One kernel whatever the attributes are, whose Run gets this T. It declares no attribute.
template <typename T>
struct OneKernel {};

}  // namespace flexops

#endif  // CC_OPS_KERNEL_TYPES_H_
