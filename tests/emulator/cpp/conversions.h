// The instruction "cvt", whose mnemonic ends in the type of the result and that of the operand.
#pragma once
#include "arithmetic.h"

// Converts to an integer as the GPU does: NaN gives 0, and what is out of range the nearest limit.
template <class Integer>
Integer saturate(double a) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(a)) return 0;
  return a <= Limits::min() ? Limits::min() : a >= Limits::max() ? Limits::max() : Integer(a);
}

template <class To, class From>
void define_conversion(string types) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    define("cvt.rzi" + types, +[](From a) { return saturate<To>(a); });
    define("cvt.rmi" + types, +[](From a) { return saturate<To>(std::floor(a)); });
  } else {
    define("cvt" + types, +[](From a) { return To(a); });
    define("cvt.rn" + types, +[](From a) { return To(a); });
  }
}

template <class From>
void define_conversions_of_float(string from) {
  define_conversion<f16, From>(".f16" + from);
  define_conversion<bf16, From>(".bf16" + from);
  define_conversion<float, From>(".f32" + from);
  define_conversion<double, From>(".f64" + from);
}

template <class From>
void define_conversions_of_integer(string from) {
  define_conversion<u16, From>(".u16" + from);
  define_conversion<s16, From>(".s16" + from);
  define_conversion<u32, From>(".u32" + from);
  define_conversion<s32, From>(".s32" + from);
  define_conversion<u64, From>(".u64" + from);
  define_conversion<s64, From>(".s64" + from);
  define_conversion<float, From>(".f32" + from);
  define_conversion<double, From>(".f64" + from);
}

template <class T>
void define_rounding(string type) {
  define_conversion<s32, T>(".s32" + type);
  define_conversion<u32, T>(".u32" + type);
  define_conversion<s64, T>(".s64" + type);
  for (string flushing : {"", ".ftz"}) {  // which only matters for the floor of a subnormal
    define("cvt.rmi" + flushing + type + type, +[](T a) { return std::floor(a); });
    define("cvt.rpi" + flushing + type + type, +[](T a) { return std::ceil(a); });
    define("cvt.rzi" + flushing + type + type, +[](T a) { return std::trunc(a); });
    define("cvt.rni" + flushing + type + type, +[](T a) { return std::nearbyint(a); });
  }
}

template <class T>
u32 convert_pair(float high, float low) {
  return u32(T(high).bits) << 16 | T(low).bits;
}

inline void define_conversions() {
  define_conversions_of_integer<u8>(".u8");
  define_conversions_of_integer<s8>(".s8");
  define_conversions_of_integer<u16>(".u16");
  define_conversions_of_integer<s16>(".s16");
  define_conversions_of_integer<u32>(".u32");
  define_conversions_of_integer<s32>(".s32");
  define_conversions_of_integer<u64>(".u64");
  define_conversions_of_integer<s64>(".s64");
  define_conversions_of_float<f16>(".f16");
  define_conversions_of_float<bf16>(".bf16");
  define_conversions_of_float<float>(".f32");
  define_conversions_of_float<double>(".f64");
  define_rounding<float>(".f32");
  define_rounding<double>(".f64");
  define("cvt.rn.f16x2.f32", convert_pair<f16>);
  define("cvt.rn.bf16x2.f32", convert_pair<bf16>);
  define("cvt.rna.tf32.f32", +[](u32 a) { return (a + 0x1000) & 0xffffe000; });
}
