// What an instruction works on, and the table of instructions.
#pragma once
#include <string>
#include <vector>

#include "types.h"

constexpr int LANES = 32;  // the threads of a warp
constexpr u32 ALL_LANES = 0xffffffff;
using Register = u64[LANES];
using std::string;

struct Fault {  // thrown to end a launch
  string message;
};

struct Instruction {
  s32 opcode;  // its position in `definitions`
  s32 cost;
  s32 guard;    // the register that says which lanes take part, or -1 for all
  s32 negated;  // whether they take part where the guard is false
  s32 num_operands;
  s32 operands[20];  // registers, the results first
};

// Identifies a warp, and how far its program has come.
struct Accessor {
  s32 program;   // from 1, so that zero stands for no access
  s32 barriers;  // how many the program has passed
  s32 warp;
};

struct Memory;

// One warp, as it runs one instruction.
struct Step {
  const Instruction& instruction;
  Register* registers;
  u32 active;  // one bit per lane
  Accessor accessor;
  Memory& memory;

  u64* operator[](int operand) const { return registers[instruction.operands[operand]]; }
  int size() const { return instruction.num_operands; }
};

#define FOR_ACTIVE_LANES(step) \
  for (int lane = 0; lane < LANES; lane++) \
    if (step.active >> lane & 1)

enum Kind {
  PER_LANE,    // lanes may run it at different times
  COLLECTIVE,  // all lanes of the warp run it together
  BARRIER,     // all warps of the program wait for each other
  BRANCH,
  RETURN,
};

struct Definition {
  string mnemonic;
  Kind kind;
  void (*run)(const Step&, const Definition&);
  void (*formula)();  // for `run` to call, after a cast to its true type
};

inline std::vector<Definition> definitions;

inline void define(const string& mnemonic, Kind kind, decltype(Definition::run) run = nullptr,
                   void (*formula)() = nullptr) {
  definitions.push_back({mnemonic, kind, run, formula});
}
