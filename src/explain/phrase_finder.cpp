// Aho and Corasick's automaton, as a full table.

#include "explain/phrase_finder.h"

#include <algorithm>
#include <optional>

namespace dryfit {

PhraseFinder::PhraseFinder(std::span<const std::string_view> phrases) {
  struct Node {
    std::array<std::uint32_t, kWidth> next{};
    std::uint32_t fallback = 0;
    std::optional<std::size_t> phrase;
  };
  std::vector<Node> nodes(1);
  for (std::size_t phrase = 0; phrase < phrases.size(); ++phrase) {
    std::uint32_t at = 0;
    for (const char c : phrases[phrase]) {
      const std::uint8_t symbol = kSymbols[static_cast<unsigned char>(c)];
      if (symbol == 0) continue;
      if (nodes[at].next[symbol] == 0) {
        nodes[at].next[symbol] = nodes.size();
        nodes.emplace_back();
      }
      at = nodes[at].next[symbol];
    }
    nodes[at].phrase = phrase;
  }

  std::vector<std::uint32_t> order = {0};
  for (std::size_t done = 0; done < order.size(); ++done) {
    const std::uint32_t at = order[done];
    Node& node = nodes[at];
    if (!node.phrase) node.phrase = nodes[node.fallback].phrase;
    node.next[0] = at;
    for (std::uint32_t symbol = 1; symbol < kWidth; ++symbol) {
      const std::uint32_t otherwise = at == 0 ? 0 : nodes[node.fallback].next[symbol];
      if (node.next[symbol] == 0) {
        node.next[symbol] = otherwise;
      } else {
        nodes[node.next[symbol]].fallback = otherwise;
        order.push_back(node.next[symbol]);
      }
    }
  }

  const auto ending = std::stable_partition(order.begin(), order.end(),
                                            [&](std::uint32_t at) { return !nodes[at].phrase; });
  first_end_ = (ending - order.begin()) * kWidth;
  std::vector<std::uint32_t> rows(nodes.size());
  for (std::uint32_t place = 0; place < order.size(); ++place) rows[order[place]] = place * kWidth;
  for (const std::uint32_t at : order) {
    for (const std::uint32_t to : nodes[at].next) next_.push_back(rows[to]);
    if (const std::optional<std::size_t> phrase = nodes[at].phrase) ends_.push_back(*phrase);
  }
}

}  // namespace dryfit
