#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "shell/interpreter.h"

namespace dryfit::shell {
namespace {

constexpr std::size_t kDeepestRun = 400;
// A `while` loop is followed round by round this far, and then taken to run any number of times.
constexpr std::size_t kMostRounds = 1024;
constexpr std::size_t kMostRoundsInDoubt = 8;  // after a `break` that may or may not be taken

const std::string kLoopsLeft = "!loops";  // the number after `break` or `continue`

std::string saved_as(const std::string& name, std::size_t depth) {
  return fmt::format("!outer {} {}", depth, name);
}

}  // namespace

void Interpreter::run(const Node& node) {
  if (running_.size() >= kDeepestRun) throw TooMuchWork();
  running_.push_back(&node);
  paths_.explore([&] {
    if (flow() == Flow::Onward)
      node.redirections.empty() ? run_unredirected(node) : run_redirected(node);
  });
  running_.pop_back();
}

void Interpreter::run_redirected(const Node& node) {
  std::vector<std::string> kept;
  std::optional<Value> given;
  for (const auto& [kind, word] : node.redirections) {
    kept.push_back(kind == Redirection::Kind::Output ? kOutput : kInput);
    if (kind == Redirection::Kind::Output) {
      paths_.roughly([&, &name = *word] { note_written(expand_text(name)); });
    } else {
      given = kind == Redirection::Kind::InputText ? Value::of(expand_text(*word)) : Value{};
    }
  }
  keeping(kept, [&] {
    if (given) paths_.set(kInput, *given);
    run_unredirected(node);
  });
}

void Interpreter::run_unredirected(const Node& node) {
  switch (node.kind) {
    case Node::Kind::Simple:
      return run_simple(node);
    case Node::Kind::List:
    case Node::Kind::Arm:
      for (const Node& child : node.children) run(child);
      return;
    case Node::Kind::Chain:
      return run_chain(node);
    case Node::Kind::Not:
      run(node.children[0]);
      return paths_.explore([&] { set_status(!succeeded()); });
    case Node::Kind::Pipeline:
      return run_pipeline(node);
    case Node::Kind::Subshell:
      return subshell([&] { run(node.children[0]); });
    case Node::Kind::Background:
      ++in_background_;
      subshell([&] { run(node.children[0]); });
      --in_background_;
      return set_status(true);
    case Node::Kind::If:
      return run_if(node, 0);
    case Node::Kind::While:
      // With no arguments, a loop over them does not start.
      return keeping({kOpenArguments}, [&] {
        if (node.shifts) paths_.put(kOpenArguments, nullptr);
        run_while(node);
      });
    case Node::Kind::For:
      return run_for(node);
    case Node::Kind::Case:
      return run_case(node);
    case Node::Kind::Function:
      paths_.set("() " + node.name, {.state = Value::State::Set, .function = &node.children[0]});
      return set_status(true);
    case Node::Kind::Test:
      return set_status(test(node));
    case Node::Kind::Arithmetic:
      const Number value = evaluate(expand_text(node.words[0]));
      return value ? set_status(*value != 0) : paths_.set_unknown_status(here("sum"));
  }
}

void Interpreter::run_chain(const Node& node) {
  for (const Node& child : node.children) {
    paths_.explore([&] {
      if (&child == node.children.data() || succeeded() == (child.joint == "&&")) run(child);
    });
  }
}

void Interpreter::run_pipeline(const Node& node) {
  keeping({kInput}, [&] {
    for (const Node& child : std::span(node.children).first(node.children.size() - 1)) {
      keeping({kOutput}, [&] {
        paths_.set(kOutput, Value::of({}));
        ++capturing_;
        subshell([&] { run(child); });
        --capturing_;
        paths_.put(kInput, paths_.tree(kOutput));
      });
    }
    subshell([&] { run(node.children.back()); });
  });
}

void Interpreter::run_if(const Node& node, std::size_t clause) {
  if (clause >= node.children.size()) return set_status(true);
  run(node.children[clause]);
  if (clause + 1 == node.children.size()) return;  // that was the else
  running_.push_back(&node);
  paths_.explore([&] {
    if (flow() == Flow::Onward)
      succeeded() ? run(node.children[clause + 1]) : run_if(node, clause + 2);
  });
  running_.pop_back();
}

void Interpreter::run_while(const Node& node) {
  const Body round = [&] {
    run(node.children[0]);
    paths_.explore([&] {
      if (flow() != Flow::Onward) return;
      if (!succeeded()) {
        paths_.set(kLoopsLeft, Value::count(1));
        set_status(true);
        return set_flow(Flow::Break);
      }
      run(node.children[1]);
      end_round();
      if (node.children.size() > 2) run(node.children[2]);
    });
  };
  for (std::size_t number = 0, in_doubt = 0;; ++number) {
    const std::vector<Value> flows = paths_.possible(paths_.tree(kFlow));
    if (std::ranges::count(flows, 0, &Value::number) == 0) break;
    in_doubt += std::ranges::any_of(flows, &Value::number) ? 1 : 0;
    if (number == kMostRounds || in_doubt == kMostRoundsInDoubt) {
      repeat_unknown_times(round);
      break;
    }
    in_round(number, round);
  }
  end_loop();
}

void Interpreter::run_for(const Node& node) {
  const Texts items = expand_words(node.words);
  set_status(true);
  for (std::size_t i = 0; i < items.size(); ++i) {
    const bool is_glob = std::ranges::any_of(items[i], [](Letter letter) {
      return !letter.has(kQuoted | kUnknown) && (letter.c == '*' || letter.c == '?');
    });
    const Body round = [&] {
      if (flow() != Flow::Onward) return;
      assign(node.name, with_marks(items[i], is_glob ? kUnknown : 0, kQuoted | kSplits));
      run(node.children[0]);
      end_round();
    };
    in_round(
        i, [&] { is_glob || has_mark(items[i], kSplits) ? repeat_unknown_times(round) : round(); });
  }
  end_loop();
}

void Interpreter::in_round(std::size_t number, const Body& body) {
  const std::size_t length = round_.size();
  round_ += '/' + std::to_string(number);
  paths_.explore(body);
  round_.resize(length);
}

// What a second round changes again, such as a counter, becomes unknown. Two rounds that may each
// be left out then stand for any number.
void Interpreter::repeat_unknown_times(const Body& round) {
  const auto perhaps = [&](std::size_t number) {
    in_round(kMostRounds + number, [&] {
      if (paths_.decide(here("round"))) round();
    });
  };
  std::vector<std::string> growing;
  ++probing_;
  paths_.isolate([&] {
    perhaps(0);
    const Paths::Writes second = paths_.isolate([&] { perhaps(1); });
    for (const auto& [name, tree] : second) {
      const std::vector<Value> before = paths_.possible(paths_.tree(name));
      const auto is_new = [&](const Value& value) {
        return std::ranges::count(before, value) == 0;
      };
      if (holds_text(name) && std::ranges::any_of(paths_.possible(tree), is_new))
        growing.push_back(name);
    }
  });
  --probing_;
  for (const std::string& name : growing)
    paths_.set(name, Value::of(text_of('$' + name, kUnknown | kSplits)));
  perhaps(0);
  perhaps(1);
}

void Interpreter::end_round() {
  paths_.explore([&] {
    if (flow() == Flow::Continue && paths_.number(kLoopsLeft) <= 1) set_flow(Flow::Onward);
  });
}

void Interpreter::end_loop() {
  paths_.explore([&] {
    if (flow() != Flow::Break && flow() != Flow::Continue) return;
    const std::int64_t left = paths_.number(kLoopsLeft) - 1;
    paths_.put(kLoopsLeft, nullptr);
    left > 0 ? paths_.set(kLoopsLeft, Value::count(left)) : set_flow(Flow::Onward);
  });
}

void Interpreter::leave(Flow how, Arguments words) {
  const Number number = number_in(words.empty() ? Text{} : words[0]);
  if (how == Flow::Break || how == Flow::Continue) {
    const auto loops = std::ranges::count_if(running_, [](const Node* node) {
      return node->kind == Node::Kind::While || node->kind == Node::Kind::For;
    });
    set_status(true);
    if (loops == 0) return;
    paths_.set(kLoopsLeft, Value::count(std::clamp<std::int64_t>(number.value_or(1), 1, loops)));
  } else if (number) {
    paths_.set(kStatus, Value::count(*number & 255));
  } else if (!words.empty()) {
    paths_.set_unknown_status(here("status"));
  }
  if (how == Flow::Exit) last_exit_ = running_.back()->begin;
  set_flow(how);
}

void Interpreter::run_case(const Node& node) {
  const Text subject = expand_text(node.words[0]);
  set_status(true);
  bool falls = false;
  for (const Node& arm : node.children) {
    const auto fits = [&](const Word& pattern) { return matches(subject, pattern); };
    if (!falls && std::ranges::none_of(arm.words, fits)) continue;
    run(arm);
    falls = arm.joint == ";&";
    if (!falls && arm.joint != ";;&") return;
  }
}

void Interpreter::run_simple(const Node& node) {
  if (node.begin >= 0 && node.end > node.begin)
    statements_.insert({static_cast<std::size_t>(node.begin), static_cast<std::size_t>(node.end)});
  passed_arguments_ = false;
  substituted_ = false;
  Texts words = expand_words(node.words);
  for (Text& word : words) word = with_marks(std::move(word), 0, kQuoted);
  if (words.empty()) {
    for (const Assignment& assignment : node.assignments) assign(expand_assignment(assignment));
    if (!substituted_) set_status(true);
    return;
  }
  if (const std::string name = string_of(words[0]); declares(name)) {
    std::vector<Expanded> made;
    made.reserve(node.assignments.size());
    for (const Assignment& assignment : node.assignments)
      made.push_back(expand_assignment(assignment));
    return declare(name, Arguments(words).subspan(1), made);
  }
  std::vector<std::string> kept;
  for (const Assignment& assignment : node.assignments)
    kept.insert(kept.end(), {assignment.name, attribute('x', assignment.name)});
  keeping(kept, [&] {
    for (const Assignment& assignment : node.assignments) {
      paths_.explore([&] { assign(expand_assignment(assignment)); });
      paths_.set(attribute('x', assignment.name), Value::count(1));
    }
    run_command(words);
  });
}

void Interpreter::run_command(Arguments words) {
  const std::string name = known(words[0]).value_or("");
  if (const Node* function = paths_.get("() " + name).function)
    return call(*function, words.subspan(1));
  if (!run_builtin(name, words.subspan(1))) run_program(words);
}

void Interpreter::call(const Node& function, Arguments arguments) {
  locals_.emplace_back();
  keeping({kArguments, kOpenArguments}, [&] {
    if (!passed_arguments_) paths_.put(kOpenArguments, nullptr);
    paths_.set(kArguments, Value::list({arguments.begin(), arguments.end()}));
    run(function);
  });
  paths_.explore([&] {
    if (flow() == Flow::Return) set_flow(Flow::Onward);
  });
  for (const std::string& name : locals_.back()) {
    const std::string saved = saved_as(name, locals_.size());
    paths_.explore([&] {
      if (paths_.number(attribute('l', saved)) != 0) paths_.put(name, paths_.tree(saved));
    });
    paths_.put(saved, nullptr);
    paths_.put(attribute('l', saved), nullptr);
  }
  locals_.pop_back();
}

void Interpreter::make_local(const std::string& name) {
  if (locals_.empty()) return;
  for (const std::string& part :
       {name, attribute('x', name), attribute('A', name), attribute('i', name)}) {
    const std::string saved = saved_as(part, locals_.size());
    if (paths_.number(attribute('l', saved)) != 0) return;
    locals_.back().insert(part);
    paths_.put(saved, paths_.tree(part));
    paths_.set(attribute('l', saved), Value::count(1));
    if (part != attribute('x', name)) paths_.set(part, {.state = Value::State::Unset});
  }
}

void Interpreter::subshell(const Body& body) {
  const std::int64_t exits = paths_.exits();
  const Paths::Writes writes = paths_.isolate([&] { paths_.explore(body); });
  for (const auto& [name, tree] : writes) {
    if (name == kStatus || name == kOutput || name.starts_with(kRunningJob)) paths_.put(name, tree);
  }
  if (paths_.exits() == exits) return;
  // The paths that left it were dropped, with their status and what they printed.
  paths_.set_unknown_status(here("subshell"));
  print(text_of("?", kUnknown | kSplits));
}

void Interpreter::keeping(const std::vector<std::string>& names, const Body& body) {
  Paths::Writes before;
  for (const std::string& name : names) before.emplace(name, paths_.tree(name));
  body();
  for (auto& [name, tree] : before) paths_.put(name, std::move(tree));
}

std::string Interpreter::here(std::string_view what) const {
  std::string key = fmt::format("{} {}", what, round_);
  for (const Node* node : running_) {
    if (node->kind == Node::Kind::Simple || node == running_.back())
      key += fmt::format(" {}", fmt::ptr(node));
  }
  return key;
}

void Interpreter::doubt(std::string setting, std::string why) {
  constexpr std::size_t kMostDoubts = 16;
  Doubt made = {std::move(setting), std::move(why)};
  if (reading_.doubts.size() < kMostDoubts && std::ranges::count(reading_.doubts, made) == 0)
    reading_.doubts.push_back(std::move(made));
}

}  // namespace dryfit::shell
