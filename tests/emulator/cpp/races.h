// Finds races, by remembering who last wrote and who has read each byte of memory.
#pragma once
#include <array>
#include <unordered_map>

#include "warp.h"

// Nothing orders the programs of a launch. Within a program, only a barrier orders the warps.
inline bool are_unordered(Accessor earlier, Accessor now) {
  if (earlier.program == 0) return false;
  if (earlier.program != now.program) return true;
  return earlier.barriers == now.barriers && earlier.warp != now.warp;
}

class RaceDetector {
 public:
  explicit RaceDetector(string memory) : memory(memory) {}

  void read(const u8* address, int size, Accessor now) {
    History* history = find(address);
    for (int i = 0; i < size; i++) {
      if (are_unordered(history[i].writer, now)) fail("reads", "wrote", history[i].writer, now);
      Accessor& reader = history[i].reader;
      if (!are_unordered(reader, now))
        reader = now;
      else if (reader.program == now.program)
        reader.warp = SEVERAL;
      else
        reader.program = SEVERAL;
    }
  }

  void write(const u8* address, const u8* bytes, int size, Accessor now) {
    History* history = find(address);
    for (int i = 0; i < size; i++) {
      auto& [writer, reader] = history[i];
      if (are_unordered(reader, now)) fail("writes", "read", reader, now);
      // Triton may give several warps copies of one value, which they all store.
      bool is_copy = writer.program == now.program && address[i] == bytes[i];
      if (are_unordered(writer, now) && !is_copy) fail("writes", "wrote", writer, now);
      writer = now;
    }
  }

  void forget() { pages.clear(); }

 private:
  struct History {
    Accessor writer, reader;
  };
  static constexpr int SEVERAL = -1;  // differs from every program and warp
  static constexpr u64 PAGE = 256;    // bytes; an aligned access lies within one page
  string memory;
  std::unordered_map<u64, std::array<History, PAGE>> pages;

  History* find(const u8* address) { return &pages[u64(address) / PAGE][u64(address) % PAGE]; }

  [[noreturn]] void fail(string does, string did, Accessor earlier, Accessor now) {
    string who = earlier.program == now.program ? "warp" : "program";
    throw Fault{"race in " + memory + " memory: a " + who + " " + does + " what another " + did};
  }
};
