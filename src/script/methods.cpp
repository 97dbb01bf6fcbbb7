// The methods of strings, lists and dicts.

#include <algorithm>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

std::vector<std::string> cut_at(std::string_view text, std::string_view separator) {
  std::vector<std::string> pieces;
  for (std::size_t at = 0; (at = text.find(separator)) != std::string_view::npos;
       text.remove_prefix(at + separator.size()))
    pieces.emplace_back(text.substr(0, at));
  pieces.emplace_back(text);
  return pieces;
}

}  // namespace

Object* Evaluator::string_method(const std::string& text, const std::string& name,
                                 const Arguments& arguments) {
  constexpr std::size_t kLongestWorkedOn = 4096;
  const Object* first = arguments.get(0);
  if (text.size() > kLongestWorkedOn || !arguments.keywords.empty()) return unknown();
  const auto strings = [&](const std::vector<std::string>& pieces) {
    Objects all;
    for (const std::string& piece : pieces) all.push_back(string(piece));
    return list(all);
  };
  if (first == nullptr) {
    return name == "lower"   ? string(to_lower(text))
           : name == "strip" ? string(std::string(trim(text)))
           : name == "split" ? strings(split(text, " \t\n"))
                             : unknown();
  }
  const bool has_list = first->is(Kind::List) && !first->is_open;
  const Objects& words = has_list ? first->items : arguments.items;
  const auto is_short = [](const Object* word) {
    return word->is(Kind::Str) && word->text.size() <= kLongestWorkedOn;
  };
  if (!std::ranges::all_of(words, is_short)) return unknown();
  if (name == "startswith" || name == "endswith") {
    return boolean(std::ranges::any_of(words, [&](const Object* word) {
      return name == "startswith" ? text.starts_with(word->text) : text.ends_with(word->text);
    }));
  }
  const auto joined = [&](const std::vector<std::string>& pieces, const std::string& between) {
    std::string all;
    for (const std::string& piece : pieces) {
      charge((between.size() + piece.size()) / sizeof(Object));
      all += (&piece == pieces.data() ? "" : between) + piece;
    }
    return string(all);
  };
  if (name == "join" && has_list) {
    std::vector<std::string> pieces;
    charge(words.size());
    for (const Object* word : words) pieces.push_back(word->text);
    return joined(pieces, text);
  }
  if (has_list || first->text.empty()) return unknown();
  if (name == "split" && words.size() == 1) return strings(cut_at(text, first->text));
  if (name == "replace" && words.size() == 2)
    return joined(cut_at(text, first->text), words[1]->text);
  return unknown();
}

Object* Evaluator::list_method(Object* self, const std::string& name, const Arguments& arguments) {
  if (name == "copy") return list(self->items, self->is_open);
  if (is_among(name, "index count union difference intersection")) return unknown();
  Object* first = arguments.get(0);
  const std::optional<Objects> added = first == nullptr               ? std::nullopt
                                       : is_among(name, "append add") ? Objects{first}
                                       : name == "extend"             ? items_of(first)
                                                                      : std::nullopt;
  Objects& items = changed(self).items;
  if (added) items.insert(items.end(), added->begin(), added->end());
  self->is_open |= !added;
  return added ? none() : unknown();
}

Object* Evaluator::dict_method(Object* self, const std::string& name, const Arguments& arguments) {
  Object* first = arguments.get(0);
  if (name == "copy") return record(Kind::Dict, self->fields, self->is_open);
  if (name == "update") {
    if (first != nullptr) update(self, first);
    update(self, record(Kind::Dict, arguments.keywords, arguments.is_open));
    return none();
  }
  if (is_among(name, "keys values items")) {
    std::optional<Objects> all = items_of(self);
    for (std::size_t i = 0; all && i < all->size() && name != "keys"; ++i) {
      Object* value = self->fields[i].value;
      (*all)[i] = name == "values" ? value : list({(*all)[i], value});
    }
    return all ? list(*all) : unknown();
  }
  const std::optional<std::string> key = first != nullptr ? key_name(*first) : std::nullopt;
  if (!key || !is_among(name, "get pop setdefault")) {
    if (name != "get") update(self, unknown());
    return unknown();
  }
  Object* found = value_of(self->fields, *key);
  Object* otherwise = self->is_open                 ? unknown()
                      : arguments.get(1) != nullptr ? arguments.get(1)
                                                    : none();
  if (name == "pop")
    std::erase_if(changed(self).fields, [&](const Field& field) { return field.name == *key; });
  if (name == "setdefault" && found == nullptr) store_item(self, *first, otherwise, {});
  return found != nullptr ? found : otherwise;
}

}  // namespace dryfit::script
