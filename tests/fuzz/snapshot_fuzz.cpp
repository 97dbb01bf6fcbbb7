#include "core/error.h"
#include "explain/snapshot_review.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  dryfit::review_snapshot(
      dryfit::parse_snapshot([&] { return std::string(data, data + size); }, "input"));
  return 0;
} catch (const dryfit::Error&) {
  return 0;
}
