#include <cstdlib>
#include <sstream>

#include "explain/ledger.h"
#include "explain/log.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::istringstream text(std::string(data, data + size));
  const dryfit::Log log = dryfit::read_log(text);
  if (!log.message || !log.message->capacity) return 0;
  const std::vector<dryfit::Share> rows = dryfit::ledger_rows(*log.message);
  dryfit::Bytes sum = 0;
  for (const dryfit::Share& row : rows) sum += row.bytes;
  if (!rows.empty() && sum != log.message->capacity->bytes) std::abort();
  return 0;
}
