#include "program/builtins.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/text.h"

namespace dryfit::program {
namespace {

using sim::List;
using sim::Value;
using Operands = std::span<const Value>;

bool is_whole(const Value& value) { return value.as<std::int64_t>() || value.as<bool>(); }
bool is_number(const Value& value) { return is_whole(value) || value.as<double>(); }

std::int64_t whole(double number) {
  if (!(std::abs(number) <= static_cast<double>(kLargestTotal))) throw_too_large();
  return static_cast<std::int64_t>(number);
}

std::int64_t floor_divided(std::int64_t a, std::int64_t b) {
  if (b == 0) throw Error("a size is divided by 0");
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

double real_arithmetic(std::string_view sign, double a, double b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "**") return std::pow(a, b);
  if (b == 0) throw Error("a number is divided by 0");
  if (sign == "/") return a / b;
  return sign == "//" ? std::floor(a / b) : a - b * std::floor(a / b);
}

Value whole_arithmetic(std::string_view sign, std::int64_t a, std::int64_t b) {
  if (std::max(a, b) > kLargestTotal || std::min(a, b) < -kLargestTotal) throw_too_large();
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return checked_mul(a, b);
  if (sign == "//") return floor_divided(a, b);
  if (sign == "%") return a - b * floor_divided(a, b);
  const double real = real_arithmetic(sign, static_cast<double>(a), static_cast<double>(b));
  return sign == "**" && b >= 0 ? Value(whole(real)) : Value(real);
}

List repeated(const List& values, std::int64_t times) {
  if (times > kLongestList || std::ssize(values) * times > kLongestList) throw_too_large();
  List all;
  for (; times > 0; --times) all.insert(all.end(), values.begin(), values.end());
  return all;
}

List joined(List first, const List& second) {
  if (std::ssize(first) + std::ssize(second) > kLongestList) throw_too_large();
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::int64_t length_of(const Value& values) {
  return values.as<List>() ? std::ssize(values.list()) : std::ssize(values.text());
}

List sliced(const List& values, const sim::Slice& slice) {
  if (slice.step <= 0) throw Error("a list is read backwards");
  const std::int64_t size = std::ssize(values);
  const auto within = [size](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size);
  };
  List part;
  const std::int64_t step = std::min(slice.step, size + 1);
  for (auto at = within(slice.start.value_or(0)); at < within(slice.stop.value_or(size));
       at += step) {
    part.push_back(values[at]);
  }
  return part;
}

List::const_iterator find_in(const List& values, const Value& wanted) {
  return std::ranges::find_if(values, [&](const Value& each) { return are_equal(each, wanted); });
}

template <typename Order>
Value extreme(Operands given) {
  const Operands values = given.size() == 1 ? Operands(given[0].list()) : given;
  if (values.empty()) throw Error("a list is empty");
  return *std::ranges::min_element(values, Order(), &Value::number);
}

Value folded(std::string_view sign, std::int64_t start, const List& values) {
  Value result = start;
  for (const Value& each : values) result = arithmetic(sign, result, each);
  return result;
}

Value distinct(Operands given) {
  List values = given[0].list();
  std::ranges::sort(values, {}, [](const Value& each) {
    return is_number(each) ? std::pair(each.number(), std::string_view())
                           : std::pair(0.0, each.text());
  });
  values.erase(std::unique(values.begin(), values.end(), are_equal), values.end());
  return values;
}

Value split_text(Operands given) {
  std::string_view rest = given[0].text();
  const std::string_view separator = given[1].text();
  List parts;
  for (std::size_t at = 0; !separator.empty() && (at = rest.find(separator)) != rest.npos;) {
    parts.emplace_back(rest.substr(0, at));
    rest.remove_prefix(at + separator.size());
  }
  parts.emplace_back(rest);
  return parts;
}

// kv_sharing_modes: the last layers reuse the keys of the last earlier layer of their type.
Value kv_sharing(Operands given) {
  const List& types = given[0].list();
  const std::int64_t own = std::ssize(types) - std::min(given[1].integer_or(0), kLongestList);
  List modes(types.size());
  List stored;
  for (std::int64_t at = std::ssize(types) - 1; at >= 0; --at) {
    if (at >= own) {
      modes[at] = std::string_view("reuse");
    } else if (find_in(stored, types[at]) == stored.end()) {
      stored.push_back(types[at]);
      modes[at] = std::string_view("store");
    }
  }
  return modes;
}

// clang-format off
constexpr std::array kBuiltins = {
    Builtin{"has", 1, nullptr},
    Builtin{"get", 2, nullptr},
    Builtin{"layer", 4, nullptr},
    Builtin{"is_dict", 1, nullptr},
    Builtin{"merged", 2, nullptr},
    Builtin{"collected", 0, nullptr},
    Builtin{"lower", 1, nullptr},
    Builtin{"none", 1, nullptr},
    Builtin{"is_list", 1, nullptr},
    Builtin{"is_text", 1, [](Operands x) -> Value { return x[0].as<std::string_view>() != nullptr; }},
    Builtin{"is_integer", 1, [](Operands x) -> Value { return is_whole(x[0]); }},
    Builtin{"is_float", 1, [](Operands x) -> Value { return x[0].as<DType>() ? is_floating(x[0].dtype()) : x[0].as<double>() != nullptr; }},
    Builtin{"is_bool", 1, [](Operands x) -> Value { return x[0].as<bool>() != nullptr; }},
    Builtin{"int", 1, [](Operands x) -> Value { return is_whole(x[0]) ? x[0].integer() : whole(x[0].number()); }},
    Builtin{"float", 1, [](Operands x) -> Value { return x[0].number(); }},
    Builtin{"abs", 1, [](Operands x) { return x[0].number() < 0 ? arithmetic("-", std::int64_t{0}, x[0]) : x[0]; }},
    Builtin{"round", 1, [](Operands x) -> Value { return whole(std::nearbyint(x[0].number())); }},
    Builtin{"ceil", 1, [](Operands x) -> Value { return whole(std::ceil(x[0].number())); }},
    Builtin{"floor", 1, [](Operands x) -> Value { return whole(std::floor(x[0].number())); }},
    Builtin{"sqrt", 1, [](Operands x) -> Value { return std::sqrt(x[0].number()); }},
    Builtin{"exp", 1, [](Operands x) -> Value { return std::exp(x[0].number()); }},
    Builtin{"log2", 1, [](Operands x) -> Value { return std::log2(x[0].number()); }},
    Builtin{"log", 1, [](Operands x) -> Value { return std::log(x[0].number()) / (x.size() > 1 ? std::log(x[1].number()) : 1); }},
    Builtin{"pow", 2, [](Operands x) -> Value { return std::pow(x[0].number(), x[1].number()); }},
    Builtin{"min", 1, extreme<std::less<>>},
    Builtin{"max", 1, extreme<std::greater<>>},
    Builtin{"sum", 1, [](Operands x) { return folded("+", 0, x[0].list()); }},
    Builtin{"prod", 1, [](Operands x) { return folded("*", 1, x[0].list()); }},
    Builtin{"len", 1, [](Operands x) -> Value { return length_of(x[0]); }},
    Builtin{"distinct", 1, distinct},
    Builtin{"split", 2, split_text},
    Builtin{"kv_sharing", 2, kv_sharing},
    Builtin{"contains", 2, [](Operands x) -> Value {
      if (!x[0].as<List>()) return x[0].text().find(x[1].text()) != std::string_view::npos;
      return find_in(x[0].list(), x[1]) != x[0].list().end();
    }},
    Builtin{"index", 2, [](Operands x) -> Value {
      const auto found = find_in(x[0].list(), x[1]);
      if (found == x[0].list().end()) throw Error("{} is not in the list", shown(x[1]));
      return std::int64_t{found - x[0].list().begin()};
    }},
    Builtin{"renamed_layers", 1, [](Operands x) -> Value {
      List types = x[0].list();
      for (Value& type : types) type = current_layer_type(type.text());
      return types;
    }},
};
// clang-format on

}  // namespace

const Builtin* find_builtin(std::string_view name) {
  const auto* found = std::ranges::find(kBuiltins, name, &Builtin::name);
  return found != kBuiltins.end() ? found : nullptr;
}

Value arithmetic(std::string_view sign, const Value& a, const Value& b) {
  if (sign == "==") return are_equal(a, b);
  if (sign == "<") return a.number() < b.number();
  if (sign == "<=") return a.number() <= b.number();
  if (sign == ">") return a.number() > b.number();
  if (sign == ">=") return a.number() >= b.number();
  if (is_whole(a) && is_whole(b)) return whole_arithmetic(sign, a.integer(), b.integer());
  if (sign == "+" && a.as<List>()) return joined(a.list(), b.list());
  if (sign == "*" && a.as<List>()) return repeated(a.list(), b.integer());
  if (sign == "*" && b.as<List>()) return repeated(b.list(), a.integer());
  return real_arithmetic(sign, a.number(), b.number());
}

Value item_of(const Value& values, const Value& place) {
  if (const auto* slice = place.as<sim::Slice>()) return sliced(values.list(), *slice);
  const std::int64_t size = length_of(values);
  const std::int64_t at = place.integer() + (place.integer() < 0 ? size : 0);
  if (at < 0 || at >= size) throw Error("a list of {} has no entry {}", size, place.integer());
  return values.as<List>() ? values.list()[at] : Value(values.text().substr(at, 1));
}

bool is_true(const Value& value) {
  if (is_number(value)) return value.number() != 0;
  if (value.as<List>() || value.as<std::string_view>()) return length_of(value) > 0;
  return !value.is_none();
}

bool are_equal(const Value& a, const Value& b) {
  if (is_number(a) && is_number(b)) return a.number() == b.number();
  if (a.index() != b.index()) return false;
  if (a.as<List>()) return std::ranges::equal(a.list(), b.list(), are_equal);
  if (a.as<DType>()) return a.dtype() == b.dtype();
  return a.as<std::string_view>() ? a.text() == b.text() : a.is_none();
}

std::string shown(const Value& value) {
  if (value.is_none()) return "null";
  if (const auto* flag = value.as<bool>()) return *flag ? "true" : "false";
  if (is_number(value)) return fmt::format("{}", value.number());
  if (value.as<DType>()) return std::string(name_of(value.dtype()));
  if (value.as<std::string_view>()) return fmt::format("\"{}\"", printable(value.text()));
  if (!value.as<List>()) return "a tensor";
  std::vector<std::string> items;
  for (const Value& each : value.list()) items.push_back(shown(each));
  return printable(fmt::format("[{}]", fmt::join(items, ", ")));
}

std::string_view current_layer_type(std::string_view type) {
  if (type == "mamba") return "linear_attention";
  if (type == "attention") return "full_attention";
  const bool is_indexed = type == "deepseek_sparse_attention" || type == "qwen_sparse_attention" ||
                          type == "minimax_m3_sparse";
  return is_indexed ? "indexed_attention" : type;
}

}  // namespace dryfit::program
