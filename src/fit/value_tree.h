#pragma once

// What a YAML or JSON text means, with aliases and merges resolved as PyYAML does. A scalar stays
// as it is spelled, so that its type needs no guess.

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "fit/marked_tree.h"

namespace dryfit {

struct ValueTree {
  struct Entry;

  MarkedNode::Kind kind = MarkedNode::Kind::Scalar;  // never an alias
  std::string tag, spelling;
  std::vector<Entry> entries;  // a list's have no keys

  // Throws Error for aliases that contain themselves, or that expand beyond any recipe's size.
  static ValueTree of(const MarkedNode& node);
  static ValueTree of(const nlohmann::ordered_json& value, bool as_json);

  // Null if there is none. A key in another letter case, or with "-" for "_", is second best.
  const Entry* find(const std::string& name) const;
  // Makes what is missing of the path, and replaces what is no map.
  void set(std::span<const std::string> path, ValueTree value, bool as_json);

  std::string in_flow_style() const;
  bool means_the_same(const ValueTree& other) const;
};

struct ValueTree::Entry {
  std::string key;  // as it is spelled
  std::string name;
  ValueTree value;
};

}  // namespace dryfit
