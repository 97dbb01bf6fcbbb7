#pragma once

// The shell's state on every path through a script at once.
//
// A variable is a tree: a value, or a condition with a tree for each outcome. A statement runs
// inside explore(). When it reads a tree, or makes a test that cannot be decided, it assumes that
// the condition holds. Afterwards its writes are undone, it runs again with the other outcome, and
// the two sets of writes are merged into trees. So a statement runs once for each path that *it*
// can tell apart, and forty branches that set forty variables cost eighty runs. The exit status and
// a pending `break` are variables too, so the interpreter is written as if all were known.
//
// Past kMostValues, a variable's values are blurred into one: what they all start with, and then
// something unknown. Likewise for what a statement reads once it has run that often. Nothing is
// lost silently, since an unknown word that matters makes the answer unsure.

#include <functional>
#include <map>
#include <memory>

#include "shell/letters.h"

namespace dryfit::shell {

struct Node;

inline constexpr int kMostValues = 64;

// Shorter keys first, which sorts an array's indices as numbers.
struct KeyOrder {
  bool operator()(const std::string& a, const std::string& b) const {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  }
};

struct Value {
  enum class State : std::uint8_t { Inherited, Unset, Set };

  State state = State::Inherited;               // which is to say unknown
  std::map<std::string, Text, KeyOrder> items;  // a plain variable has the one key "0"
  std::int64_t number = 0;                      // for the shell's own state
  const Node* function = nullptr;

  static Value of(Text text);
  static Value list(Texts texts);
  static Value count(std::int64_t number) { return {.state = State::Set, .number = number}; }
  bool is_set() const { return state == State::Set; }
  Text first() const;
  Texts texts() const;
  bool operator==(const Value&) const = default;
};

// The shell's own state has names that no variable can have.
inline const std::string kStatus = "?";
inline const std::string kFlow = "!flow";
inline const std::string kArguments = "@";
inline const std::string kInput = "!input";
inline const std::string kOutput = "!output";
enum class Flow : std::uint8_t { Onward, Break, Continue, Return, Exit };

// As against a status, an attribute or a function.
bool holds_text(const std::string& name);

// Thrown when a script has taken more work than any real one does.
struct TooMuchWork {};

class Paths {
 public:
  struct Choice;
  using Tree = std::shared_ptr<const Choice>;  // null for a variable that was never set

  void explore(const std::function<void()>& statement);
  // Equal keys are one condition, with one outcome on a path.
  bool decide(const std::string& key);

  Value get(const std::string& name);
  std::int64_t number(const std::string& name) { return get(name).number; }
  void set(const std::string& name, Value value);
  // Gives a status that is 0 or 1, and leaves it to whoever reads it to try both.
  void set_unknown_status(const std::string& key);

  // These decide nothing.
  Tree tree(const std::string& name) const;
  void put(const std::string& name, Tree tree);
  std::vector<Value> possible(const Tree& tree) const;
  std::vector<std::string> names() const;
  // Runs `reader` once, with every variable that has several values blurred.
  void roughly(const std::function<void()>& reader);

  // Runs `part` and undoes its writes, which it returns.
  using Writes = std::map<std::string, Tree>;
  Writes isolate(const std::function<void()>& part);
  // A path that exits is not merged but dropped. This counts them.
  std::int64_t exits() const { return exits_; }

  // In characters handled, or their like.
  void charge(std::size_t work);

 private:
  enum class Outcome : std::uint8_t { Open, Yes, No };

  int condition(const std::string& key);
  bool assume(int condition);
  Outcome outcome(int condition) const;
  Tree narrow(Tree tree) const;
  Writes undo(std::size_t mark);
  Writes backtrack(const std::function<void()>& statement, std::size_t mark, std::size_t first);
  Writes merge(int condition, Writes yes, Writes no);
  Tree choose(const std::string& name, int condition, Tree yes, Tree no);
  Value blur(const std::string& name, const Tree& tree);

  std::map<std::string, Tree> variables_;
  std::vector<std::pair<std::string, Tree>> journal_;  // what each write replaced
  std::map<std::string, int> conditions_;
  std::vector<Outcome> outcomes_;  // by condition
  std::vector<int> assumed_;
  int runs_ = 0;  // of the statement at hand
  std::int64_t exits_ = 0;
  std::size_t work_ = 0;
};

// The key of the condition that this text is empty.
std::string emptiness_of(const Text& text);
// Stands for the text in a key. Two `$(date)` may differ, but `${A}` is `$A`.
std::string identity_of(const Text& text);

}  // namespace dryfit::shell
