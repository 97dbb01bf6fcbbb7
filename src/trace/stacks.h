#pragma once

#include <unordered_map>

#include "trace/pickle.h"
#include "trace/trace.h"

namespace dryfit {

// Reads the stacks of a snapshot. A pickle shares its frames, so each is looked into once.
class Stacks {
 public:
  struct Summary {
    const char* origin = "";  // "file.py:line function" of the innermost Python frame
    const char* line = "";    // likewise, but outside PyTorch if it can be
    Phase phase = Phase::Unknown;
    std::uint64_t identity = 0;  // a hash of all its frames
  };

  // The texts are kept in `trace`.
  Stacks(Pickle& pickle, Trace& trace) : pickle_(pickle), trace_(trace) {}

  Summary read(Pickle::Value frames);

 private:
  struct Frame {
    const char* text = "";
    bool in_python = false;
    bool in_pytorch = false;
    Phase phase = Phase::Unknown;
  };

  const Frame& frame_of(Pickle::Value frame);

  Pickle& pickle_;
  Trace& trace_;
  std::vector<const Frame*> by_container_;
  std::unordered_map<std::string, Frame> by_text_;
  std::vector<Phase> phases_;
};

}  // namespace dryfit
