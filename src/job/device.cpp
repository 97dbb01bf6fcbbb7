// The names, sizes and counts by which people ask for hardware.
//
// A name that is not in the catalog is never taken for one that is: a letter or a word apart is
// often another amount of memory, as with the H20 and the H200, or a laptop's RTX 4090.
#include "job/device.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "job/cards.h"

namespace dryfit {
namespace {

constexpr Bytes kSmallestSize = 256 * kMiB;
constexpr Bytes kLargestSize = 4 * kTiB;
constexpr int kMostDevices = 65536;

// Words that tell no two cards apart.
constexpr std::string_view kFillerWords =
    "gpu gpus graphics tm r sxm sxm2 sxm3 sxm4 sxm5 sxm6 ac oam oem lhr hbm2 hbm2e hbm3 hbm3e "
    "generation workstation server edition with design";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  const std::size_t at = text.find(from);
  return at == std::string::npos ? text : text.replace(at, from.size(), to);
}

// "NVIDIA GeForce RTX 3050 6GB Laptop GPU" becomes "rtx3050laptop6gb".
std::string compact_name(std::string_view name) {
  static constexpr std::array<std::string_view, 11> kBrands = {
      "nvidia", "geforce", "tesla",  "amd",   "radeon", "instinct",
      "intel",  "habana",  "google", "cloud", "tpu"};
  std::string lowered = to_lower(name);
  if (lowered.ends_with(" gb")) lowered.erase(lowered.size() - 3, 1);
  std::string compact;
  std::string laptop;
  std::string size;
  for (const std::string& word : split(lowered, " \t-_()")) {
    if (is_among(word, "laptop mobile notebook")) {
      laptop = "laptop";
    } else if (parse_size(word)) {
      size += word;
    } else if (!is_among(word, kFillerWords)) {
      compact += word;
    }
  }
  for (const std::string_view brand : kBrands) {
    if (compact.starts_with(brand)) compact.erase(0, brand.size());
  }
  return compact + laptop + size;
}

bool answers_to(const Card& card, std::string_view compact) {
  const std::string size = std::to_string(card.sold_as / kGiB);
  return std::ranges::any_of(card.names, [&](const std::string& name) {
    if (!compact.starts_with(name)) return false;
    const std::string_view rest = compact.substr(name.size());
    return rest.empty() || rest == size || rest == size + "g" || rest == size + "gb" ||
           rest == size + "gib";
  });
}

// Of several sizes it is the smallest, unless the catalog says otherwise.
const Card* find_card(std::string_view name) {
  const std::string compact = compact_name(name);
  const Card* found = nullptr;
  // A PCIe card is like its SXM twin, and Max-Q is a laptop's, except where a row has that name.
  for (const std::string& reading :
       {compact, replaced(compact, "pcie", ""), replaced(compact, "maxq", "laptop")}) {
    for (const Card& card : cards()) {
      if ((found == nullptr || card.default_size) && answers_to(card, reading)) found = &card;
    }
    if (found != nullptr) break;
  }
  return found;
}

// Nothing if `name` is neither a card nor a size.
std::optional<Device> parse_device(std::string_view name) {
  if (const Card* card = find_card(name)) return card->device;
  const std::optional<Bytes> size = parse_size(name);
  if (!size) return std::nullopt;
  if (*size >= kSmallestSize && *size <= kLargestSize) return card_sold_as(*size);
  throw Error("GPU size '{}' is out of range. Give one card's memory, from {} to {}, as in 24GB.",
              printable(name), format_bytes(kSmallestSize), format_bytes(kLargestSize));
}

// "tpu-v3-8": the number after the last dash counts cores.
std::optional<Hardware> parse_slice(std::string_view text) {
  const std::size_t dash = text.find_last_of("-_ ");
  if (dash == std::string_view::npos) return std::nullopt;
  const std::optional<std::int64_t> cores = parse_integer(text.substr(dash + 1));
  const Card* card = find_card(text.substr(0, dash));
  if (card == nullptr || card->device.runtime != Runtime::Xla || !cores) return std::nullopt;
  if (*cores < card->cores || *cores > kMostDevices || *cores % card->cores != 0) {
    throw Error("'{}': a {} slice has a multiple of {} cores, up to {}, as in {}-8.",
                printable(text), card->device.name, card->cores, with_commas(kMostDevices),
                card->device.id);
  }
  return Hardware{card->device, static_cast<int>(*cores / card->cores), true};
}

// The ways to part a count from a name: "8xa100" and "8*a100"; "t4 x2" and SkyPilot's "t4:2".
std::vector<std::pair<std::string, std::string>> counts_and_names(std::string_view text) {
  const std::string plain = replaced(std::string(text), "×", "x");
  std::vector<std::pair<std::string, std::string>> readings;
  if (const std::size_t at = plain.find_first_of("xX*"); at != std::string::npos)
    readings.emplace_back(plain.substr(0, at), plain.substr(at + 1));
  if (const std::size_t at = plain.find_last_of("xX*:"); at != std::string::npos)
    readings.emplace_back(plain.substr(at + 1), plain.substr(0, at));
  return readings;
}

// The digits in their order, then the letters in the alphabet's.
std::string shuffled(std::string name) {
  std::sort(std::stable_partition(name.begin(), name.end(), is_digit), name.end());
  return name;
}

// A GeForce's number is a line, a tier that is not 0, and a 0: "rtx409" and "rtx4091" are slips.
// Workstation cards are left out, because an RTX 500 is no RTX 5000.
const Card* geforce_meant(const std::string& compact) {
  constexpr std::string_view kLine = "rtx";
  if (!compact.starts_with(kLine)) return nullptr;
  const auto number = compact.begin() + std::ssize(kLine);
  const auto rest = std::find_if_not(number, compact.end(), is_digit);
  if (rest - number < 3 || rest - number > 4 || number[2] == '0') return nullptr;
  return find_card(std::string(compact.begin(), number + 3) + '0' +
                   std::string(rest, compact.end()));
}

// Only where no other card can be meant: for such a slip, or for a name in another order, as in
// "RTX Ada 6000" or "rxt4090".
std::string hint_for(std::string_view name) {
  const std::string compact = compact_name(name);
  const auto reordered = std::ranges::find_if(cards(), [&](const Card& card) {
    return std::ranges::count(card.names, shuffled(compact), shuffled) > 0;
  });
  const Card* meant = reordered != cards().end() ? &*reordered : geforce_meant(compact);
  return meant == nullptr ? "" : fmt::format(" Did you mean '{}'?", meant->device.id);
}

}  // namespace

Hardware parse_hardware(std::string_view text) {
  text = trim(text);
  if (std::optional<Hardware> slice = parse_slice(text)) return *slice;
  if (const std::optional<Device> one = parse_device(text)) return {*one};
  std::string hint = hint_for(text);
  for (const auto& [number, name] : counts_and_names(text)) {
    const std::optional<double> count = parse_number(number);
    if (!count) continue;
    const std::optional<Device> device = parse_device(trim(name));
    if (!device) {
      if (hint.empty()) hint = hint_for(name);
      continue;
    }
    if (*count < 1 || *count > kMostDevices || *count != std::floor(*count)) {
      throw Error("'{}': the number of GPUs must be a whole number from 1 to {}, as in 8xh100.",
                  printable(text), with_commas(kMostDevices));
    }
    return {*device, static_cast<int>(*count), true};
  }
  throw Error(
      "unknown GPU '{}'.{} `dryfit devices` lists the names. For a card that is not listed, give "
      "its size, as in 24GB or 8x24GB.",
      printable(text), hint);
}

}  // namespace dryfit
