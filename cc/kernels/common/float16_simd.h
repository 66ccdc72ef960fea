// Conversions between float and the bits of the 16-bit types.
#ifndef CC_KERNELS_COMMON_FLOAT16_SIMD_H_
#define CC_KERNELS_COMMON_FLOAT16_SIMD_H_

#include "cc/kernels/common/types.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace flexops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using BitsTag = hn::Rebind<uint16_t, FloatTag>;

HWY_INLINE hn::Vec<FloatTag> FromBits(BFloat16, hn::Vec<BitsTag> bits) {
  return hn::PromoteTo(FloatTag(), hn::BitCast(hn::Rebind<hwy::bfloat16_t, FloatTag>(), bits));
}

HWY_INLINE hn::Vec<BitsTag> ToBits(BFloat16, hn::Vec<FloatTag> values) {
  return hn::BitCast(BitsTag(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, FloatTag>(), values));
}

#if HWY_TARGET != HWY_SSE2

HWY_INLINE hn::Vec<FloatTag> FromBits(Float16, hn::Vec<BitsTag> bits) {
  return hn::PromoteTo(FloatTag(), hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
}

HWY_INLINE hn::Vec<BitsTag> ToBits(Float16, hn::Vec<FloatTag> values) {
  return hn::BitCast(BitsTag(), hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), values));
}

#else  // Highway's own emulation turns infinities and NaN into finite numbers.

constexpr int32_t kExponentGap = (127 - 15) << 23;

HWY_INLINE hn::Vec<FloatTag> FromBits(Float16, hn::Vec<BitsTag> bits) {
  const FloatTag d;
  const hn::RebindToSigned<FloatTag> di;
  const auto wide = hn::PromoteTo(di, bits), magnitude = hn::And(wide, hn::Set(di, 0x7fff));
  const auto gap = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x7c00)), hn::Set(di, kExponentGap),
                                  hn::Set(di, 2 * kExponentGap));
  const auto normal = hn::Add(hn::ShiftLeft<13>(magnitude), gap);
  const auto subnormal =
      hn::BitCast(di, hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24f)));
  const auto unsigned_bits =
      hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), subnormal, normal);
  return hn::BitCast(d, hn::Or(unsigned_bits, hn::ShiftLeft<16>(hn::Xor(wide, magnitude))));
}

HWY_INLINE hn::Vec<BitsTag> ToBits(Float16, hn::Vec<FloatTag> values) {
  const FloatTag d;
  const hn::RebindToSigned<FloatTag> di;
  const auto magnitude = hn::Min(hn::Abs(values), hn::Set(d, 65536));  // which rounds to infinity
  const auto wide = hn::BitCast(di, magnitude);
  const auto odd = hn::And(hn::ShiftRight<13>(wide), hn::Set(di, 1));  // ties go to even
  const auto normal =
      hn::ShiftRight<13>(hn::Add(hn::Add(wide, odd), hn::Set(di, 0xfff - kExponentGap)));
  const auto subnormal = hn::NearestInt(hn::Mul(magnitude, hn::Set(d, 0x1p24f)));
  auto bits = hn::IfThenElse(hn::RebindMask(di, hn::Lt(magnitude, hn::Set(d, 0x1p-14f))), subnormal,
                             normal);
  bits = hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(values)), hn::Set(di, 0x7e00), bits);
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(di, values)), hn::Set(di, 0x8000));
  return hn::DemoteTo(BitsTag(), hn::Or(bits, sign));
}

#endif

}  // namespace flexops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // CC_KERNELS_COMMON_FLOAT16_SIMD_H_
