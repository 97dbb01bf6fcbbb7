#pragma once

// A Trace says when each tensor is born and freed, and what it is. It knows nothing of addresses:
// placement belongs to the allocators in memory/.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/dtype.h"
#include "core/shape.h"

namespace dryfit {

enum class Category : std::uint8_t {
  Weights,
  Gradients,
  OptimizerState,
  Activations,
  Logits,
  AutocastCopies,
  KvCache,
  Inputs,
  Temporaries,
  Workspaces,
  Communication,
  ReferenceModel,
  TeacherModel,
  RewardModel,
  Vllm,
  Unknown,
};
inline constexpr std::size_t kCategoryCount = static_cast<std::size_t>(Category::Unknown) + 1;

enum class Phase : std::uint8_t {
  Loading,
  Generation,
  Scoring,  // by a reference, a teacher or a reward model
  Forward,
  Loss,
  Backward,
  Optimizer,
  Evaluation,
  Saving,
  Compilation,
  Resuming,
  Unknown
};

inline constexpr std::size_t kPhaseCount = static_cast<std::size_t>(Phase::Unknown) + 1;

std::string_view name_of(Category category);
std::string_view name_of(Phase phase);

// "base_model.model.model.layers.7.mlp.up_proj.base_layer" is one of "layers.*.mlp.up_proj".
std::string family_of_module(std::string_view name);

using TensorId = std::uint32_t;  // index into Trace::tensors
using ModuleId = std::uint32_t;  // index into Trace::modules; 0 is "no module"
using StreamId = std::uint8_t;   // 0 is the default stream

struct TensorLabel {
  Bytes bytes = 0;      // as requested, before the allocator rounds it
  Shape shape;          // rank 0 also where the source does not know it
  const char* op = "";  // what made it: a literal, or a string from Trace::intern
  ModuleId module = 0;
  DType dtype = DType::UInt8;
  Category category = Category::Unknown;
  StreamId stream = 0;
  bool in_private_pool = false;  // its block lies in what Trace::private_pools reserves
};

struct Event {
  enum class Kind : std::uint8_t {
    Alloc,
    Free,
    // Work on another stream still uses the tensor: it stops counting as allocated here, and its
    // block can be used again only at its later Free.
    FreeDeferred,
    EmptyCache,
  };
  TensorId tensor = 0;
  Kind kind = Kind::Alloc;
  Phase phase = Phase::Unknown;
  std::uint16_t step = 0;  // optimizer step, from 1; 0 before training or where unknown
};

// One kernel. Its operands are Trace::operands[first_operand ...], inputs and then outputs.
struct Operator {
  const char* name = "";
  double flops = 0;
  std::uint32_t event = 0;  // it runs just before this event
  std::uint32_t first_operand = 0;
  std::uint16_t inputs = 0;
  std::uint16_t outputs = 0;
  float repeats = 1;  // how many kernels it stands for, where only a few of a loop's rounds are run
};

// A stretch of events that the job goes through again and again, and that is recorded once.
struct Cycle {
  // A tensor that one round leaves alive, under the id by which the next round frees it.
  struct Handover {
    TensorId from;
    TensorId to;
  };

  std::size_t begin = 0;
  std::size_t end = 0;
  std::int64_t repeats = 0;  // rounds after the first
  int steps = 0;             // optimizer steps in a round
  std::vector<Handover> handovers;
  std::vector<Cycle> inner;
};

// The private pool of a CUDA graph or a MemPool keeps its segments until it is destroyed, so they
// are the same on any card, and are recorded as they were.
struct PoolChange {
  std::size_t event = 0;  // just before this one: an Alloc where it grows
  Bytes bytes = 0;        // reserved, or released if negative
};

// A tensor's id may be allocated again after its Free.
struct Trace {
  std::vector<Event> events;
  std::vector<Cycle> cycles;
  std::vector<PoolChange> private_pools;  // in order; never with cycles
  std::vector<TensorLabel> tensors;
  std::vector<Operator> operators;
  std::vector<TensorId> operands;
  std::vector<std::string> modules = {""};
  std::vector<const char*> lines;  // by tensor, where a script made it: "train.py:41"

  // Keeps `text` for as long as the trace lives.
  const char* intern(std::string text) { return strings_.emplace_back(std::move(text)).c_str(); }

  Trace() = default;
  Trace(Trace&&) = default;
  Trace& operator=(Trace&&) = default;

 private:
  std::deque<std::string> strings_;
};

// Just after that event, in order of id.
std::vector<TensorId> alive_at(const Trace& trace, std::size_t event);

}  // namespace dryfit
