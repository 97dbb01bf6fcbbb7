#pragma once

// An argument or a result of an operator, as Python has it.

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "core/error.h"
#include "sim/tensor.h"

namespace dryfit::sim {

struct Slice {
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
};
struct Ellipsis {};

struct Value;
using List = std::vector<Value>;  // a tuple too

// std::monostate is None. A text outlives the simulation.
struct Value : std::variant<std::monostate, bool, std::int64_t, double, DType, std::string_view,
                            Slice, Ellipsis, Tensor, List> {
  using variant::variant;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  // An absent tensor is None too.
  bool is_none() const { return index() == 0 || (as<Tensor>() != nullptr && !*as<Tensor>()); }

  // Each throws an Error where the value is of another kind.
  template <typename T>
  const T& get(std::string_view kind) const {
    const T* held = as<T>();
    if (held == nullptr || is_none()) throw Error("expected {}", kind);
    return *held;
  }
  const Tensor& tensor() const { return get<Tensor>("a tensor"); }
  const List& list() const { return get<List>("a list"); }
  DType dtype() const { return get<DType>("a dtype"); }
  std::string_view text() const { return get<std::string_view>("a text"); }
  std::int64_t integer() const {
    return as<bool>() != nullptr ? std::int64_t{*as<bool>()} : get<std::int64_t>("an integer");
  }
  double number() const {
    return as<double>() != nullptr ? *as<double>() : static_cast<double>(integer());
  }

  Tensor tensor_or_none() const { return is_none() ? Tensor() : tensor(); }
  std::int64_t integer_or(std::int64_t usual) const { return is_none() ? usual : integer(); }
};

}  // namespace dryfit::sim
