// Instructions that each lane computes from its own registers.
#pragma once
#include <limits>
#include <utility>

#include "warp.h"

// Reads each operand as the type that the formula takes, and stores what it returns.
template <class Result, class... Arguments, size_t... I>
void apply(const Step& step, Result (*formula)(Arguments...), std::index_sequence<I...>) {
  if (step.size() != 1 + sizeof...(I)) throw Fault{"unknown number of operands"};
  u64 *result = step[0], *operands[] = {step[1 + I]...};
  FOR_ACTIVE_LANES(step) result[lane] = to_bits(formula(from_bits<Arguments>(operands[I][lane])...));
}

// Defines an instruction by its formula for one lane. A unary plus makes a lambda such a function.
template <class Result, class... Arguments>
void define(const string& mnemonic, Result (*formula)(Arguments...)) {
  auto run = [](const Step& step, const Definition& definition) {
    auto typed = reinterpret_cast<Result (*)(Arguments...)>(definition.formula);
    apply(step, typed, std::index_sequence_for<Arguments...>{});
  };
  define(mnemonic, PER_LANE, run, reinterpret_cast<void (*)()>(formula));
}

// Instructions that copy bits without looking at them.
template <class T>
void define_copies(string type) {
  define("mov" + type, +[](T a) { return a; });
  define("ld.param" + type, +[](T a, u64 /* offset */) { return a; });
  define("selp" + type, +[](T a, T b, bool first) { return first ? a : b; });
}

template <class T>
void define_bitwise(string type) {
  define_copies<T>(type);
  define("and" + type, +[](T a, T b) -> T { return a & b; });
  define("or" + type, +[](T a, T b) -> T { return a | b; });
  define("xor" + type, +[](T a, T b) -> T { return a ^ b; });
  define("not" + type, +[](T a) -> T { return a ^ T(-1); });
}

template <class T>
void define_bits(string type) {
  constexpr u32 BITS = 8 * sizeof(T);
  define_bitwise<T>(type);
  define("setp.eq" + type, +[](T a, T b) { return a == b; });
  define("setp.ne" + type, +[](T a, T b) { return a != b; });
  define("shl" + type, +[](T a, u32 n) -> T { return n < BITS ? a << n : 0; });
  define("popc" + type, +[](T a) { return __builtin_popcountll(a); });
  define("clz" + type, +[](T a) -> u32 { return a ? __builtin_clzll(a) - (64 - BITS) : BITS; });
  define("bfi" + type, +[](T field, T a, u8 start, u8 length) -> T {
    T mask = ((__uint128_t(1) << length) - 1) << start;
    return (a & ~mask) | (field << start & mask);
  });
  // "mov.b64 d, {low, high}" and "mov.b64 {low, high}, a".
  define("mov" + type + ".pack", PER_LANE, [](const Step& step, const Definition&) {
    int parts = step.size() - 1, width = BITS / parts;
    FOR_ACTIVE_LANES(step) {
      u64 whole = 0;
      for (int i = 0; i < parts; i++) whole |= step[1 + i][lane] % (1ull << width) << i * width;
      step[0][lane] = whole;
    }
  });
  define("mov" + type + ".unpack", PER_LANE, [](const Step& step, const Definition&) {
    int parts = step.size() - 1, width = BITS / parts;
    FOR_ACTIVE_LANES(step) {
      for (int i = 0; i < parts; i++) step[i][lane] = step[parts][lane] >> i * width;
    }
  });
}

template <class T>
void define_comparisons(string type) {
  define("setp.eq" + type, +[](T a, T b) { return a == b; });
  define("setp.ne" + type, +[](T a, T b) { return a < b || a > b; });  // false for NaN
  define("setp.lt" + type, +[](T a, T b) { return a < b; });
  define("setp.le" + type, +[](T a, T b) { return a <= b; });
  define("setp.gt" + type, +[](T a, T b) { return a > b; });
  define("setp.ge" + type, +[](T a, T b) { return a >= b; });
}

// `Wide` has twice the bits of `T`.
template <class T, class Wide>
void define_integer(string type) {
  constexpr u32 BITS = 8 * sizeof(T);
  define_copies<T>(type);
  define_comparisons<T>(type);
  define("add" + type, +[](T a, T b) -> T { return a + b; });
  define("sub" + type, +[](T a, T b) -> T { return a - b; });
  define("neg" + type, +[](T a) -> T { return -a; });
  define("abs" + type, +[](T a) -> T { return a < 0 ? -a : a; });
  define("min" + type, +[](T a, T b) { return a < b ? a : b; });
  define("max" + type, +[](T a, T b) { return a > b ? a : b; });
  define("mul.lo" + type, +[](T a, T b) -> T { return a * b; });
  define("mul.hi" + type, +[](T a, T b) -> T { return Wide(a) * b >> BITS; });
  define("mad.lo" + type, +[](T a, T b, T c) -> T { return a * b + c; });
  // The GPU does not trap on division by zero, which lanes beyond a mask may do.
  define("div" + type, +[](T a, T b) -> T { return b ? Wide(a) / b : -1; });
  define("rem" + type, +[](T a, T b) -> T { return b ? Wide(a) % b : a; });
  define("shr" + type, +[](T a, u32 n) -> T { return Wide(a) >> (n < BITS ? n : BITS); });
  define("bfe" + type, +[](T a, u8 start, u8 length) -> T {
    return T(a >> start << (BITS - length)) >> (BITS - length);
  });
  if constexpr (BITS < 64) {
    define("mul.wide" + type, +[](T a, T b) -> Wide { return Wide(a) * b; });
    define("mad.wide" + type, +[](T a, T b, Wide c) -> Wide { return Wide(a) * b + c; });
  }
  if constexpr (std::is_unsigned_v<T>) {  // older names of the comparisons
    define("setp.lo" + type, +[](T a, T b) { return a < b; });
    define("setp.ls" + type, +[](T a, T b) { return a <= b; });
    define("setp.hi" + type, +[](T a, T b) { return a > b; });
    define("setp.hs" + type, +[](T a, T b) { return a >= b; });
  }
}

