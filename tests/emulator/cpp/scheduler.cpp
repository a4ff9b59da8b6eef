// Runs a launch: its programs one after the other, and each program's warps from barrier to barrier.
// Any order would do, since races.h rejects kernels whose result depends on it.
#include <cstdio>

#include "collectives.h"
#include "conversions.h"

struct Launch {
  const Instruction* code;
  const u64* initial_registers;  // one value per register: literals and arguments, otherwise 0
  const GlobalMemory::Tensor* tensors;
  s64 num_registers, num_tensors, num_warps, shared_bytes, grid[3];
  // The results.
  s64 instructions, bytes;
  s64 fault_position;  // in `code`
  char fault[256];     // empty if there was none
};

enum SpecialRegister { THREAD, LANE, PROGRAM_ID, NUM_PROGRAMS = PROGRAM_ID + 3 };

// Lanes of a warp that are at the same instruction. A branch can split them into several paths.
struct Path {
  int position;
  u32 lanes;
};

struct Warp {
  Register* registers;
  std::vector<Path> paths;  // empty once all lanes have returned

  void add(Path path) {
    if (!path.lanes) return;
    for (Path& other : paths) {
      if (other.position == path.position) {
        other.lanes |= path.lanes;
        return;
      }
    }
    paths.push_back(path);
  }
};

class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch(launch), warps(launch.num_warps) {
    memory.global.tensors.assign(launch.tensors, launch.tensors + launch.num_tensors);
    memory.shared.bytes.resize(launch.shared_bytes);
    static std::vector<u64> storage;  // kept between launches, since it can be large
    storage.resize(launch.num_warps * launch.num_registers * LANES);
    for (int w = 0; w < launch.num_warps; w++) {
      Register* registers = reinterpret_cast<Register*>(storage.data()) + w * launch.num_registers;
      warps[w].registers = registers;
      for (int i = 0; i < launch.num_registers; i++)
        std::fill_n(registers[i], LANES, launch.initial_registers[i]);
      for (int lane = 0; lane < LANES; lane++) {
        registers[THREAD][lane] = w * LANES + lane;
        registers[LANE][lane] = lane;
      }
    }
  }

  void run() {
    s64 num_programs = launch.grid[0] * launch.grid[1] * launch.grid[2];
    for (int program = 0; program < num_programs; program++) run_program(program);
    launch.bytes = memory.traffic;
  }

 private:
  static constexpr int RETURNED = -1;
  Launch& launch;
  std::vector<Warp> warps;
  Memory memory;

  void run_program(int program) {
    memory.shared.clear();
    for (Warp& warp : warps) {
      warp.paths = {{0, ALL_LANES}};
      for (int axis = 0, rest = program; axis < 3; rest /= launch.grid[axis++]) {
        std::fill_n(warp.registers[PROGRAM_ID + axis], LANES, rest % launch.grid[axis]);
        std::fill_n(warp.registers[NUM_PROGRAMS + axis], LANES, launch.grid[axis]);
      }
    }
    for (int barriers = 0, stop = 0; stop != RETURNED; barriers++) {
      stop = run_warp(warps[0], {program + 1, barriers, 0});
      for (int w = 1; w < launch.num_warps; w++) {
        if (run_warp(warps[w], {program + 1, barriers, w}) != stop)
          throw Fault{"the warps of a program do not reach the same barrier"};
      }
    }
  }

  // Returns the position of the barrier at which the warp stops, or RETURNED.
  int run_warp(Warp& warp, Accessor accessor) {
    while (!warp.paths.empty()) {
      auto [position, lanes] = take_path(warp);
      launch.fault_position = position;
      const Instruction& instruction = launch.code[position];
      const Definition& definition = definitions[instruction.opcode];
      launch.instructions += LANES * instruction.cost;

      u32 active = lanes & guarded_lanes(warp, instruction);
      Step step{instruction, warp.registers, active, accessor, memory};
      if (definition.kind == BRANCH) warp.add({int(step[0][0]), active});
      if (definition.kind == BRANCH || definition.kind == RETURN) lanes &= ~active;
      warp.add({position + 1, lanes});
      if (definition.kind == BARRIER) return position;
      if (definition.run && active) definition.run(step, definition);
    }
    return RETURNED;
  }

  static u32 guarded_lanes(const Warp& warp, const Instruction& instruction) {
    if (instruction.guard < 0) return ALL_LANES;
    u32 lanes = 0;
    for (int lane = 0; lane < LANES; lane++)
      lanes |= u32(warp.registers[instruction.guard][lane] & 1) << lane;
    return instruction.negated ? ~lanes : lanes;
  }

  // The earliest path goes first, so that it catches up with the others and joins them again.
  Path take_path(Warp& warp) {
    Path* first = nullptr;
    for (Path& path : warp.paths) {
      Kind kind = definitions[launch.code[path.position].opcode].kind;
      bool waits = (kind == COLLECTIVE || kind == BARRIER) && path.lanes != ALL_LANES;
      if (!waits && (!first || path.position < first->position)) first = &path;
    }
    if (!first) throw Fault{"only some lanes of a warp reach an instruction that needs them all"};
    Path path = *first;
    *first = warp.paths.back();
    warp.paths.pop_back();
    return path;
  }
};

// Returns -1 for an instruction that is not defined.
extern "C" int find_opcode(const char* mnemonic) {
  static std::unordered_map<string, int> opcodes;
  if (opcodes.empty()) {
    define("bra", BRANCH);
    define("bra.uni", BRANCH);
    define("ret", RETURN);
    define("bar.sync", BARRIER);
    define_arithmetic();
    define_conversions();
    define_loads_and_stores();
    define_collectives();
    for (size_t i = 0; i < definitions.size(); i++) opcodes[definitions[i].mnemonic] = i;
  }
  return opcodes.count(mnemonic) ? opcodes[mnemonic] : -1;
}

extern "C" void run(Launch* launch) {
  try {
    Scheduler(*launch).run();
  } catch (const Fault& fault) {
    std::snprintf(launch->fault, sizeof launch->fault, "%s", fault.message.c_str());
  }
}
