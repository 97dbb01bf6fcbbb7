#include "trace/pickle.h"

#include <array>
#include <cassert>
#include <utility>

#include "core/error.h"

namespace dryfit {
namespace {

// A snapshot of a million events with deep stacks holds about half as many.
constexpr std::size_t kMostValues = std::size_t{1} << 28;
constexpr std::size_t kMostContainers = std::size_t{1} << 25;
constexpr std::size_t kDeepestNesting = 1000;

// A reader may look at this many items for each byte of the file.
constexpr std::size_t kWorkPerByte = 256;
constexpr std::size_t kTextBytesPerWork = 16;

// Numbered as in Python's pickletools.
enum class Opcode : std::uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Dup = '2',
  Bytes4 = 'B',
  Bytes1 = 'C',
  Float = 'G',
  Int4 = 'J',
  Int1 = 'K',
  Int2 = 'M',
  None = 'N',
  String4 = 'T',
  String1 = 'U',
  Unicode4 = 'X',
  EmptyList = ']',
  Append = 'a',
  Appends = 'e',
  Get1 = 'h',
  Get4 = 'j',
  Put1 = 'q',
  Put4 = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  True = 0x88,
  False = 0x89,
  Long1 = 0x8a,
  Long4 = 0x8b,
  Unicode1 = 0x8c,
  Unicode8 = 0x8d,
  Bytes8 = 0x8e,
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,
  Memoize = 0x94,
  Frame = 0x95,
  ByteArray8 = 0x96,
};

// The opcodes that look up, call or build objects.
constexpr std::string_view kCodeOpcodes = "PQRbcio\x81\x82\x83\x84\x92\x93";

// A text's payload is its length, above its offset.
constexpr int kOffsetBits = 31;
static_assert(Pickle::kMostBytes <= std::size_t{1} << kOffsetBits);
constexpr std::int64_t kPayloadLimit = std::int64_t{1} << 60;

std::size_t length_of(Pickle::Value text) { return text.payload >> kOffsetBits; }
std::size_t offset_of(Pickle::Value text) {
  return text.payload - (length_of(text) << kOffsetBits);
}

[[noreturn]] void unexpected(Pickle::Value value, Pickle::Kind kind) {
  constexpr std::array kNames = {"nothing", "an integer", "text",      "a list",
                                 "a dict",  "a number",   "an integer"};
  throw Error("it has {} where {} belongs", kNames[static_cast<std::size_t>(value.kind)],
              kNames[static_cast<std::size_t>(kind)]);
}

void expect(Pickle::Value value, Pickle::Kind kind) {
  if (value.kind != kind) unexpected(value, kind);
}

}  // namespace

class Pickle::Parser {
 public:
  explicit Parser(Pickle& pickle)
      : bytes_(pickle.bytes_),
        arena_(pickle.arena_),
        containers_(pickle.containers_),
        wide_integers_(pickle.wide_integers_) {}

  [[gnu::flatten]] Value run() {
    if (bytes_.empty()) throw Error("it is empty");
    assert(bytes_.size() <= kMostBytes);
    if (bytes_.size() < 2 || next_opcode() != Opcode::Protocol || bytes_[1] < 2 || bytes_[1] > 5) {
      throw Error("it is not a pickle of protocol 2 to 5");
    }
    skip(1);
    for (Opcode opcode = next_opcode(); opcode != Opcode::Stop; opcode = next_opcode()) {
      step(opcode);
    }
    return stack_[last(1)];
  }

