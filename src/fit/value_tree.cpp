#include "fit/value_tree.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "core/bytes.h"
#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

// PyYAML 6.0 and 6.0.5 read two "<<" in a map differently, and a map that is merged in twice.
void check_merges(const MarkedNode& node, std::set<const MarkedNode*>& merged) {
  if (node.target != nullptr) return check_merges(*node.target, merged);
  const auto refuse = [] { throw Error("its merges (<<) overlap, and so have no one meaning."); };
  if (!merged.insert(&node).second) refuse();
  for (std::size_t i = 0, merges = 0; i < node.children.size(); ++i) {
    const bool is_merge = i % 2 == 1 && node.children[i - 1]->spelling == "<<";
    if (is_merge && ++merges > 1) refuse();
    if (is_merge || node.kind == MarkedNode::Kind::List) check_merges(*node.children[i], merged);
  }
}

class AliasExpander {
  using Kind = MarkedNode::Kind;

 public:
  ValueTree expand(const MarkedNode& node, int depth) {
    constexpr int kDeepest = 128;
    left_ -= static_cast<Bytes>(sizeof(ValueTree::Entry) + node.spelling.size());
    if (left_ < 0 || depth > kDeepest) throw Error("the file's aliases expand too far.");
    if (node.kind == Kind::Alias) return expand(*node.target, depth + 1);
    if (node.kind == Kind::Map) return expand_map(node, depth);
    ValueTree tree = {node.kind, node.tag, node.spelling};
    for (const MarkedNode* item : node.children)
      tree.entries.push_back({.value = expand(*item, depth + 1)});
    return tree;
  }

 private:
  // As SafeConstructor.flatten_mapping: the merged entries come first, those of a list of maps from
  // its end, and of equal keys the last counts.
  ValueTree expand_map(const MarkedNode& node, int depth) {
    std::vector<ValueTree::Entry> merged, own;
    for (std::size_t i = 0; i + 1 < node.children.size(); i += 2) {
      const MarkedNode& key = *node.children[i];
      ValueTree::Entry entry = {expand(key, depth + 1).in_flow_style(),
                                (key.target != nullptr ? *key.target : key).value,
                                expand(*node.children[i + 1], depth + 1)};
      if (entry.key != "<<") {
        own.push_back(std::move(entry));
      } else if (entry.value.kind == Kind::List) {
        for (auto map = entry.value.entries.rbegin(); map != entry.value.entries.rend(); ++map)
          std::ranges::move(map->value.entries, std::back_inserter(merged));
      } else {
        std::ranges::move(entry.value.entries, std::back_inserter(merged));
      }
    }
    std::ranges::move(own, std::back_inserter(merged));
    std::set<const MarkedNode*> sources;
    check_merges(node, sources);

    ValueTree tree = {Kind::Map, node.tag};
    std::map<std::string, std::size_t> places;
    for (ValueTree::Entry& entry : merged) {
      const auto [place, is_new] = places.emplace(entry.key, tree.entries.size());
      (is_new ? tree.entries.emplace_back() : tree.entries[place->second]) = std::move(entry);
    }
    return tree;
  }

  Bytes left_ = 32 * kMiB;
};

std::string scalar_spelling(const nlohmann::ordered_json& value, bool as_json) {
  if (value.is_string() && !as_json) return yaml_string(value.get<std::string>());
  std::string text = value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  // To PyYAML, 1e-05 is a string.
  if (const std::size_t e = text.find('e');
      value.is_number_float() && e != std::string::npos && text.find('.') == std::string::npos)
    text.insert(e, ".0");
  return text;
}

}  // namespace

ValueTree ValueTree::of(const MarkedNode& node) { return AliasExpander().expand(node, 0); }

ValueTree ValueTree::of(const nlohmann::ordered_json& value, bool as_json) {
  if (!value.is_structured()) return {.spelling = scalar_spelling(value, as_json)};
  ValueTree tree = {value.is_object() ? MarkedNode::Kind::Map : MarkedNode::Kind::List};
  for (const auto& [name, item] : value.items()) {
    tree.entries.push_back(
        {value.is_object() ? scalar_spelling(name, as_json) : "", name, of(item, as_json)});
  }
  return tree;
}

const ValueTree::Entry* ValueTree::find(const std::string& name) const {
  if (kind != MarkedNode::Kind::Map) return nullptr;
  const Entry* found = nullptr;
  for (const Entry& entry : entries) {
    const bool beaten = found != nullptr && found->name == name && entry.name != name;
    if (!beaten && as_name(entry.name) == as_name(name)) found = &entry;
  }
  return found;
}

void ValueTree::set(std::span<const std::string> path, ValueTree value, bool as_json) {
  if (path.empty()) {
    *this = std::move(value);
    return;
  }
  if (kind != MarkedNode::Kind::Map) *this = {MarkedNode::Kind::Map};
  const std::string& name = path.front();
  const Entry* found = find(name);
  Entry& entry = found != nullptr
                     ? entries[found - entries.data()]
                     : entries.emplace_back(Entry{scalar_spelling(name, as_json), name});
  entry.value.set(path.subspan(1), std::move(value), as_json);
}

std::string ValueTree::in_flow_style() const {
  std::string text = tag.empty() ? "" : tag + ' ';
  if (kind == MarkedNode::Kind::Scalar) return text + spelling;
  const bool is_map = kind == MarkedNode::Kind::Map;
  text += is_map ? '{' : '[';
  for (const Entry& entry : entries) {
    if (&entry != entries.data()) text += ", ";
    if (is_map) text += entry.key + ": ";
    text += entry.value.in_flow_style();
  }
  return text + (is_map ? '}' : ']');
}

bool ValueTree::means_the_same(const ValueTree& other) const {
  // A list's empty keys keep it in order.
  const auto by_key = [](const ValueTree& tree) {
    std::multimap<std::string_view, const ValueTree*> sorted;
    for (const Entry& entry : tree.entries) sorted.emplace(entry.key, &entry.value);
    return sorted;
  };
  return kind == other.kind && tag == other.tag && spelling == other.spelling &&
         std::ranges::equal(by_key(*this), by_key(other), [](const auto& a, const auto& b) {
           return a.first == b.first && a.second->means_the_same(*b.second);
         });
}

}  // namespace dryfit
