#pragma once

// What the Python half leaves in the scratch folder:
//
//   record.json   facts, the names of PyTorch's snapshots, and the words that the tables index
//   spans         a Span for each run of allocations that one operator made, or that none did
//   tensors       a Sighting for each tensor that Python came across

#include <filesystem>
#include <optional>

#include "trace/snapshot.h"
#include "training/simulate.h"

namespace dryfit {

struct Span {
  std::int64_t first;  // allocation, counted from 0; it lasts until the next span's
  std::int64_t step;
  std::int64_t weight_elements;  // of the largest parameter among the operands
  std::int64_t phase, op, module, line, file;
};

struct Sighting {
  std::int64_t allocations;  // made so far
  std::int64_t address;
  std::int64_t role, module, dtype, shape;  // an operator's result has no role
};

// How much of the job was run, and the sizes of what the virtual GPU leaves out.
struct Coverage {
  bool shortened = false;       // training was ended or stopped early
  bool shapes_vary = false;     // from step to step
  bool tried_longest = false;   // the data varies, and its longest batch was found
  std::vector<Bytes> levels;    // in use after each step
  Bytes pile_bytes = 0;         // that the skipped part of an evaluation may add
  Bytes convolution_bytes = 0;  // of the largest one's operands and result
  Bytes paged_bytes = 0;
};

// Names as Python has them. Each is empty where there is no such thing.
struct ScriptJob {
  std::string model, weights, autocast, adapter, trainer, trl_trainer, strategy;
  std::int64_t rank = 0;
};

struct Record {
  Snapshot history;
  std::vector<std::filesystem::path> snapshots;
  std::vector<std::string> words;
  std::vector<Span> spans;
  std::vector<Sighting> sightings;

  int steps = 0;
  bool evaluation = false;
  bool saving = false;
  std::int64_t vocabulary = 0;  // rows of the largest embedding
  std::vector<std::vector<std::int64_t>> token_batches, input_batches;
  ParameterCount parameters;
  bool routed = false;
  bool guessed_a_shape = false;
  Bytes host_bytes = 0;
  std::string torch;
  Coverage coverage;
  ScriptJob job;
};

// Nothing if no process put a tensor on the GPU.
std::optional<Record> read_record(const std::filesystem::path& scratch);

// From PyTorch's name, such as "torch.float16".
std::optional<DType> dtype_named(std::string_view name);

// Gives each tensor of the history its category, module, operator, shape and line, and each event
// its phase.
void label_history(Record& record, bool distributed);

}  // namespace dryfit
