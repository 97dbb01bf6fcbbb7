// The cards of data/devices.json, and the names and sizes by which people ask for them.
// docs/models.md gives the sources of the figures.
#include "job/device.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::string_view kDevicesJson =
#include "embedded/devices.json.inc"
    ;

// What public out-of-memory messages show for one process with lazy kernel loading.
constexpr ByteRange kOutsidePerMultiprocessor = {3 * kMiB, 4 * kMiB, 5 * kMiB};

constexpr Bytes kCapacityOf8GB = 7780 * kMiB;
constexpr Bytes kSmallestSize = 256 * kMiB;
constexpr Bytes kLargestSize = 4 * kTiB;
constexpr int kMostDevices = 65536;

struct Card {
  Device device;
  Bytes sold_as = 0;
  std::vector<std::string> names;  // lower case, without separators or the size
};

// A card has five observations at most, so the range always covers the rule's as well.
ByteRange outside_memory(int multiprocessors, std::vector<double> observed_gib) {
  const ByteRange rule = {kOutsidePerMultiprocessor.low * multiprocessors,
                          kOutsidePerMultiprocessor.typical * multiprocessors,
                          kOutsidePerMultiprocessor.high * multiprocessors};
  if (observed_gib.empty()) return rule;
  std::ranges::sort(observed_gib);
  const auto bytes = [](double gib) -> Bytes { return std::llround(gib * kKiB) * kMiB; };
  return {std::min(rule.low, bytes(observed_gib.front())),
          bytes(observed_gib[observed_gib.size() / 2]),
          std::max(rule.high, bytes(observed_gib.back()))};
}

Card read_card(const nlohmann::json& row) {
  const int multiprocessors = row.at("multiprocessors");
  const auto observed = row.value("outside_gib", std::vector<double>());
  return {.device = {.id = row.at("id"),
                     .name = row.at("name"),
                     .capacity = row.at("capacity_mib").get<Bytes>() * kMiB,
                     .capability = row.at("capability"),
                     .multiprocessors = multiprocessors,
                     .outside = outside_memory(multiprocessors, observed),
                     .common = row.value("common", false)},
          .sold_as = row.at("sold_gb").get<Bytes>() * kGiB,
          .names = row.at("names")};
}

// In order of capacity, so the first match of an ambiguous name or size is the smaller card.
const std::vector<Card>& cards() {
  static const std::vector<Card> all = [] {
    std::vector<Card> read;
    for (const auto& row : nlohmann::json::parse(kDevicesJson)) read.push_back(read_card(row));
    return read;
  }();
  return all;
}

