#include "shell/paths.h"

#include <algorithm>
#include <utility>

namespace dryfit::shell {

struct Paths::Choice {
  Value value;
  int condition = -1;  // none for a leaf
  Tree yes;
  Tree no;
  std::int64_t leaves = 1;
};

namespace {

using Tree = Paths::Tree;

// Under a second, and many times what a sweep of 256 launches takes.
constexpr std::size_t kMostWork = 24'000'000;
constexpr std::size_t kWorkOfAStep = 16;
constexpr std::size_t kMostAssumed = 512;

Tree leaf(Value value) { return std::make_shared<Paths::Choice>(Paths::Choice{std::move(value)}); }
bool is_leaf(const Tree& tree) { return !tree || tree->condition < 0; }
std::int64_t leaves_of(const Tree& tree) { return tree ? tree->leaves : 1; }

Tree fork(int condition, Tree yes, Tree no) {
  const std::int64_t leaves = std::min<std::int64_t>(leaves_of(yes) + leaves_of(no), 1 << 30);
  return std::make_shared<Paths::Choice>(
      Paths::Choice{{}, condition, std::move(yes), std::move(no), leaves});
}

bool is_same(const Tree& a, const Tree& b) {
  if (a == b) return true;
  return a && b && a->condition == b->condition && a->leaves == b->leaves &&
         a->leaves <= kMostValues && a->value == b->value && is_same(a->yes, b->yes) &&
         is_same(a->no, b->no);
}

std::size_t size_of(const Value& value) {
  std::size_t size = kWorkOfAStep / 4;
  for (const auto& [key, text] : value.items) size += kWorkOfAStep + text.size();
  return size;
}

std::string fact_about(int condition) { return "!fact " + std::to_string(condition); }

}  // namespace

bool holds_text(const std::string& name) {
  return is_variable_name(name) || name == kArguments || name == kOutput || name == kInput;
}

Value Value::of(Text text) {
  Value value = {.state = State::Set};
  value.items.emplace("0", std::move(text));
  return value;
}

Value Value::list(Texts texts) {
  Value value = {.state = State::Set};
  for (Text& text : texts) value.items.emplace(std::to_string(value.items.size()), std::move(text));
  return value;
}

Text Value::first() const {
  const auto found = items.find("0");
  return found == items.end() ? Text{} : found->second;
}

Texts Value::texts() const {
  Texts all;
  all.reserve(items.size());
  for (const auto& [key, text] : items) all.push_back(text);
  return all;
}

void Paths::explore(const std::function<void()>& statement) {
  charge(kWorkOfAStep);
  const std::size_t mark = journal_.size();
  const std::size_t first = assumed_.size();
  const int outer_runs = std::exchange(runs_, 1);
  statement();
  if (assumed_.size() > first) {
    for (auto& [name, tree] : backtrack(statement, mark, first)) put(name, std::move(tree));
  }
  runs_ = outer_runs;
}

// The statement has just run. Tries the other outcome of each condition that it assumed.
Paths::Writes Paths::backtrack(const std::function<void()>& statement, std::size_t mark,
                               std::size_t first) {
  Writes writes = undo(mark);
  while (assumed_.size() > first) {
    const int last = assumed_.back();
    const std::size_t fixed = assumed_.size();
    outcomes_[last] = Outcome::No;
    ++runs_;
    statement();
    Writes other = backtrack(statement, mark, fixed);
    outcomes_[last] = Outcome::Open;
    assumed_.pop_back();
    writes = merge(last, std::move(writes), std::move(other));
  }
  return writes;
}

Paths::Writes Paths::undo(std::size_t mark) {
  Writes writes;
  for (; journal_.size() > mark; journal_.pop_back()) {
    auto& [name, before] = journal_.back();
    writes.emplace(name, std::exchange(variables_[name], std::move(before)));
  }
  return writes;
}

Paths::Writes Paths::isolate(const std::function<void()>& part) {
  const std::size_t mark = journal_.size();
  part();
  return undo(mark);
}

Paths::Writes Paths::merge(int condition, Writes yes, Writes no) {
  const auto exits = [](const Writes& writes) {
    const auto flow = writes.find(kFlow);
    return flow != writes.end() && flow->second && is_leaf(flow->second) &&
           flow->second->value.number == static_cast<std::int64_t>(Flow::Exit);
  };
  if (exits(yes) != exits(no)) {
    ++exits_;
    const Outcome left = exits(yes) ? Outcome::No : Outcome::Yes;
    Writes& kept = left == Outcome::Yes ? yes : no;
    kept[fact_about(condition)] = leaf(Value::count(static_cast<std::int64_t>(left)));
    return std::move(kept);
  }
  for (const auto& [name, written] : no) yes.try_emplace(name, tree(name));
  for (auto& [name, written] : yes) {
    const auto other = no.find(name);
    written = choose(name, condition, written, other != no.end() ? other->second : tree(name));
  }
  return yes;
}

Tree Paths::choose(const std::string& name, int condition, Tree yes, Tree no) {
  charge(kWorkOfAStep);
  outcomes_[condition] = Outcome::Yes;
  yes = narrow(std::move(yes));
  outcomes_[condition] = Outcome::No;
  no = narrow(std::move(no));
  outcomes_[condition] = Outcome::Open;
  if (is_same(yes, no)) return yes;
  // `[ -z "$A" ] && A=4` is `${A:=4}` spelled out.
  if (const auto empty = conditions_.find(emptiness_of(text_of('$' + name, kUnknown | kAbsent)));
      !no && empty != conditions_.end() && empty->second == condition)
    return yes;
  Tree both = fork(condition, std::move(yes), std::move(no));
  if (both->leaves <= kMostValues) return both;
  if (name == kStatus) {
    return fork(this->condition("status " + std::to_string(conditions_.size())),
                leaf(Value::count(0)), leaf(Value::count(1)));
  }
  return holds_text(name) ? leaf(blur(name, both)) : both;
}

Value Paths::blur(const std::string& name, const Tree& tree) {
  const std::vector<Value> values = possible(tree);
  if (values.size() == 1) return values.front();
  Texts common = values.front().texts();
  bool is_list = false;
  for (const Value& value : values) {
    charge(size_of(value));
    is_list |= value.items.size() > 1 || name == kArguments;
  }
  for (const Value& value : values) {
    const Texts texts = value.texts();
    if (is_list) {
      common.erase(std::ranges::mismatch(common, texts).in1, common.end());
    } else {
      common.resize(1);
      common[0].erase(std::ranges::mismatch(common[0], value.first()).in1, common[0].end());
    }
  }
  Text unknown = text_of('$' + name, kUnknown | kSplits);
  // Two blurred values are not the same unknown.
  unknown.front().at = -2 - static_cast<std::int32_t>(tree->condition);
  append(is_list ? common.emplace_back() : common.front(), unknown);
  return Value::list(std::move(common));
}

int Paths::condition(const std::string& key) {
  charge(key.size());
  const auto [found, is_new] = conditions_.try_emplace(key, static_cast<int>(outcomes_.size()));
  if (is_new) outcomes_.push_back(Outcome::Open);
  return found->second;
}

Paths::Outcome Paths::outcome(int condition) const {
  if (outcomes_[condition] != Outcome::Open || exits_ == 0) return outcomes_[condition];
  Tree fact = tree(fact_about(condition));
  while (!is_leaf(fact) && outcomes_[fact->condition] != Outcome::Open)
    fact = outcomes_[fact->condition] == Outcome::Yes ? fact->yes : fact->no;
  return fact && is_leaf(fact) ? static_cast<Outcome>(fact->value.number) : Outcome::Open;
}

bool Paths::assume(int condition) {
  if (const Outcome settled = outcome(condition); settled != Outcome::Open)
    return settled == Outcome::Yes;
  if (assumed_.size() >= kMostAssumed) throw TooMuchWork();
  charge(kWorkOfAStep);
  assumed_.push_back(condition);
  outcomes_[condition] = Outcome::Yes;
  return true;
}

bool Paths::decide(const std::string& key) { return assume(condition(key)); }

Tree Paths::narrow(Tree tree) const {
  while (!is_leaf(tree)) {
    const Outcome settled = outcome(tree->condition);
    if (settled == Outcome::Open) break;
    tree = settled == Outcome::Yes ? tree->yes : tree->no;
  }
  return tree;
}

Value Paths::get(const std::string& name) {
  Tree found = narrow(tree(name));
  if (!is_leaf(found) && runs_ >= kMostValues && holds_text(name)) return blur(name, found);
  while (!is_leaf(found)) found = assume(found->condition) ? found->yes : found->no;
  if (!found) return {};
  charge(size_of(found->value));
  return found->value;
}

void Paths::set(const std::string& name, Value value) {
  charge(size_of(value));
  put(name, leaf(std::move(value)));
}

void Paths::set_unknown_status(const std::string& key) {
  put(kStatus, fork(condition(key), leaf(Value::count(0)), leaf(Value::count(1))));
}

Tree Paths::tree(const std::string& name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? nullptr : found->second;
}

void Paths::put(const std::string& name, Tree tree) {
  charge(kWorkOfAStep);
  journal_.emplace_back(name, std::exchange(variables_[name], std::move(tree)));
}

std::vector<Value> Paths::possible(const Tree& tree) const {
  std::vector<Value> values;
  std::vector<Tree> left = {tree};
  for (std::size_t seen = 0; !left.empty(); ++seen) {
    if (seen > kMostAssumed * kMostValues) throw TooMuchWork();
    const Tree next = narrow(std::move(left.back()));
    left.pop_back();
    if (!is_leaf(next)) {
      left.insert(left.end(), {next->no, next->yes});
    } else if (Value value = next ? next->value : Value{}; std::ranges::count(values, value) == 0) {
      values.push_back(std::move(value));
    }
  }
  return values;
}

std::vector<std::string> Paths::names() const {
  std::vector<std::string> all;
  for (const auto& [name, value] : variables_) {
    if (value) all.push_back(name);
  }
  return all;
}

void Paths::roughly(const std::function<void()>& reader) {
  const int runs = std::exchange(runs_, kMostValues);
  reader();
  runs_ = runs;
}

void Paths::charge(std::size_t work) {
  work_ += work;
  if (work_ > kMostWork) throw TooMuchWork();
}

std::string identity_of(const Text& text) {
  std::string identity;
  for (const Letter letter : text) {
    if (letter.has(kAbsent) && (letter.c == '{' || letter.c == '}')) continue;
    identity += letter.c;
    if (letter.has(kUnknown) && !letter.has(kAbsent) && (letter.c == '$' || letter.c == '`'))
      identity += std::to_string(letter.at);
  }
  return identity;
}

std::string emptiness_of(const Text& text) { return "empty " + identity_of(text); }

}  // namespace dryfit::shell
