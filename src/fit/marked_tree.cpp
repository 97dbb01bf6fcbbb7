#include "fit/marked_tree.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "core/error.h"
#include "core/text.h"
#include "input/python_json.h"

namespace dryfit {
namespace {

constexpr std::string_view kYamlBlanks = " \t\r\n";
constexpr std::string_view kYamlWordEnds = " \t\r\n,[]{}";

bool is_yaml_blank(char c) { return kYamlBlanks.find(c) != std::string_view::npos; }

bool is_plain_word(const std::string& text) {
  const auto is_harmless = [](char c) {
    return is_name_character(c) || std::string_view(" ./-").find(c) != std::string_view::npos;
  };
  return !text.empty() && is_name_character(text.front()) && !is_digit(text.front()) &&
         text.back() != ' ' && std::ranges::all_of(text, is_harmless) && !parse_boolean(text) &&
         to_lower(text) != "null";
}

// A plain scalar may be a number, a date or the like, so it stays plain if it can. None of those
// has one of these characters, and only a time has a colon.
std::string plain_spelling(const std::string& text) {
  const std::size_t digit = text.find_first_not_of("+-");
  const bool timelike = digit != std::string::npos && is_digit(text[digit]) && text.back() != ':';
  const bool stays = text.find_first_of(",[]{}?#\n") == std::string::npos &&
                     (timelike || text.find(':') == std::string::npos);
  return stays && !text.empty() ? text : yaml_string(text);
}

// Past the quote that closes the one at `open`.
std::size_t past_quoted(std::string_view text, std::size_t open) {
  const char quote = text[open];
  std::size_t at = open + 1;
  for (; at < text.size(); ++at) {
    const bool escape = quote == '"' ? text[at] == '\\' : text.substr(at, 2) == "''";
    if (!escape && text[at] == quote) break;
    if (escape) ++at;
  }
  return std::min(at + 1, text.size());
}

// JSON is YAML but for its comments, its free line breaks and its pairs of surrogates. These are
// blanked, so that each byte keeps its place.
std::string json_as_yaml(std::string_view json) {
  std::string yaml(json);
  for (std::size_t at = 0, end = 0; at < json.size(); at = end) {
    const std::string_view closer = json.substr(at, 2) == "//"   ? "\n"
                                    : json.substr(at, 2) == "/*" ? "*/"
                                                                 : "";
    end = json[at] == '"' ? past_quoted(json, at)
          : closer.empty()
              ? at + 1
              : std::min(json.find(closer, at + 2), json.size() - closer.size()) + closer.size();
    if (!closer.empty() || is_yaml_blank(json[at])) yaml.replace(at, end - at, end - at, ' ');
  }
  for (std::size_t at = 0; (at = yaml.find("\\u", at)) != std::string::npos;) yaml[++at] = 't';
  return yaml;
}

class MarkReader : public YAML::EventHandler {
  using Kind = MarkedNode::Kind;
  using Style = MarkedNode::Style;

 public:
  MarkReader(std::string_view text, std::deque<MarkedNode>& nodes) : text_(text), nodes_(nodes) {}

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    MarkedNode& node = start(Kind::Scalar, mark, anchor, false);
    node.spelling = "null";
    // Where nothing is written, the mark is that of whatever comes next.
    const std::string_view word = word_at(node.content);
    if (word == "~" || to_lower(word) == "null") return finish(node, node.content + word.size());
    finish_empty(node);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    MarkedNode& node = start(Kind::Alias, mark, YAML::NullAnchor, false);
    node.target = anchors_.at(anchor);
    finish(node, node.content + node.target->anchor.size());
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    MarkedNode& node = start(Kind::Scalar, mark, anchor, true);
    node.value = value;
    const char first = at(node.content);
    if (first == '"' || first == '\'') {
      finish(node, past_quoted(text_, node.content));
      const std::string_view written = text_.substr(node.content, node.end - node.content);
      const bool stays = !is_plain_word(value) && written.find('\n') == std::string_view::npos;
      node.spelling = stays ? written : yaml_string(value);
    } else if (first == '|' || first == '>') {
      node.style = Style::Block;
      node.spelling = yaml_string(value);
      finish(node, find("\r\n", past_letters_of(value, find("\r\n", node.content))));
    } else {
      node.spelling = plain_spelling(value);
      value.empty() ? finish_empty(node) : finish(node, past_letters_of(value, node.content));
    }
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open(start(Kind::List, mark, anchor, tag != "?"), style);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open(start(Kind::Map, mark, anchor, tag != "?"), style);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  char at(std::size_t place) const { return place < text_.size() ? text_[place] : '\0'; }
  std::size_t find(std::string_view any, std::size_t from) const {
    return std::min(text_.find_first_of(any, from), text_.size());
  }
  std::string_view word_at(std::size_t place) const {
    return text_.substr(place, find(kYamlWordEnds, place) - place);
  }
  std::size_t next_token(std::size_t place) const {
    while (is_yaml_blank(at(place)) || at(place) == '#')
      place = at(place) == '#' ? find("\n", place) : place + 1;
    return place;
  }

