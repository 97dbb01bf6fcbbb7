#include "script/source.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace dryfit::script {

std::string Source::place_of(std::size_t offset) const {
  const auto next = std::ranges::upper_bound(cells, offset, {}, &Cell::begin);
  const Cell cell = next == cells.begin() ? Cell{0, 0} : *std::prev(next);
  const auto line = std::ranges::count(at({cell.begin, std::min(offset, text.size())}), '\n') + 1;
  return cell.number == 0 ? fmt::format("{}:{}", path, line)
                          : fmt::format("{}:cell {}:{}", path, cell.number, line);
}

void Source::fail(std::size_t offset, std::string_view problem) const {
  throw Error("{} is not valid Python: {}. Correct it, or give the job's settings as flags.",
              printable(path) + place_of(offset).substr(path.size()), problem);
}

}  // namespace dryfit::script
