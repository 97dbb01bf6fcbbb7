#pragma once

// What the readers of the different families' configs share.

#include <fmt/ranges.h>

#include <span>
#include "core/text.h"
#include "input/config_keys.h"
#include "input/model_families.h"

namespace dryfit {

// Each is at least eight times that of the largest published model of these families.
inline constexpr std::int64_t kMostLayers = 1024;
inline constexpr std::int64_t kMostHeads = 4096;
inline constexpr std::int64_t kMostExperts = 4096;
inline constexpr std::int64_t kWidest = std::int64_t{1} << 20;
inline constexpr std::int64_t kLargestVocabulary = std::int64_t{1} << 24;
inline constexpr std::int64_t kMostPositions = std::int64_t{1} << 32;

template <typename Value>
using Choices = std::initializer_list<std::pair<std::string_view, Value>>;

template <typename Value>
Value choose(const ConfigKeys& keys, std::string_view key, std::string_view name,
             Choices<Value> choices) {
  std::vector<std::string_view> names;
  for (const auto& [choice, value] : choices) {
    if (choice.empty()) continue;
    if (to_lower(choice) == to_lower(name)) return value;
    names.push_back(choice);
  }
  keys.refuse(key, fmt::format("and '{}' is not modelled. Use one of: {}.", printable(name),
                               fmt::join(names, ", ")));
}

// Reads dimensions, and remembers which of them came from the class's defaults.
class Dimensions {
 public:
  std::int64_t read(const ConfigKeys& keys, std::string_view key, std::int64_t fallback,
                    std::int64_t most) {
    if (!keys.has(key)) defaulted_.push_back(fmt::format("{} {}", keys.path(key), fallback));
    return keys.integer(key, fallback, 1, most);
  }

  // For those that Transformers derives when they are null, or absent with no default.
  std::int64_t read_or(std::int64_t derived, const ConfigKeys& keys, std::string_view key,
                       std::int64_t fallback, std::int64_t most) {
    if (keys.is_null(key) || (!keys.has(key) && fallback == kDerived)) return derived;
    return read(keys, key, fallback, most);
  }

  void note_defaults(std::vector<std::string>& notes) const {
    if (defaulted_.empty()) return;
    notes.push_back(fmt::format("The config leaves these to the defaults of Transformers: {}.",
                                fmt::join(defaulted_, ", ")));
  }

 private:
  std::vector<std::string> defaulted_;
};

inline Activation activation_named(const ConfigKeys& keys, std::string_view key,
                                   std::string_view name) {
  return choose<Activation>(keys, key, name,
                            {{"silu", Activation::Silu},
                             {"swish", Activation::Silu},
                             {"gelu", Activation::Gelu},
                             {"gelu_pytorch_tanh", Activation::Gelu},
                             {"gelu_new", Activation::GeluNew},
                             {"relu", Activation::Relu}});
}

inline Activation read_activation(const ConfigKeys& keys, std::string_view key,
                                  std::string_view fallback) {
  return activation_named(keys, key, keys.text(key, fallback));
}

void read_decoder(const ConfigKeys& keys, const FamilyRow& row, Dimensions& sizes,
                  ModelConfig& model);

// A family that is not decoder-only (encoder_configs.cpp).
struct EncoderRow {
  std::string_view model_type;
  Family family;
  Task task;  // unless `architectures` names another
  void (*read)(const ConfigKeys& keys, Dimensions& sizes, ModelConfig& model);
};

std::span<const EncoderRow> encoder_families();

// Fills in the descriptors of a model whose family and sizes have been read.
void describe_family(ModelConfig& model);

}  // namespace dryfit
