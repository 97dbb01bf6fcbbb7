#pragma once

// Reads the data in a Python pickle (protocols 2 to 5) and never runs anything: a pickle that names
// a class or a function is refused.
//
// A pickle can share one value many times over, or hold a list inside itself. Values therefore
// refer to containers by index and are never copied out, and nothing here recurses. Looking into
// values is metered too, so a small file cannot keep its reader busy for long.

#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit {

class Pickle {
 public:
  // Tuples and sets read as lists, bytes as text, and booleans as integers. Floats and integers
  // beyond 64 bits are Other. A wide integer is too large for a payload.
  enum class Kind : std::uint64_t { None, Integer, Text, List, Dict, Other, WideInteger };

  // Eight bytes, since a large snapshot has tens of millions.
  struct Value {
    Value(Kind its_kind = Kind::None, std::int64_t its_payload = 0)
        : kind(its_kind), payload(its_payload) {}

    Kind kind : 3;
    std::int64_t payload : 61;  // an integer, a text's offset and length, or an index

    bool operator==(const Value&) const = default;  // as Python's `is`
    bool is_none() const { return kind == Kind::None; }
  };

  static constexpr std::size_t kMostBytes = std::size_t{1} << 31;

  // Takes at most kMostBytes. Errors from here and below are clauses, for the caller to put after
  // the file's name.
  explicit Pickle(std::string bytes);

  Value root() const { return root_; }

  // These throw on a value of another kind. None reads as an empty list or dict.
  std::int64_t integer(Value value) const;
  std::string_view text(Value value);
  std::span<const Value> list(Value value);
  Value find(Value dict, std::string_view key);  // None if it is absent

 private:
  class Parser;

  void charge(std::size_t work);

  std::string bytes_;
  std::pmr::monotonic_buffer_resource arena_;
  std::vector<std::pmr::vector<Value>> containers_;  // a dict alternates keys and values
  std::vector<std::int64_t> wide_integers_;
  Value root_;
  std::size_t work_left_;
};

}  // namespace dryfit