// "NVIDIA A100-SXM4-80GB" becomes "a10080gb".
std::string compact_name(std::string_view name, bool keep_pcie) {
  static constexpr std::array<std::string_view, 3> kBrands = {"nvidia", "geforce", "tesla"};
  static constexpr std::array<std::string_view, 10> kPackaging = {
      "sxm", "sxm2", "sxm3", "sxm4", "sxm5", "hbm2", "hbm2e", "hbm3", "hbm3e", "generation"};
  std::string compact;
  for (const std::string& word : split(to_lower(name), " \t-_")) {
    if (std::ranges::count(kPackaging, word) == 0 && (keep_pcie || word != "pcie")) compact += word;
  }
  for (const std::string_view brand : kBrands) {
    if (compact.starts_with(brand)) compact.erase(0, brand.size());
  }
  return compact;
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

const Card* find_card(std::string_view name) {
  // Only some PCIe cards differ from their SXM twins; those have rows of their own.
  for (const bool keep_pcie : {true, false}) {
    const std::string compact = compact_name(name, keep_pcie);
    for (const Card& card : cards()) {
      if (answers_to(card, compact)) return &card;
    }
  }
  return nullptr;
}

// The smallest Ampere card of each size in the catalog.
std::map<Bytes, Device> ampere_sizes() {
  std::map<Bytes, Device> sizes;
  for (const auto& [device, sold_as, names] : cards()) {
    if (device.capability == 80 || device.capability == 86) sizes.emplace(sold_as, device);
  }
  sizes.at(8 * kGiB).capacity = kCapacityOf8GB;
  return sizes;
}

// Capacity is linear between the catalog's sizes and proportional beyond them. The rest is that
// of the next size up, whose context is the larger.
Device card_sold_as(Bytes size) {
  const std::map<Bytes, Device> sizes = ampere_sizes();
  const auto next = sizes.lower_bound(size);
  const auto& [upper_size, upper] = next == sizes.end() ? *sizes.rbegin() : *next;
  const bool between = next != sizes.begin() && next != sizes.end();
  const Bytes lower_size = between ? std::prev(next)->first : 0;
  const Bytes lower_capacity = between ? std::prev(next)->second.capacity : 0;
  const Bytes above_lower_mib =
      (upper.capacity - lower_capacity) / kMiB * (size - lower_size) / (upper_size - lower_size);

  Device device = upper;
  const double gigabytes = static_cast<double>(size) / kGiB;
  device.id = fmt::format("{}gb", gigabytes);
  device.name = fmt::format("{:g}GB card", gigabytes);
  device.capacity = lower_capacity + above_lower_mib * kMiB;
  device.common = false;
  return device;
}

void refuse_other_vendors(std::string_view name) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kVendors = {{
      {"Intel Gaudi accelerators", "gaudi intelgaudi habana hpu hl2 hl3"},
      {"Google TPUs", "tpu googletpu cloudtpu v5e v5p v5lite v6e trillium"},
      {"AMD GPUs", "amd instinct radeon rx mi1 mi2 mi3 mi4 mi5 mi6"},
  }};
  const std::string compact = compact_name(name, /*keep_pcie=*/true);
  for (const auto& [vendor, prefixes] : kVendors) {
    for (const std::string& prefix : split(prefixes, " ")) {
      if (!compact.starts_with(prefix)) continue;
      throw Error(
          "'{}': {} are not modelled. Their runtimes use memory differently, so an NVIDIA card's "
          "answer would not hold. Only NVIDIA cards can be planned.",
          printable(name), vendor);
    }
  }
}

Device parse_device(std::string_view name, std::string_view whole) {
  if (const Card* card = find_card(name)) return card->device;
  if (const std::optional<Bytes> size = parse_size(name)) {
    if (*size >= kSmallestSize && *size <= kLargestSize) return card_sold_as(*size);
    throw Error("GPU size '{}' is out of range. Give one card's memory, from {} to {}, as in 24GB.",
                printable(name), format_bytes(kSmallestSize), format_bytes(kLargestSize));
  }
  refuse_other_vendors(name);
  std::vector<std::string> ids;
  for (const Card& card : cards()) ids.push_back(card.device.id);
  throw Error(
      "unknown GPU '{}'; the nearest name is '{}'. Write [Nx]NAME, as in 8xa100-80gb, or for a "
      "card that is not listed [Nx]SIZE, as in 24GB.",
      printable(whole), nearest(compact_name(name, /*keep_pcie=*/false), ids));
}

}  // namespace

const std::vector<Device>& device_catalog() {
  static const std::vector<Device> devices = [] {
    std::vector<Device> all;
    for (const Card& card : cards()) all.push_back(card.device);
    return all;
  }();
  return devices;
}

Hardware parse_hardware(std::string_view text) {
  text = trim(text);
  const std::size_t times = text.find_first_of("xX");
  const std::optional<double> count =
      times == std::string_view::npos ? std::nullopt : parse_number(text.substr(0, times));
  if (!count) return {parse_device(text, text), 1};
  if (*count < 1 || *count > kMostDevices || *count != std::floor(*count)) {
    throw Error("'{}': the number of GPUs must be a whole number from 1 to {}, as in 8xh100.",
                printable(text), with_commas(kMostDevices));
  }
  return {parse_device(trim(text.substr(times + 1)), text), static_cast<int>(*count)};
}

}  // namespace dryfit