  // A scalar with no quotes differs from its value only in blanks.
  std::size_t past_letters_of(const std::string& value, std::size_t place) const {
    auto left = std::ranges::count_if(value, [](char c) { return !is_yaml_blank(c); });
    for (; left > 0 && place < text_.size(); ++place) left -= is_yaml_blank(text_[place]) ? 0 : 1;
    return place;
  }

  // A map in block style starts where its first key does, whose anchor and tag are not the map's.
  MarkedNode& start(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor, bool may_have_tag) {
    MarkedNode& node = nodes_.emplace_back();
    node.kind = kind;
    if (!open_.empty()) join(*open_.back(), node);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = &node;
    node.begin = node.content = std::min<std::size_t>(std::max(mark.pos, 0), text_.size());
    while (true) {
      const bool is_anchor = at(node.content) == '&' && anchor != YAML::NullAnchor;
      std::string& property = is_anchor ? node.anchor : node.tag;
      if (!property.empty() || !(is_anchor || (at(node.content) == '!' && may_have_tag))) break;
      property = word_at(node.content);
      done_ = node.content + property.size();
      node.content = next_token(done_);
    }
    return node;
  }

  // Steps over the ":" or "-" that leads to the node.
  void join(MarkedNode& parent, MarkedNode& node) {
    const bool is_value = parent.kind == Kind::Map && parent.children.size() % 2 == 1;
    const bool is_item = parent.kind == Kind::List && parent.style == Style::Block;
    const std::size_t next = next_token(done_);
    if ((is_value && at(next) == ':') || (is_item && at(next) == '-')) done_ = next + 1;
    node.after_colon = done_;
    parent.children.push_back(&node);
  }

  void finish(MarkedNode& node, std::size_t end) { done_ = node.end = end; }
  void finish_empty(MarkedNode& node) {
    node.begin = std::min(node.begin, done_);
    node.content = node.end = done_;
  }

  // A single pair in a list, as in [a: 1], has none.
  bool has_brackets(const MarkedNode& node) const {
    return node.style == Style::Flow && at(node.content) == (node.kind == Kind::Map ? '{' : '[');
  }

  void open(MarkedNode& node, YAML::EmitterStyle::value style) {
    node.style = style == YAML::EmitterStyle::Flow ? Style::Flow : Style::Block;
    done_ = node.content + (has_brackets(node) ? 1 : 0);
    open_.push_back(&node);
  }

  void close() {
    MarkedNode& node = *open_.back();
    open_.pop_back();
    std::size_t bracket = next_token(done_);
    if (at(bracket) == ',') bracket = next_token(bracket + 1);
    finish(node, has_brackets(node) ? std::min(bracket + 1, text_.size()) : done_);
  }

  std::string_view text_;
  std::deque<MarkedNode>& nodes_;
  std::vector<MarkedNode*> open_;
  std::map<YAML::anchor_t, const MarkedNode*> anchors_;
  std::size_t done_ = 0;  // past the last token that has a node
};

}  // namespace

std::string yaml_string(const std::string& text) {
  if (is_plain_word(text)) return text;
  YAML::Emitter quoted;
  quoted << YAML::DoubleQuoted << text;
  return quoted.c_str();
}

MarkedTree::MarkedTree(std::string_view text)
    : is_json_(trim(text).starts_with('{') || trim(text).starts_with('/')) {
  if (is_json_) parse_python_json(text, "the file");
  const std::string yaml = is_json_ ? json_as_yaml(text) : std::string(text);
  std::istringstream stream(yaml);
  MarkReader reader(yaml, nodes_);
  try {
    if (!YAML::Parser(stream).HandleNextDocument(reader)) throw Error("the file is empty.");
  } catch (const YAML::Exception& error) {
    throw Error("the file is not valid YAML: line {}: {}.", error.mark.line + 1,
                printable(error.msg));
  }
  for (MarkedNode& node : nodes_) {
    if (is_json_ && node.kind == MarkedNode::Kind::Scalar)
      node.spelling = text.substr(node.content, node.end - node.content);
  }
}

}  // namespace dryfit
