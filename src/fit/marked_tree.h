#pragma once

// A YAML or JSON text as yaml-cpp parses it, with the place of each node. The library marks where a
// node starts. Its value tells where it ends.

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit {

struct MarkedNode {
  enum class Kind : std::uint8_t { Scalar, List, Map, Alias };
  enum class Style : std::uint8_t { Flow, Block };  // a scalar in block style has "|" or ">"

  Kind kind = Kind::Scalar;
  Style style = Style::Flow;
  // The anchor and the tag lie between the first two. An empty value stands just after its ":".
  std::size_t begin = 0, content = 0, end = 0;
  std::size_t after_colon = 0;              // of a map's value
  std::string anchor, tag;                  // as written, with "&" and "!"
  std::string value;                        // of a scalar
  std::string spelling;                     // of a scalar: one line that means the same anywhere
  std::vector<const MarkedNode*> children;  // a map's are a key, its value, and so on
  const MarkedNode* target = nullptr;       // of an alias
};

class MarkedTree {
 public:
  // Throws Error if the text does not parse. It has no byte-order mark.
  explicit MarkedTree(std::string_view text);
  MarkedTree(const MarkedTree&) = delete;
  MarkedTree& operator=(const MarkedTree&) = delete;

  bool is_json() const { return is_json_; }
  const MarkedNode& root() const { return nodes_.front(); }
  const std::deque<MarkedNode>& nodes() const { return nodes_; }

 private:
  bool is_json_;
  std::deque<MarkedNode> nodes_;
};

// In quotes, unless every reader of YAML takes it for a string without them.
std::string yaml_string(const std::string& text);

}  // namespace dryfit
