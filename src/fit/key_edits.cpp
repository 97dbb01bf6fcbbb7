// The tree that the file should mean is made first. The marks then say which bytes to replace, and
// the result must parse to that tree.
//
// An alias shares its anchor's value. So an alias of anything that changes is replaced by the old
// value, and a change below an alias or a merged key is made in a copy.

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "fit/text_edits.h"
#include "fit/value_tree.h"

namespace dryfit {
namespace {

class KeyEditor {
  using Kind = MarkedNode::Kind;
  using Style = MarkedNode::Style;
  using Path = std::span<const std::string>;

 public:
  explicit KeyEditor(std::string_view text)
      : text_(text), newline_(text.find("\r\n") == std::string_view::npos ? "\n" : "\r\n") {}

  std::string edit(const MarkedTree& tree, const ValueTree& wanted, Path path) && {
    set_in(tree.root(), wanted, path);
    for (const MarkedNode& node : tree.nodes()) {
      if (node.kind == Kind::Alias && changed_.contains(node.target) && !changed_.contains(&node))
        splices_.push_back({node.begin, node.end, ValueTree::of(node).in_flow_style()});
    }
    std::ranges::stable_sort(splices_, {},
                             [](const Splice& s) { return std::pair(s.begin, s.end); });
    std::string result;
    std::size_t copied = 0;
    for (const Splice& splice : splices_) {
      result.append(between(copied, splice.begin)).append(splice.text);
      copied = splice.end;
    }
    return result.append(between(copied, text_.size()));
  }

 private:
  struct Splice {
    std::size_t begin, end;
    std::string text;
  };

  std::string_view between(std::size_t begin, std::size_t end) const {
    return begin < end ? text_.substr(begin, end - begin) : "";
  }
  std::size_t line_start(std::size_t place) const { return text_.substr(0, place).rfind('\n') + 1; }
  std::size_t line_end(std::size_t place) const {
    return std::min(text_.find_first_of("\r\n", place), text_.size());
  }
  std::size_t next_line(std::size_t place) const {
    return std::min(text_.find('\n', place), text_.size() - 1) + 1;
  }
  std::string indent_at(std::size_t place) const {
    const std::size_t line = line_start(place);
    return std::string(between(line, text_.find_first_not_of(" \t", line)));
  }
  void insert(std::size_t place, std::string text) {
    splices_.push_back({place, place, std::move(text)});
  }

  void set_in(const MarkedNode& map, const ValueTree& wanted, Path path) {
    changed_.insert(&map);
    const ValueTree::Entry& entry = *wanted.find(path.front());
    const MarkedNode* value = nullptr;  // of equal keys, the last counts
    for (std::size_t i = 0; i + 1 < map.children.size(); i += 2) {
      if (ValueTree::of(*map.children[i]).in_flow_style() == entry.key) value = map.children[i + 1];
    }
    if (value == nullptr)
      return map.style == Style::Flow ? add_in_flow(map, entry) : add_in_block(map, entry, path);
    if (value->kind == Kind::Map && path.size() > 1)
      return set_in(*value, entry.value, path.subspan(1));
    replace(*value, entry.value.in_flow_style());
  }

  // The anchor stays, and the tag goes with the old value.
  void replace(const MarkedNode& old, const std::string& value) {
    mark_changed(old);
    const std::string anchored = old.anchor.empty() ? value : old.anchor + ' ' + value;
    if (old.style == Style::Block && old.kind != Kind::Scalar) {
      const bool has_properties = old.begin < old.content;
      const std::size_t end = has_properties ? past_properties(old) : old.after_colon;
      splices_.push_back({old.after_colon, end, ' ' + anchored});
      return remove_lines(old);
    }
    const bool is_empty = old.content == old.end;
    if (is_empty || !old.tag.empty())
      splices_.push_back({old.begin, old.end, (old.begin == old.end ? " " : "") + anchored});
    else
      splices_.push_back({old.content, old.end, value});
  }

  std::size_t past_properties(const MarkedNode& node) const {
    const auto past = [&](const std::string& word) {
      return text_.find(word, node.begin) + word.size();
    };
    return std::max(past(node.anchor), past(node.tag));
  }

  void mark_changed(const MarkedNode& node) {
    changed_.insert(&node);
    for (const MarkedNode* child : node.children) mark_changed(*child);
  }

