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
  int cores = 1;  // a TPU slice is named by its cores, of which a device may have two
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

// Nothing lies beside Gaudi's pool. XLA's program took 15 to 400 MB in the jobs that were
// compiled.
ByteRange outside_memory(Runtime runtime, const nlohmann::json& row) {
  if (runtime == Runtime::Gaudi) return {};
  if (runtime == Runtime::Xla) return {0, 128 * kMiB, 512 * kMiB};
  return outside_memory(row.at("multiprocessors"), row.value("outside_gib", std::vector<double>()));
}

Card read_card(const nlohmann::json& row) {
  const std::string maker = row.value("runtime", "cuda");
  const Runtime runtime = maker == "rocm"    ? Runtime::Rocm
                          : maker == "gaudi" ? Runtime::Gaudi
                          : maker == "xla"   ? Runtime::Xla
                                             : Runtime::Cuda;
  return {.device = {.id = row.at("id"),
                     .name = row.at("name"),
                     .capacity = row.at("capacity_mib").get<Bytes>() * kMiB,
                     .capability = row.value("capability", 80),
                     .multiprocessors = row.value("multiprocessors", 1),
                     .outside = outside_memory(runtime, row),
                     .common = row.value("common", false),
                     .runtime = runtime},
          .sold_as = row.at("sold_gb").get<Bytes>() * kGiB,
          .names = row.at("names"),
          .cores = row.value("cores", 1)};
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
  static constexpr std::array<std::string_view, 10> kBrands = {
      "nvidia", "geforce", "tesla", "amd", "instinct", "intel", "habana", "google", "cloud", "tpu"};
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
  for (const auto& [device, sold_as, names, cores] : cards()) {
    if (device.runtime == Runtime::Cuda && (device.capability == 80 || device.capability == 86))
      sizes.emplace(sold_as, device);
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

// "tpu-v3-8": the number after the last dash counts cores.
std::optional<Hardware> parse_slice(std::string_view text) {
  const std::size_t dash = text.find_last_of("-_ ");
  if (dash == std::string_view::npos) return std::nullopt;
  const Card* card = find_card(text.substr(0, dash));
  const std::optional<std::int64_t> cores = parse_integer(text.substr(dash + 1));
  if (card == nullptr || card->device.runtime != Runtime::Xla || !cores) return std::nullopt;
  if (*cores < card->cores || *cores > kMostDevices || *cores % card->cores != 0) {
    throw Error("'{}': a {} slice has a multiple of {} cores, up to {}, as in {}-8.",
                printable(text), card->device.name, card->cores, with_commas(kMostDevices),
                card->device.id);
  }
  return Hardware{card->device, static_cast<int>(*cores / card->cores), true};
}

Device parse_device(std::string_view name, std::string_view whole) {
  if (const Card* card = find_card(name)) return card->device;
  if (const std::optional<Bytes> size = parse_size(name)) {
    if (*size >= kSmallestSize && *size <= kLargestSize) return card_sold_as(*size);
    throw Error("GPU size '{}' is out of range. Give one card's memory, from {} to {}, as in 24GB.",
                printable(name), format_bytes(kSmallestSize), format_bytes(kLargestSize));
  }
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
  if (std::optional<Hardware> slice = parse_slice(text)) return *slice;
  const std::size_t times = text.find_first_of("xX");
  const std::optional<double> count =
      times == std::string_view::npos ? std::nullopt : parse_number(text.substr(0, times));
  if (!count) return {parse_device(text, text), 1};
  if (*count < 1 || *count > kMostDevices || *count != std::floor(*count)) {
    throw Error("'{}': the number of GPUs must be a whole number from 1 to {}, as in 8xh100.",
                printable(text), with_commas(kMostDevices));
  }
  return {parse_device(trim(text.substr(times + 1)), text), static_cast<int>(*count), true};
}

}  // namespace dryfit
