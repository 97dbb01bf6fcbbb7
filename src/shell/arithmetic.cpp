#include "shell/arithmetic.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/text.h"

namespace dryfit::shell {
namespace {

struct Operator {
  std::string_view sign;
  int precedence;
};

// A sign comes before those that start it.
constexpr Operator kOperators[] = {{"**", 11}, {"||", 1}, {"&&", 2}, {"==", 6}, {"!=", 6},
                                   {"<<", 8},  {">>", 8}, {"<=", 7}, {">=", 7}, {"|", 3},
                                   {"^", 4},   {"&", 5},  {"<", 7},  {">", 7},  {"+", 9},
                                   {"-", 9},   {"*", 10}, {"/", 10}, {"%", 10}};

Number operate(std::string_view sign, Number left, Number right) {
  if (!left || !right) return std::nullopt;
  const std::int64_t a = *left;
  const std::int64_t b = *right;
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  if (sign == "/" || sign == "%") {
    if (b == 0) return std::nullopt;
    if (b == -1) return sign == "/" ? static_cast<std::int64_t>(0 - x) : 0;
    return sign == "/" ? a / b : a % b;
  }
  if (sign == "**") {
    if (b < 0) return std::nullopt;
    std::uint64_t power = 1;
    for (std::uint64_t base = x, bits = y; bits > 0; bits >>= 1U, base *= base)
      power *= (bits & 1U) != 0 ? base : 1;
    return static_cast<std::int64_t>(power);
  }
  const std::pair<std::string_view, std::uint64_t> results[] = {{"+", x + y},
                                                                {"-", x - y},
                                                                {"*", x * y},
                                                                {"|", x | y},
                                                                {"^", x ^ y},
                                                                {"&", x & y},
                                                                {"==", a == b},
                                                                {"!=", a != b},
                                                                {"<", a < b},
                                                                {">", a > b},
                                                                {"<=", a <= b},
                                                                {">=", a >= b},
                                                                {"<<", x << (y % 64)},
                                                                {">>", a >> (y % 64)},
                                                                {"&&", a != 0 && b != 0},
                                                                {"||", a != 0 || b != 0}};
  for (const auto& [name, result] : results) {
    if (name == sign) return static_cast<std::int64_t>(result);
  }
  return std::nullopt;
}

// 255, 0377, 0xff or 16#ff.
Number literal_number(std::string_view digits) {
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0X")) {
    base = 16;
    digits.remove_prefix(2);
  } else if (const std::size_t hash = digits.find('#'); hash != std::string_view::npos) {
    std::from_chars(digits.data(), digits.data() + hash, base);
    digits.remove_prefix(hash + 1);
  }
  if (base < 2 || base > 36) return std::nullopt;
  std::int64_t number = 0;
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number, base);
  return error == std::errc() && end == last ? Number(number) : std::nullopt;
}

class Calculator {
 public:
  Calculator(const Text& expression, const NumberStore& store, int depth)
      : store_(store), depth_(depth) {
    for (const Letter letter : expression) {
      if (!letter.is('"')) text_ += letter.has(kUnknown) ? kUnknownDigit : letter.c;
    }
  }

  Number whole() {
    if (trim(text_).empty()) return 0;
    const Number result = sequence();
    return broken_ || !rest().empty() ? std::nullopt : result;
  }

 private:
  static constexpr char kUnknownDigit = '\x01';
  static constexpr int kDeepest = 64;

  // Whether the part at hand is evaluated, as after && or ?.
  enum class Live : std::uint8_t { No, Perhaps, Yes };

  struct Place {
    std::string name;
    std::optional<Text> index;
  };

  std::string_view rest() {
    at_ = std::min(text_.find_first_not_of(" \t\n", at_), text_.size());
    return std::string_view(text_).substr(at_);
  }