  // The lines between its items, which are blank or comments, stay.
  void remove_lines(const MarkedNode& node) {
    std::size_t begin = line_start(node.content);
    std::size_t end = begin;
    const auto remove_through = [&](std::size_t first, std::size_t last) {
      for (; end < line_start(first); end = next_line(end)) {
        const std::string_view line = trim(between(end, line_end(end)));
        if (!line.empty() && !line.starts_with('#')) continue;
        splices_.push_back({begin, end, ""});
        begin = next_line(end);
      }
      end = std::max(end, next_line(last));
    };
    for_each_leaf(node, [&](const MarkedNode& leaf) { remove_through(leaf.content, leaf.end); });
    remove_through(node.end, node.end);
    splices_.push_back({begin, end, ""});
  }

  template <typename Visit>
  static void for_each_leaf(const MarkedNode& node, const Visit& visit) {
    if (node.children.empty()) visit(node);
    for (const MarkedNode* child : node.children) for_each_leaf(*child, visit);
  }

  void add_in_flow(const MarkedNode& map, const ValueTree::Entry& entry) {
    const std::string written = entry.key + ": " + entry.value.in_flow_style();
    if (map.children.empty()) return insert(map.content + 1, written);
    const std::size_t key = map.children.end()[-2]->begin, end = map.children.back()->end;
    if (line_start(key) <= map.content) return insert(end, ", " + written);
    const std::string_view rest = trim(between(end, line_end(end)));
    insert(end, ",");
    // A comment stays with the entry that it is about.
    insert(rest.starts_with('#') || rest.starts_with("//") ? line_end(end) : end,
           newline_ + indent_at(key) + written);
  }

  // A block scalar may own the line ends that follow it, so nothing is added straight after one.
  static bool ends_in_block_scalar(const MarkedNode& node) {
    if (node.style == Style::Flow) return false;
    return node.children.empty() || ends_in_block_scalar(*node.children.back());
  }

  void add_in_block(const MarkedNode& map, const ValueTree::Entry& entry, Path path) {
    const std::string lines = block_lines(entry, path.size(), indent_at(map.content));
    for (std::size_t i = map.children.size(); i >= 2; i -= 2) {
      const MarkedNode& value = *map.children[i - 1];
      if (ends_in_block_scalar(value)) continue;
      const bool ends_file = line_end(value.end) == text_.size();
      return insert(next_line(value.end), (ends_file ? newline_ : "") + lines);
    }
    insert(line_start(map.content), lines);
  }

  // The first `levels` are in block style.
  std::string block_lines(const ValueTree::Entry& entry, std::size_t levels,
                          const std::string& indent) const {
    const ValueTree& value = entry.value;
    const std::string key = indent + entry.key + ':';
    if (levels == 1 || !value.tag.empty()) return key + ' ' + value.in_flow_style() + newline_;
    std::string lines = key + newline_;
    for (const ValueTree::Entry& inner : value.entries)
      lines += block_lines(inner, value.entries.size() == 1 ? levels - 1 : 1, indent + "  ");
    return lines;
  }

  std::string_view text_;
  std::string newline_;
  std::vector<Splice> splices_;
  std::set<const MarkedNode*> changed_;
};

}  // namespace

std::string set_key(std::string text, std::string_view path, const nlohmann::ordered_json& value) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::size_t start = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  const std::string_view body = std::string_view(text).substr(start);
  const std::vector<std::string> names = split(path, ".");
  try {
    const MarkedTree tree(body);
    if (tree.root().kind != MarkedNode::Kind::Map || names.empty())
      throw Error("the file holds no such keys.");
    const ValueTree old = ValueTree::of(tree.root());
    ValueTree wanted = old;
    wanted.set(names, ValueTree::of(value, tree.is_json()), tree.is_json());
    if (wanted.means_the_same(old)) return text;

    const std::string edited = KeyEditor(body).edit(tree, wanted, names);
    if (!ValueTree::of(MarkedTree(edited).root()).means_the_same(wanted))
      throw Error("the edit would not change that key alone.");
    return text.substr(0, start) + edited;
  } catch (const Error& error) {
    throw Error("cannot set {}: {} Change it in the file yourself.", printable(path), error.what());
  }
}

}  // namespace dryfit