template <class T>
void define_float(string type) {
  define_comparisons<T>(type);
  // A final "u" makes a comparison true for NaN.
  define("setp.equ" + type, +[](T a, T b) { return !(a < b || a > b); });
  define("setp.neu" + type, +[](T a, T b) { return a != b; });
  define("setp.ltu" + type, +[](T a, T b) { return !(a >= b); });
  define("setp.leu" + type, +[](T a, T b) { return !(a > b); });
  define("setp.gtu" + type, +[](T a, T b) { return !(a <= b); });
  define("setp.geu" + type, +[](T a, T b) { return !(a < b); });
  define("setp.nan" + type, +[](T a, T b) { return a != a || b != b; });
  define("setp.num" + type, +[](T a, T b) { return a == a && b == b; });
  for (string rounding : {"", ".rn"}) {
    define("add" + rounding + type, +[](T a, T b) -> T { return a + b; });
    define("sub" + rounding + type, +[](T a, T b) -> T { return a - b; });
    define("mul" + rounding + type, +[](T a, T b) -> T { return a * b; });
  }
  define("fma.rn" + type, +[](T a, T b, T c) -> T { return std::fma(+a, +b, +c); });
  define("neg" + type, +[](T a) -> T { return -a; });
  define("abs" + type, +[](T a) -> T { return std::fabs(+a); });
  define("min" + type, +[](T a, T b) { return a < b || b != b ? a : b; });  // these skip a NaN
  define("max" + type, +[](T a, T b) { return a > b || b != b ? a : b; });
  define("min.NaN" + type, +[](T a, T b) { return a < b || a != a ? a : b; });
  define("max.NaN" + type, +[](T a, T b) { return a > b || a != a ? a : b; });
  for (string accuracy : {".rn", ".full", ".approx"}) {
    define("div" + accuracy + type, +[](T a, T b) -> T { return a / b; });
    define("rcp" + accuracy + type, +[](T a) -> T { return 1 / a; });
    define("sqrt" + accuracy + type, +[](T a) -> T { return std::sqrt(+a); });
  }
  define("ex2.approx" + type, +[](T a) -> T { return std::exp2(+a); });
}

// The modifier ".ftz" treats subnormal numbers as zero.
inline float flush(float a) { return std::fpclassify(a) == FP_SUBNORMAL ? a * 0 : a; }

// Picks four of the eight bytes of `low` and `high`, or the signs of those bytes.
inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    s8 byte = (u64(high) << 32 | low) >> 8 * (selectors & 7);
    result |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

inline void define_arithmetic() {
  define_bitwise<bool>(".pred");
  define_bits<u16>(".b16");
  define_bits<u32>(".b32");
  define_bits<u64>(".b64");
  define_integer<u16, u32>(".u16");
  define_integer<s16, s32>(".s16");
  define_integer<u32, u64>(".u32");
  define_integer<s32, s64>(".s32");
  define_integer<u64, __uint128_t>(".u64");
  define_integer<s64, __int128_t>(".s64");
  define_float<f16>(".f16");
  define_float<bf16>(".bf16");
  define_float<float>(".f32");
  define_float<double>(".f64");
  define_copies<u8>(".b8");
  define_copies<u8>(".u8");
  define_copies<s8>(".s8");
  define_copies<u32>(".f32");
  define_copies<u64>(".f64");

  define("prmt.b32", permute_bytes);
  define("shf.l.wrap.b32",
         +[](u32 low, u32 high, u32 n) -> u32 { return (u64(high) << 32 | low) << n % 32 >> 32; });
  define("shf.r.wrap.b32",
         +[](u32 low, u32 high, u32 n) -> u32 { return (u64(high) << 32 | low) >> n % 32; });
  define("abs.ftz.f32", +[](float a) { return std::fabs(flush(a)); });
  define("ex2.approx.ftz.f32", +[](float a) { return flush(std::exp2(a)); });
  define("sqrt.approx.ftz.f32", +[](float a) { return std::sqrt(flush(a)); });
  define("rcp.approx.ftz.f64", +[](double a) { return 1 / a; });
  define("fma.rn.ftz.f32",
         +[](float a, float b, float c) { return flush(std::fma(flush(a), flush(b), flush(c))); });
}
