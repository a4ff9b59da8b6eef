// Instructions in which the lanes of a warp exchange values.
#pragma once
#include "memory.h"

inline void require_all_lanes(const Step& step, int mask_operand) {
  if (u32(step[mask_operand][0]) != ALL_LANES) throw Fault{"unknown mask of lanes"};
}

// "shfl result, value, distance, clamp, mask": each lane reads the value of lane `source`, or
// keeps its own if there is no such lane.
template <int (*source)(int lane, int distance)>
void shuffle(const Step& step, const Definition&) {
  require_all_lanes(step, 4);
  if (step[3][0] != 0 && step[3][0] != 31) throw Fault{"unknown clamp of lanes"};
  Register values;
  std::copy_n(step[1], LANES, values);
  FOR_ACTIVE_LANES(step) {
    int other = source(lane, step[2][lane] % LANES);
    step[0][lane] = values[0 <= other && other < LANES ? other : lane];
  }
}
inline int butterfly(int lane, int distance) { return lane ^ distance; }
inline int up(int lane, int distance) { return lane - distance; }
inline int indexed(int, int index) { return index; }

// "redux result, value, mask": every lane gets the reduction over all lanes.
template <class T>
void define_reduction(string name, T (*combine)(T, T)) {
  auto run = [](const Step& step, const Definition& definition) {
    require_all_lanes(step, 2);
    auto combine = reinterpret_cast<T (*)(T, T)>(definition.formula);
    T result = step[1][0];
    for (int lane = 1; lane < LANES; lane++) result = combine(result, step[1][lane]);
    FOR_ACTIVE_LANES(step) step[0][lane] = result;
  };
  define("redux.sync." + name, COLLECTIVE, run, reinterpret_cast<void (*)()>(combine));
}

// "ldmatrix {values}, [address]" and "stmatrix [address], {values}" move one 8 x 8 matrix of 16-bit
// cells per register. Lane 8 * m + r gives the address of row r of matrix m. Lane 4 * r + c holds
// cells 2 * c and 2 * c + 1 of row r, or of column r if the matrix is transposed.
template <bool IS_LOAD, bool IS_TRANSPOSED>
void move_matrices(const Step& step, const Definition&) {
  SharedMemory& shared = step.memory.shared;
  int count = step.size() - 2, base = IS_LOAD ? count : 0;
  u8* rows[LANES];
  for (int i = 0; i < 8 * count; i++) rows[i] = shared.locate(step[base][i] + step[base + 1][i], 16);
  for (int matrix = 0; matrix < count; matrix++) {
    FOR_ACTIVE_LANES(step) {
      u8* value = reinterpret_cast<u8*>(&step[IS_LOAD ? matrix : 2 + matrix][lane]);
      for (int half = 0; half < 2; half++, value += 2) {
        int row = lane / 4, column = lane % 4 * 2 + half;
        if (IS_TRANSPOSED) std::swap(row, column);
        u8* cell = rows[8 * matrix + row] + 2 * column;
        if (IS_LOAD) {
          shared.races.read(cell, 2, step.accessor);
          std::memcpy(value, cell, 2);
        } else {
          shared.races.write(cell, value, 2, step.accessor);
          std::memcpy(cell, value, 2);
        }
      }
    }
  }
}

// "mma {d}, {a}, {b}, {c}" computes d = a b + c on tensor cores, with a of M x K and b of K x 8.
// The cells are spread over the lanes as the PTX manual shows under "Matrix Fragments".
template <class T, int M, int K>
void multiply_matrices(const Step& step, const Definition&) {
  constexpr int NUM_D = M / 4, NUM_A = M * K / LANES, NUM_B = K / 4, ROW_BLOCKS = M / 8;
  constexpr u64 KEPT = std::is_same_v<T, float> ? 0xffffe000 : ~0ull;  // TF32 drops 13 bits
  double a[M][K], b[K][8];
  FOR_ACTIVE_LANES(step) {
    for (int i = 0; i < NUM_A; i++)
      a[lane / 4 + i % ROW_BLOCKS * 8][lane % 4 + i / ROW_BLOCKS * 4] =
          from_bits<T>(step[NUM_D + i][lane] & KEPT);
    for (int i = 0; i < NUM_B; i++)
      b[lane % 4 + i * 4][lane / 4] = from_bits<T>(step[NUM_D + NUM_A + i][lane] & KEPT);
  }
  FOR_ACTIVE_LANES(step) {
    for (int i = 0; i < NUM_D; i++) {
      double sum = from_bits<T>(step[NUM_D + NUM_A + NUM_B + i][lane]);
      for (int k = 0; k < K; k++) sum += a[lane / 4 + i / 2 * 8][k] * b[k][lane % 4 * 2 + i % 2];
      step[i][lane] = to_bits(T(sum));
    }
  }
}

inline void define_collectives() {
  define("bar.warp.sync", COLLECTIVE, [](const Step&, const Definition&) {});
  define("shfl.sync.bfly.b32", COLLECTIVE, shuffle<butterfly>);
  define("shfl.sync.up.b32", COLLECTIVE, shuffle<up>);
  define("shfl.sync.idx.b32", COLLECTIVE, shuffle<indexed>);

  define_reduction("add.s32", +[](s32 a, s32 b) { return a + b; });
  define_reduction("min.s32", +[](s32 a, s32 b) { return std::min(a, b); });
  define_reduction("max.s32", +[](s32 a, s32 b) { return std::max(a, b); });
  define_reduction("min.u32", +[](u32 a, u32 b) { return std::min(a, b); });
  define_reduction("max.u32", +[](u32 a, u32 b) { return std::max(a, b); });
  define_reduction("and.b32", +[](u32 a, u32 b) { return a & b; });
  define_reduction("or.b32", +[](u32 a, u32 b) { return a | b; });
  define_reduction("xor.b32", +[](u32 a, u32 b) { return a ^ b; });

  for (string count : {"x1", "x2", "x4"}) {
    string shape = "matrix.sync.aligned.m8n8." + count;
    define("ld" + shape + ".shared.b16", COLLECTIVE, move_matrices<true, false>);
    define("st" + shape + ".shared.b16", COLLECTIVE, move_matrices<false, false>);
    define("ld" + shape + ".trans.shared.b16", COLLECTIVE, move_matrices<true, true>);
    define("st" + shape + ".trans.shared.b16", COLLECTIVE, move_matrices<false, true>);
  }
  string mma = "mma.sync.aligned.", in_float64 = ".row.col.f64.f64.f64.f64";
  define(mma + "m16n8k8.row.col.f32.tf32.tf32.f32", COLLECTIVE, multiply_matrices<float, 16, 8>);
  define(mma + "m8n8k4" + in_float64, COLLECTIVE, multiply_matrices<double, 8, 4>);
  define(mma + "m16n8k16" + in_float64, COLLECTIVE, multiply_matrices<double, 16, 16>);
}
