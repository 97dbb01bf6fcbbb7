#include "core/bytes.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "core/text.h"

namespace dryfit {

std::string format_bytes(Bytes bytes) {
  static constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; std::abs(value) >= kKiB; ++unit) value /= kKiB;
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, kUnits.at(unit));
}

std::optional<Bytes> parse_size(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, Bytes>, 4> kPrefixes = {
      {{"k", kKiB}, {"m", kMiB}, {"g", kGiB}, {"t", kTiB}}};
  static constexpr double kLargest = 1024.0 * kTiB;
  const std::string lowered = to_lower(trim(text));
  const std::size_t split = lowered.find_last_of("0123456789.") + 1;
  const std::optional<double> number = parse_number(lowered.substr(0, split));
  if (!number || *number < 0) return std::nullopt;

  const std::string_view suffix = trim(std::string_view(lowered).substr(split));
  Bytes unit = suffix == "b" || (suffix.empty() && *number == 0) ? 1 : 0;
  for (const auto& [prefix, size] : kPrefixes) {
    if (!suffix.starts_with(prefix)) continue;
    const std::string_view rest = suffix.substr(1);
    if (rest.empty() || rest == "b" || rest == "i" || rest == "ib") unit = size;
  }
  const double bytes = *number * static_cast<double>(unit);
  if (unit == 0 || bytes > kLargest) return std::nullopt;
  return std::llround(bytes);
}

}  // namespace dryfit
