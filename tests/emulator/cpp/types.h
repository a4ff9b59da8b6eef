// PTX's types, and how their values are kept in a 64-bit register.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;

// A 16-bit floating-point number with a given number of mantissa bits.
template <int MANTISSA>
struct Half {
  static constexpr int BIAS = (1 << (14 - MANTISSA)) - 1;
  static constexpr int INFINITE = 0x7fff >> MANTISSA << MANTISSA;
  u16 bits;

  Half() = default;

  Half(double value) {  // rounds to nearest, ties to even
    int magnitude = INFINITE;
    if (std::isfinite(value)) {
      int exponent = std::fmax(std::ilogb(value), 1 - BIAS);  // subnormals share the lowest
      int mantissa = std::nearbyint(std::ldexp(std::fabs(value), MANTISSA - exponent));
      magnitude = std::fmin(((exponent + BIAS - 1) << MANTISSA) + mantissa, INFINITE);
    }
    bits = std::isnan(value) ? 0x7fff : std::signbit(value) << 15 | magnitude;
  }

  operator double() const {
    int exponent = (bits & 0x7fff) >> MANTISSA, mantissa = bits & ((1 << MANTISSA) - 1);
    double magnitude = mantissa ? NAN : INFINITY;
    if (exponent == 0)
      magnitude = std::ldexp(mantissa, 1 - BIAS - MANTISSA);
    else if ((bits & INFINITE) != INFINITE)
      magnitude = std::ldexp(mantissa + (1 << MANTISSA), exponent - BIAS - MANTISSA);
    return bits >> 15 ? -magnitude : magnitude;
  }
};
using f16 = Half<10>;
using bf16 = Half<7>;

template <class T>
T from_bits(u64 bits) {
  if constexpr (std::is_same_v<T, bool>) return bits & 1;
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
u64 to_bits(T value) {
  if constexpr (std::is_integral_v<T>) return value;  // extends the sign
  if constexpr (std::is_same_v<T, float>)
    if (std::isnan(value)) return 0x7fffffff;  // the only NaN that the GPU computes in float32
  u64 bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}
