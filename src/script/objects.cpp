#include "script/objects.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/text.h"

namespace dryfit::script {
namespace {

// A class's instance, by the custom that its name has a capital.
bool is_constructed(const Object& term) {
  const std::string_view name = last_name(term);
  return term.is(Object::Kind::Call) && !name.empty() &&
         (std::isupper(static_cast<unsigned char>(name[0])) != 0 || name == "from_pretrained");
}

// Of `torch.half` and `torch.float16` alike. Empty for what is no dtype.
std::string dtype_name(const Object& term) {
  const std::string name = dotted_name(term);
  return name == "torch.half"    ? "torch.float16"
         : name == "torch.float" ? "torch.float32"
         : is_among(name, "torch.float16 torch.bfloat16 torch.float32 torch.uint8") ? name
                                                                                    : "";
}

template <typename Question>
std::optional<bool> agreed(const Object& unknown, Question ask) {
  if (unknown.items.empty()) return std::nullopt;
  const std::optional<bool> first = ask(*unknown.items.front());
  const auto agrees = [&](const Object* option) { return ask(*option) == first; };
  return std::ranges::all_of(unknown.items, agrees) ? first : std::nullopt;
}

}  // namespace

const Field* find_field(const Fields& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

Object* value_of(const Fields& fields, std::string_view name) {
  const Field* found = find_field(fields, name);
  return found == nullptr ? nullptr : found->value;
}

void put_field(Fields& fields, Field field) {
  const auto found = std::ranges::find(fields, field.name, &Field::name);
  (found == fields.end() ? fields.emplace_back() : *found) = std::move(field);
}

Object* argument_of(const Object& call, std::size_t position, std::string_view names) {
  if (position < call.items.size()) return call.items[position];
  const auto found = std::ranges::find_if(
      call.keywords, [&](const Field& keyword) { return is_among(keyword.name, names); });
  return found == call.keywords.end() ? nullptr : found->value;
}

std::string dotted_name(const Object& term) {
  std::string rest;
  const Object* part = &term;
  for (; part->is(Object::Kind::Attribute); part = part->parent) rest.insert(0, '.' + part->text);
  return part->is(Object::Kind::Import) ? part->text + rest : "";
}

std::string_view last_name(const Object& term) {
  const Object& named = term.is(Object::Kind::Call) ? *term.parent : term;
  if (!named.is(Object::Kind::Import) && !named.is(Object::Kind::Attribute)) return {};
  return std::string_view(named.text).substr(named.text.rfind('.') + 1);
}

std::optional<bool> truth_of(const Object& object) {
  using enum Object::Kind;
  if (object.is(Unknown)) return agreed(object, truth_of);
  if (object.is_constant()) return object.number != 0 || !object.text.empty();
  if (object.is(List) || object.is(Dict))
    return object.is_open ? std::nullopt
                          : std::optional(!object.items.empty() || !object.fields.empty());
  if (!object.is_term() || is_constructed(object) || !dtype_name(object).empty()) return true;
  return std::nullopt;
}

std::optional<bool> are_equal(const Object& one, const Object& other) {
  using enum Object::Kind;
  if (one.is(Unknown))
    return agreed(one, [&](const Object& option) { return are_equal(option, other); });
  if (other.is(Unknown)) return are_equal(other, one);
  if (&one == &other) return true;
  if (one.is_number() && other.is_number()) return one.number == other.number;
  if (one.is_constant() && other.is_constant())
    return one.kind == other.kind && one.text == other.text;
  if (!dtype_name(one).empty() && !dtype_name(other).empty())
    return dtype_name(one) == dtype_name(other);
  if (one.is(List) && other.is(List) && !one.is_open && !other.is_open) {
    const auto is_flat = [](const Object& list) {
      return std::ranges::all_of(list.items, &Object::is_constant);
    };
    if (!is_flat(one) || !is_flat(other)) return std::nullopt;
    return std::ranges::equal(one.items, other.items, [](const Object* a, const Object* b) {
      return are_equal(*a, *b) == true;
    });
  }
  const auto is_no_constant = [](const Object& object) {
    return !object.is_constant() && (!object.is_term() || truth_of(object) == true);
  };
  if ((one.is_constant() && is_no_constant(other)) || (other.is_constant() && is_no_constant(one)))
    return false;
  return std::nullopt;
}

std::string constant_text(const Object& constant) {
  using enum Object::Kind;
  if (constant.is(Bool)) return constant.number != 0 ? "True" : "False";
  if (constant.is(Int)) return std::to_string(static_cast<std::int64_t>(constant.number));
  if (!constant.is(Float)) return constant.is(None) ? "None" : constant.text;
  const std::string text = fmt::format("{}", constant.number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace dryfit::script
