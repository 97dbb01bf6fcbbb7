#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "explain/signs.h"

namespace dryfit {

// A size as a message rounds it.
struct Printed {
  Bytes bytes = 0;
  Bytes error = 0;  // half of its last digit
};

// A tensor that the text itself describes.
struct PrintedTensor {
  std::vector<std::int64_t> shape;
  std::string dtype;  // in dryfit's spelling; empty where it is not given
  std::optional<Bytes> bytes;
};

// What one failure's message says. Any of it may be missing.
struct Message {
  const Sign* sign = nullptr;
  std::optional<int> device;
  std::optional<Printed> requested;
  std::optional<Printed> capacity;
  std::optional<Bytes> free;
  std::optional<Bytes> allocated;     // live tensors
  std::optional<Bytes> reserved;      // those, and the cache
  std::optional<Bytes> allowed;       // a cap on this process
  std::optional<Bytes> in_one_piece;  // of what is free
  std::optional<Bytes> own_process;
  std::vector<Bytes> processes;  // that it names by pid, which may include its own
  std::vector<PrintedTensor> tensors;
  bool is_expandable = false;
};

// `text` is squashed, and starts at the sign's phrase. `lead` is the rest of its line before it.
Message read_message(const Sign& sign, std::string_view lead, std::string_view text);

// "empty_strided_cuda((8, 4096), (4096, 1), torch.bfloat16)", from squashed text.
std::optional<PrintedTensor> read_compiled_tensor(std::string_view text);

}  // namespace dryfit
