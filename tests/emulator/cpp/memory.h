// Loads and stores. Each is checked for bounds, alignment and races.
#pragma once
#include <algorithm>

#include "races.h"

// An address carries, in its top bits, the number of the tensor that it was derived from. So an
// access that strays from one tensor into another is caught too.
struct GlobalMemory {
  struct Tensor {
    u64 start, size;
  };
  static constexpr int TAG_SHIFT = 48;
  std::vector<Tensor> tensors;
  RaceDetector races{"global"};

  u8* locate(u64 tagged, int size) const {
    u64 number = (tagged >> TAG_SHIFT) - 1, address = tagged % (1ull << TAG_SHIFT);
    if (number >= tensors.size()) throw Fault{"access outside of every tensor"};
    s64 offset = address - tensors[number].start;
    if (offset < 0 || offset + size > s64(tensors[number].size))
      throw Fault{"access outside of tensor argument " + std::to_string(number) + ": byte " +
                  std::to_string(offset) + " of " + std::to_string(tensors[number].size)};
    if (address % size) throw Fault{"misaligned access"};
    return reinterpret_cast<u8*>(address);
  }
};

struct SharedMemory {
  std::vector<u8> bytes;
  RaceDetector races{"shared"};

  u8* locate(u32 address, int size) {
    if (u64(address) + size > bytes.size()) throw Fault{"access outside of shared memory"};
    if (address % size) throw Fault{"misaligned access"};
    return &bytes[address];
  }

  void clear() {
    std::fill(bytes.begin(), bytes.end(), 0xff);  // NaN, or -1, for whoever reads too early
    races.forget();
  }
};

struct Memory {
  GlobalMemory global;
  SharedMemory shared;
  s64 traffic = 0;  // bytes moved to and from global memory

  // A warp's access moves each 32-byte sector that any of its lanes touches.
  void count_traffic(const Step& step, u8* const* addresses) {
    u64 sectors[LANES], *end = sectors;
    FOR_ACTIVE_LANES(step) {
      u64 sector = u64(addresses[lane]) / 32;
      if (std::find(sectors, end, sector) == end) *end++ = sector;
    }
    traffic += 32 * (end - sectors);
  }
};

// Checks the address of each active lane. Operand `base` is followed by an offset.
inline RaceDetector& locate(const Step& step, bool is_global, int base, int size, u8** addresses) {
  Memory& memory = step.memory;
  FOR_ACTIVE_LANES(step) {
    u64 address = step[base][lane] + step[base + 1][lane];
    addresses[lane] =
        is_global ? memory.global.locate(address, size) : memory.shared.locate(address, size);
  }
  if (is_global) memory.count_traffic(step, addresses);
  return is_global ? memory.global.races : memory.shared.races;
}

// "ld {values}, [base + offset]"
template <class T, bool IS_GLOBAL>
void load(const Step& step, const Definition&) {
  int count = step.size() - 2, size = count * sizeof(T);
  u8* addresses[LANES];
  RaceDetector& races = locate(step, IS_GLOBAL, count, size, addresses);
  FOR_ACTIVE_LANES(step) {
    races.read(addresses[lane], size, step.accessor);
    for (int i = 0; i < count; i++) step[i][lane] = reinterpret_cast<T*>(addresses[lane])[i];
  }
}

// "st [base + offset], {values}"
template <class T, bool IS_GLOBAL>
void store(const Step& step, const Definition&) {
  int count = step.size() - 2, size = count * sizeof(T);
  u8* addresses[LANES];
  T values[LANES][4];
  RaceDetector& races = locate(step, IS_GLOBAL, 0, size, addresses);
  FOR_ACTIVE_LANES(step) {
    for (int i = 0; i < count; i++) values[lane][i] = step[2 + i][lane];
    races.write(addresses[lane], reinterpret_cast<u8*>(values[lane]), size, step.accessor);
    std::memcpy(addresses[lane], values[lane], size);
  }
  // Not in shared memory, where Triton lets lanes store copies of a sum that differ by rounding.
  FOR_ACTIVE_LANES(step) {
    if (IS_GLOBAL && std::memcmp(addresses[lane], values[lane], size))
      throw Fault{"race within a warp: two lanes write different values to one cell"};
  }
}

template <class T>
void define_accesses(std::initializer_list<string> types) {
  for (string type : types) {
    for (string vector : {"", ".v2", ".v4"}) {
      define("ld.global" + vector + type, PER_LANE, load<T, true>);
      define("ld.shared" + vector + type, PER_LANE, load<T, false>);
      define("st.global" + vector + type, PER_LANE, store<T, true>);
      define("st.shared" + vector + type, PER_LANE, store<T, false>);
    }
  }
}

inline void define_loads_and_stores() {
  define_accesses<u8>({".b8", ".u8"});
  define_accesses<u16>({".b16", ".u16"});
  define_accesses<u32>({".b32", ".u32", ".f32"});
  define_accesses<u64>({".b64", ".u64", ".s64", ".f64"});
  define_accesses<s8>({".s8"});
  define_accesses<s16>({".s16"});
  define_accesses<s32>({".s32"});
}