  bool take(std::string_view token) {
    if (!rest().starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  Number deeper(const std::function<Number()>& part) {
    broken_ |= ++depth_ > kDeepest;
    const Number result = broken_ ? std::nullopt : part();
    --depth_;
    return result;
  }

  Number only_if(Number condition, bool wanted, const std::function<Number()>& part) {
    const Live now = !condition                    ? Live::Perhaps
                     : (*condition != 0) == wanted ? Live::Yes
                                                   : Live::No;
    const Live before = std::exchange(live_, std::min(live_, now));
    const Number result = deeper(part);
    live_ = before;
    return result;
  }

  std::optional<Place> place() {
    if (rest().empty() || !is_variable_name(rest().substr(0, 1))) return std::nullopt;
    Place found;
    while (at_ < text_.size() && is_name_character(text_[at_])) found.name += text_[at_++];
    if (const std::size_t close = rest().starts_with('[') ? rest().find(']') : 0;
        close > 0 && close != std::string_view::npos) {
      const std::string_view index = rest().substr(1, close - 1);
      found.index = text_of(index, index.find(kUnknownDigit) == std::string::npos ? 0 : kUnknown);
      at_ += close + 1;
    }
    return found;
  }

  Number read(const Place& from) {
    if (live_ == Live::No) return 0;
    return deeper(
        [&] { return Calculator(store_.read(from.name, from.index), store_, depth_).whole(); });
  }

  Number write(const Place& to, Number value) {
    if (live_ != Live::No)
      store_.write(to.name, to.index, live_ == Live::Yes ? value : std::nullopt);
    return value;
  }

  Number sequence() {
    Number result = assignment();
    while (take(",")) result = assignment();
    return result;
  }

  Number assignment() {
    const std::size_t start = at_;
    if (const std::optional<Place> target = place()) {
      const auto value = [&] { return deeper([&] { return assignment(); }); };
      if (!rest().starts_with("==") && take("=")) return write(*target, value());
      for (const std::string sign : {"+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^"}) {
        if (!take(sign + '=')) continue;
        const Number old = read(*target);
        return write(*target, operate(sign, old, value()));
      }
    }
    at_ = start;
    const Number condition = binary(1);
    if (!take("?")) return condition;
    const Number yes = only_if(condition, true, [&] { return sequence(); });
    broken_ |= !take(":");
    const Number no = only_if(condition, false, [&] { return assignment(); });
    return !condition ? std::nullopt : *condition != 0 ? yes : no;
  }

  Number binary(int least) {
    Number left = unary();
    for (;;) {
      const auto* next = std::ranges::find_if(
          kOperators, [&](const Operator& one) { return rest().starts_with(one.sign); });
      if (broken_ || next == std::end(kOperators) || next->precedence < least) return left;
      take(next->sign);
      const auto right = [&] { return binary(next->precedence + (next->sign == "**" ? 0 : 1)); };
      if (next->sign != "&&" && next->sign != "||") {
        left = operate(next->sign, left, deeper(right));
        continue;
      }
      const bool needs = next->sign == "&&";
      const Number other = only_if(left, needs, right);
      left = operate(next->sign, left, left && (*left != 0) != needs ? 0 : other);
    }
  }

  Number unary() {
    const auto operand = [&] { return deeper([&] { return unary(); }); };
    for (const std::string sign : {"+", "-"}) {
      const std::size_t start = at_;
      if (const std::optional<Place> target = take(sign + sign) ? place() : std::nullopt)
        return write(*target, operate(sign, read(*target), 1));
      at_ = start;
      if (take(sign)) return operate(sign, 0, operand());
    }
    if (take("!")) return operate("==", operand(), 0);
    if (take("~")) return operate("^", operand(), -1);
    if (take("(")) {
      const Number inner = deeper([&] { return sequence(); });
      broken_ |= !take(")");
      return inner;
    }
    if (const std::optional<Place> source = place()) {
      const Number value = read(*source);
      if (take("++")) write(*source, operate("+", value, 1));
      if (take("--")) write(*source, operate("-", value, 1));
      return value;
    }
    const std::size_t start = at_;
    while (at_ < text_.size() &&
           (is_name_character(text_[at_]) || text_[at_] == '#' || text_[at_] == kUnknownDigit))
      ++at_;
    broken_ |= at_ == start;
    return literal_number(std::string_view(text_).substr(start, at_ - start));
  }

  const NumberStore& store_;
  std::string text_;
  std::size_t at_ = 0;
  int depth_;
  bool broken_ = false;
  Live live_ = Live::Yes;
};

}  // namespace

Number calculate(const Text& expression, const NumberStore& store) {
  return Calculator(expression, store, 0).whole();
}

}  // namespace dryfit::shell