 private:
  // clang-format off
  void step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case Frame: skip(8); return;
      case None: return push({});
      case True: case False: return push({Kind::Integer, opcode == True ? 1 : 0});
      case Int1: return push_unsigned(1);
      case Int2: return push_unsigned(2);
      case Int4: return push_signed(4);
      case Long1: return push_signed(read(1));
      case Long4: return push_signed(read(4));
      case Float: skip(8); return push({Kind::Other});
      case Unicode1: case Bytes1: case String1: return push_text(read(1));
      case Unicode4: case Bytes4: case String4: return push_text(read(4));
      case Unicode8: case Bytes8: case ByteArray8: return push_text(read(8));
      case EmptyDict: return gather(Kind::Dict, last(0));
      case EmptyList: case EmptyTuple: case EmptySet: return gather(Kind::List, last(0));
      case Tuple1: return gather(Kind::List, last(1));
      case Tuple2: return gather(Kind::List, last(2));
      case Tuple3: return gather(Kind::List, last(3));
      case Tuple: case FrozenSet: return gather(Kind::List, close_mark());
      case Append: return extend(Kind::List, last(1));
      case Appends: case AddItems: return extend(Kind::List, close_mark());
      case SetItem: return extend(Kind::Dict, last(2));
      case SetItems: return extend(Kind::Dict, close_mark());
      case Mark: return open_mark();
      case Pop: return stack_.resize(last(1));
      case PopMark: return stack_.resize(close_mark());
      case Dup: return push(stack_[last(1)]);
      case Memoize: return remember(memo_.size());
      case Put1: return remember(read(1));
      case Put4: return remember(read(4));
      case Get1: return recall(read(1));
      case Get4: return recall(read(4));
      default: break;
    }
    if (kCodeOpcodes.find(static_cast<char>(opcode)) == std::string_view::npos) damaged();
    throw Error("it holds Python objects (at byte {}), and loading those would run code", at_ - 1);
  }
  // clang-format on

  [[noreturn]] void damaged() const { throw Error("it is damaged near byte {}", at_); }

  [[noreturn]] void cut_short() const {
    throw Error("it is cut short after {} bytes", bytes_.size());
  }
  [[noreturn]] static void too_many() { throw Error("it holds too many values"); }

  // Returns where the skipped bytes start.
  std::size_t skip(std::uint64_t count) {
    if (count > bytes_.size() - at_) cut_short();
    return std::exchange(at_, at_ + count);
  }

  // A little-endian number of up to 8 bytes.
  std::uint64_t read(std::size_t width) {
    const std::size_t start = skip(width);
    std::uint64_t number = 0;
    for (std::size_t i = width; i-- > 0;) {
      number = number << 8 | static_cast<std::uint8_t>(bytes_[start + i]);
    }
    return number;
  }

  Opcode next_opcode() { return static_cast<Opcode>(bytes_[skip(1)]); }

  void count_value() {
    if (++values_ > kMostValues) too_many();
  }

  void push(Value value) {
    count_value();
    stack_.push_back(value);
  }

  void push_unsigned(std::size_t width) {
    push({Kind::Integer, static_cast<std::int64_t>(read(width))});
  }

  void push_signed(std::uint64_t width) {
    if (width > sizeof(std::int64_t)) {
      skip(width);
      return push({Kind::Other});
    }
    const std::uint64_t sign = width == 0 ? 0 : std::uint64_t{1} << (8 * width - 1);
    const auto number = static_cast<std::int64_t>((read(width) ^ sign) - sign);
    if (number >= -kPayloadLimit && number < kPayloadLimit) return push({Kind::Integer, number});
    push({Kind::WideInteger, std::ssize(wide_integers_)});
    wide_integers_.push_back(number);
  }

  void push_text(std::uint64_t length) {
    const auto start = static_cast<std::int64_t>(skip(length));
    const auto payload = static_cast<std::int64_t>(length << kOffsetBits) + start;
    push(payload < kPayloadLimit ? Value{Kind::Text, payload} : Value{Kind::Other});
  }

  // Where the top `count` values start. They must all lie above the open mark.
  std::size_t last(std::size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) damaged();
    return stack_.size() - count;
  }

  void open_mark() {
    if (marks_.size() == kDeepestNesting) throw Error("it is nested over {} deep", kDeepestNesting);
    marks_.push_back(stack_.size());
  }

  std::size_t close_mark() {
    if (marks_.empty()) damaged();
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  // Replaces the values from `start` up with a container of them.
  void gather(Kind kind, std::size_t start) {
    if (containers_.size() == kMostContainers) too_many();
    const std::span<const Value> items = std::span(stack_).subspan(start);
    containers_.emplace_back(items.begin(), items.end(), &arena_);
    stack_.resize(start);
    push({kind, static_cast<std::int64_t>(containers_.size() - 1)});
  }

  // Moves the values from `start` up into the container below them.
  void extend(Kind kind, std::size_t start) {
    const std::span<const Value> items = std::span(stack_).subspan(start);
    const Value target = stack_[last(items.size() + 1)];
    if (target.kind != kind || (kind == Kind::Dict && items.size() % 2 != 0)) damaged();
    auto& container = containers_[target.payload];
    container.insert(container.end(), items.begin(), items.end());
    stack_.resize(start);
  }

  // Picklers number the memo in order, from 0 or 1. A larger step would only waste memory.
  void remember(std::uint64_t index) {
    count_value();
    if (index > memo_.size() + 1) damaged();
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = stack_[last(1)];
  }

  void recall(std::uint64_t index) {
    if (index >= memo_.size()) damaged();
    push(memo_[index]);
  }

  std::string_view bytes_;
  std::pmr::memory_resource& arena_;
  std::vector<std::pmr::vector<Value>>& containers_;
  std::vector<std::int64_t>& wide_integers_;
  std::size_t at_ = 0;
  std::size_t values_ = 0;
  std::vector<Value> stack_;
  std::vector<Value> memo_;
  std::vector<std::size_t> marks_;
};

Pickle::Pickle(std::string bytes)
    : bytes_(std::move(bytes)), work_left_(kWorkPerByte * bytes_.size()) {
  root_ = Parser(*this).run();
}

std::int64_t Pickle::integer(Value value) const {
  if (value.kind == Kind::WideInteger) return wide_integers_[value.payload];
  expect(value, Kind::Integer);
  return value.payload;
}

std::string_view Pickle::text(Value value) {
  expect(value, Kind::Text);
  charge(length_of(value) / kTextBytesPerWork);
  return std::string_view(bytes_).substr(offset_of(value), length_of(value));
}

std::span<const Pickle::Value> Pickle::list(Value value) {
  if (value.is_none()) return {};
  expect(value, Kind::List);
  charge(containers_[value.payload].size());
  return containers_[value.payload];
}

// The last of equal keys wins, as in Python.
Pickle::Value Pickle::find(Value dict, std::string_view key) {
  if (dict.is_none()) return {};
  expect(dict, Kind::Dict);
  const auto& items = containers_[dict.payload];
  charge(items.size() / 2 + 1);
  for (std::size_t end = items.size(); end > 0; end -= 2) {
    const Value name = items[end - 2];
    if (name.kind == Kind::Text && length_of(name) == key.size() && text(name) == key) {
      return items[end - 1];
    }
  }
  return {};
}

void Pickle::charge(std::size_t work) {
  if (work > work_left_) throw Error("it repeats the same values far more often than a record can");
  work_left_ -= work;
}

}  // namespace dryfit
