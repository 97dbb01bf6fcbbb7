#include "sources/python_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"

namespace dryfit {
namespace {

using script::Object;
using script::Site;

// With a capital, and not all capitals as a constant's name is.
bool is_class_name(const std::string& name) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  return !name.empty() && name[0] >= 'A' && name[0] <= 'Z' && std::ranges::any_of(name, is_lower);
}

// Absent where it is not known. A function or a class's instance is given by its name.
std::optional<std::string> text_of_value(const Object& value, bool is_item = false) {
  using enum Object::Kind;
  if (value.is(Bool)) return value.number != 0 ? "true" : "false";
  if (value.is_constant()) return constant_text(value);
  if (value.is(Function)) return value.site.node->text.empty() ? "lambda" : value.site.node->text;
  if (value.is(Instance) && value.parent != nullptr) return value.parent->text;
  if (value.is(List) && !value.is_open && !is_item) {
    std::string all;
    for (const Object* item : value.items) {
      const std::optional<std::string> text = text_of_value(*item, true);
      if (!text || all.size() > kLongestValue) return std::nullopt;
      all += (all.empty() ? "" : ",") + *text;
    }
    return all;
  }
  const std::string name(last_name(value));
  const std::string dotted = dotted_name(value);
  if (dotted == "torch.half") return "float16";
  if (dotted == "torch.float") return "float32";
  if (dotted == "torch." + name) return name;
  if (is_class_name(name) && !dotted.empty()) return name;
  // An instance, or a member of an enumeration.
  const bool is_named = value.is(Call)
                            ? is_class_name(name)
                            : is_among(last_name(value.is(Attribute) ? *value.parent : value),
                                       "TaskType OptimizerNames IntervalStrategy "
                                       "BatchSamplers MultiDatasetBatchSamplers");
  return is_named ? std::optional(name) : std::nullopt;
}

}  // namespace

const Object* library_object(const Object* object) {
  return object != nullptr && object->is(Object::Kind::Instance) && !object->items.empty()
             ? object->items[0]
             : object;
}

std::string quoted(Site site) {
  const std::string_view text = site.text();
  const std::size_t end = text.find_first_of("\r\n");
  return std::string(text.substr(0, end)) + (end == std::string_view::npos ? "" : "...");
}

std::string PythonKeys::place_of(Site site) const {
  return site ? site.place() : job_.source().path;
}

void PythonKeys::add(const std::string& name, const script::Field& field, Site near) {
  const Object& value = *field.value;
  const Site site = field.site ? field.site : near;
  job_.fields[as_name(name)] = field;
  if (value.is(Object::Kind::Dict)) return add_dict(name, value, site, 0);
  const std::optional<std::string> text = text_of_value(value);
  const Origin origin =
      value.flag.empty() || std::ranges::count(job_.execution->flags_read, value.flag) == 0
          ? Origin{Origin::Kind::Recipe, place_of(site)}
          : Origin{Origin::Kind::Launch, line_, value.flag};
  const Site shown = field.site ? field.site : value.site;
  job_.document.add(name,
                    text    ? *text
                    : shown ? '`' + quoted(shown) + '`'
                            : "$" + name,
                    origin, !text);
}

void PythonKeys::add_dict(const std::string& name, const Object& dict, Site near, int depth) {
  constexpr int kDeepest = 4;
  constexpr std::size_t kMostKeys = 10'000;
  job_.takers[as_name(name) + '.'] = &dict;
  if (dict.is_open || depth == kDeepest || job_.fields.size() > kMostKeys)
    return job_.document.add(name + ".others", "not known", {Origin::Kind::Recipe, place_of(near)},
                             true);
  for (const script::Field& entry : dict.fields) {
    const std::string inner = name + '.' + printable(entry.name);
    entry.value->is(Object::Kind::Dict) ? add_dict(inner, *entry.value, near, depth + 1)
                                        : add(inner, entry, near);
  }
}

void PythonKeys::add_text(const std::string& name, std::string_view text, Site site) {
  job_.fields.erase(name);
  job_.document.add(name, text, {Origin::Kind::Recipe, place_of(site)});
}

void PythonKeys::add_call(const std::string& prefix, const Object& call,
                          std::string_view positional, std::string_view skipped) {
  const Object* owner = call.parent->parent;
  // A class's own function, such as from_pretrained, goes by the class.
  const bool is_of_class = owner != nullptr &&
                           is_among(last_name(call), "from_pretrained get_peft_model") &&
                           last_name(*owner) != "peft";
  add_text(prefix.empty() ? "args.class" : prefix + "class",
           is_of_class ? last_name(*owner) : last_name(call), call.site);
  job_.takers[prefix] = &call;
  const Names names = split(positional, " ");
  const bool is_written = call.site && call.site.node->is(script::Node::Kind::Call);
  for (std::size_t i = 0; i < std::min(names.size(), call.items.size()); ++i) {
    const bool has_site = is_written && i + 1 < call.site.node->children.size() &&
                          call.subclass == nullptr && call.flag.empty();
    const Site site = has_site ? Site{call.site.source, &(*call.site.node)[i + 1]} : Site();
    if (names[i] != "-") add(prefix + names[i], {names[i], call.items[i], site}, call.site);
  }
  for (const script::Field& keyword : call.keywords) {
    if (!is_among(keyword.name, skipped)) add(prefix + keyword.name, keyword, call.site);
  }
  if (call.is_open || call.items.size() > names.size()) {
    doubt(last_name(call), call.site,
          fmt::format("{} takes arguments that cannot be known from the text", last_name(call)));
  }
}

void PythonKeys::doubt(std::string_view key, Site site, std::string_view why) {
  const Diagnostic doubt = unsure(Code::NotModelled, printable(key),
                                  fmt::format("{}: {}.", printable(place_of(site)), why));
  const auto is_same = [&](const Diagnostic& old) { return old.is_like(doubt); };
  if (std::ranges::none_of(job_.diagnostics, is_same)) job_.diagnostics.push_back(doubt);
}

void PythonKeys::note(Site site, std::string_view what, Code code) {
  if (std::ranges::count(job_.diagnostics, code, &Diagnostic::code) == 0) {
    job_.diagnostics.push_back(
        dryfit::note(code, fmt::format("{}: {}.", printable(place_of(site)), what)));
  }
}

}  // namespace dryfit
