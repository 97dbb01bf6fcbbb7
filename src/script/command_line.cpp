// How the launch line's words reach the script: argparse, HfArgumentParser and Fire.

#include <algorithm>

#include "core/text.h"
#include "script/evaluator.h"

namespace dryfit::script {
namespace {

using Word = Surroundings::Word;

bool is_option_word(const Word& word) {
  return word.text.size() > 1 && word.text[0] == '-' && !parse_number(word.text);
}

// A keyword of add_argument, such as "store_true" for `action`.
std::string setting_of(const Object& option, std::string_view keyword) {
  const Object* value = value_of(option.fields, keyword);
  return value == nullptr       ? ""
         : value->is_constant() ? constant_text(*value)
         : value->is_term()     ? std::string(last_name(*value))
                                : "unknown";
}

bool is_positional(const Object& option) { return !option.items[0]->text.starts_with('-'); }

std::string destination_of(const Object& option) {
  if (std::string dest = setting_of(option, "dest"); !dest.empty()) return dest;
  const auto long_name = std::ranges::find_if(
      option.items, [](const Object* name) { return name->text.starts_with("--"); });
  std::string name = (long_name != option.items.end() ? *long_name : option.items[0])->text;
  name.erase(0, name.find_first_not_of('-'));
  std::ranges::replace(name, '-', '_');
  return name;
}

// By its whole name, or else by the start of one.
const Object* option_named(const Object& parser, const std::string& spelling) {
  const Object* abbreviated = nullptr;
  for (const Object* option : parser.items) {
    for (const Object* name : option->items) {
      if (name->text == spelling || (setting_of(*option, "action") == "BooleanOptionalAction" &&
                                     "--no" + name->text.substr(1) == spelling))
        return option;
      if (spelling.starts_with("--") && name->text.starts_with(spelling)) abbreviated = option;
    }
  }
  return abbreviated;
}

// How many of the plain words that follow it takes.
std::size_t count_taken(const Object& option, std::size_t available) {
  const std::string action = setting_of(option, "action");
  const std::string count = setting_of(option, "nargs");
  if (action.starts_with("store_") || is_among(action, "count BooleanOptionalAction")) return 0;
  if (is_among(count, "* + REMAINDER")) return available;
  return std::min<std::size_t>(available,
                               std::max<std::int64_t>(parse_integer(count).value_or(1), 0));
}

}  // namespace

Object* Evaluator::parser_method(Object* parser, const std::string& name,
                                 const Arguments& arguments) {
  if (name.ends_with("_group")) return parser;
  if (name == "add_argument") {
    const auto is_named = [](const Object* word) {
      return word->is(Kind::Str) && !word->text.empty();
    };
    if (arguments.items.empty() || !std::ranges::all_of(arguments.items, is_named)) {
      changed(parser).is_open = true;
      return unknown();
    }
    Object* option = record(Kind::Dict, arguments.keywords, arguments.is_open);
    option->items = arguments.items;
    changed(parser).items.push_back(option);
    return unknown();
  }
  if (name == "set_defaults") {
    for (const Field& keyword : arguments.keywords) put_field(changed(parser).fields, keyword);
    if (arguments.is_open) changed(parser).is_open = true;
    return none();
  }
  if (name == "error") return call_builtin("exit", {});
  if (is_among(name, "parse_args_into_dataclasses parse_args_and_config") &&
      !parser->keywords.empty() && arguments.get(0, "args") == nullptr)
    return parse_dataclasses(*parser);
  if (name == "add_subparsers") changed(parser).is_open = true;
  if (!is_among(name, "parse_args parse_known_args") || parser->is_open) return unknown();

  std::vector<Word> words = surroundings_.arguments;
  if (Object* given = arguments.get(0, "args"); given != nullptr && !given->is(Kind::None)) {
    const bool is_empty = given->is(Kind::Str) && given->text.empty();
    const std::optional<Objects> items = is_empty ? Objects() : items_of(given);
    if (!items) return unknown();
    words.clear();
    for (const Object* word : *items) words.push_back({word->text, word->is(Kind::Str)});
  }
  Object* options = parse_options(*parser, words);
  return name == "parse_args" ? options : list({options, unknown()});
}

Object* Evaluator::parse_options(const Object& parser, const std::vector<Word>& words) {
  charge(parser.items.size() * (words.size() + parser.items.size()) / sizeof(Object));
  Fields values = parser.fields;
  Objects positionals;
  for (Object* option : parser.items) {
    if (is_positional(*option)) positionals.insert(positionals.begin(), option);
    if (find_field(values, destination_of(*option)) != nullptr) continue;
    const std::string action = setting_of(*option, "action");
    Object* usual = value_of(option->fields, "default");
    Object* type = value_of(option->fields, "type");
    if (usual != nullptr && usual->is(Kind::Str) && type != nullptr) usual = call(type, {{usual}});
    const bool is_needed = is_positional(*option) || setting_of(*option, "required") == "True";
    if (option->is_open || (usual == nullptr && is_needed)) usual = unknown();
    if (usual == nullptr) {
      usual =
          is_among(action, "store_true store_false") ? boolean(action == "store_false") : none();
      usual->site = {};
    }
    values.push_back({destination_of(*option), usual});
  }
  for (std::span rest = words; !rest.empty();) {
    const bool is_named = is_option_word(rest.front());
    const std::string spelling = rest.front().text.substr(0, rest.front().text.find('='));
    const Object* option = is_named               ? option_named(parser, spelling)
                           : !positionals.empty() ? positionals.back()
                                                  : nullptr;
    const Word first = rest.front();
    if (is_named || option == nullptr) rest = rest.subspan(1);
    if (option == nullptr) continue;
    if (!is_named) positionals.pop_back();
    std::vector<Word> taken;
    if (is_named && spelling != first.text) {
      taken.push_back({first.text.substr(spelling.size() + 1), first.is_known});
    } else {
      const auto count =
          count_taken(*option, std::ranges::find_if(rest, is_option_word) - rest.begin());
      taken.assign(rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(count));
      rest = rest.subspan(count);
    }
    Object* value = make(Kind::Unknown);
    const std::size_t serial = value->serial;
    *value = *option_value(*option, taken, spelling);
    value->serial = serial;
    value->site = {};
    value->flag = spelling;
    execution_.flags_read.push_back(spelling);
    put_field(values, {destination_of(*option), value});
  }
  return record(Kind::Instance, values);
}

Object* Evaluator::option_value(const Object& option, std::span<const Word> words,
                                const std::string& spelling) {
  const std::string action = setting_of(option, "action");
  const std::string count = setting_of(option, "nargs");
  if (is_among(action, "store_true store_false")) return boolean(action == "store_true");
  if (action == "BooleanOptionalAction") return boolean(!spelling.starts_with("--no-"));
  if (!action.empty() && !is_among(action, "store store_const")) return unknown();
  Object* constant = value_of(option.fields, "const");
  if (words.empty() && count != "*") return constant != nullptr ? constant : unknown();
  Object* type = value_of(option.fields, "type");
  Objects values;
  for (const auto& [text, is_known] : words) {
    Object* word = is_known ? string(text) : unknown();
    values.push_back(type != nullptr ? call(type, {{word}}) : word);
  }
  return count.empty() || count == "?" ? values[0] : list(values);
}

// With no annotation, the text says what it is.
Object* Evaluator::flag_value(const Surroundings::Flag& flag, std::string_view annotation) {
  const auto is_a = [&](std::string_view type) {
    return to_lower(annotation).find(type) != std::string::npos;
  };
  const std::string& text = flag.value.text;
  const bool guesses = !is_a("str");
  Object* value = nullptr;
  if (!flag.value.is_known) {
    value = make(Kind::Unknown, text);
  } else if (is_a("list")) {
    value = string_method(text, "split", {{string(",")}});
  } else if (parse_boolean(text) && (is_a("bool") || is_among(to_lower(text), "true false"))) {
    value = boolean(parse_boolean(text));
  } else if (guesses && parse_number(text) && text.find(',') == std::string::npos) {
    value = number(*parse_number(text), parse_integer(text) ? Kind::Int : Kind::Float);
  } else {
    value = guesses && text == "None" ? none() : string(text);
  }
  value->site = {};
  value->flag = flag.spelling;
  if (!flag.spelling.empty()) execution_.flags_read.push_back(flag.spelling);
  return value;
}

// What no class of the script's own takes goes to the library's class for the trainer.
Object* Evaluator::parse_dataclasses(const Object& parser) {
  const Objects& types = parser.keywords[0].value->items;
  const auto library_type = [](const Object* type) {
    return last_name(type->is(Kind::Class) && type->parent != nullptr ? *type->parent : *type);
  };
  const auto has_type = [&](std::string_view name) {
    return std::ranges::count(types, name, library_type) > 0;
  };
  Objects results;
  for (Object* type : types) {
    const std::string_view base = library_type(type);
    Arguments arguments;
    for (const Surroundings::Flag& flag : surroundings_.flags) {
      const auto declares = [&](const Object* one) {
        return one->is(Kind::Class) && find_field(one->keywords, flag.name) != nullptr;
      };
      const std::string_view owner =
          std::ranges::any_of(types, declares)                               ? "none"
          : has_type("ModelConfig") && is_option_of_model(flag.name)         ? "ModelConfig"
          : has_type("ScriptArguments") && flag.name.starts_with("dataset_") ? "ScriptArguments"
                                                                             : "";
      const bool is_for_trainer = !base.empty() && !is_among(base, "ModelConfig ScriptArguments") &&
                                  (base.ends_with("TrainingArguments") || base.ends_with("Config"));
      if (declares(type)) {
        const Site annotation = find_field(type->keywords, flag.name)->site;
        arguments.keywords.push_back({flag.name, flag_value(flag, annotation.text())});
      } else if (owner.empty() ? is_for_trainer : owner == base) {
        arguments.keywords.push_back({flag.name, flag_value(flag, "")});
      }
    }
    Object* made = results.emplace_back(call(type, std::move(arguments)));
    if (made->is(Kind::Instance) && !made->items.empty()) made = made->items[0];
    if (made->is(Kind::Call)) made->flag = "--";  // any of its keywords can be given as one
  }
  if (!parser.items.empty()) results.push_back(parse_options(parser, surroundings_.arguments));
  results.push_back(unknown());  // the words that are left, if it is asked for them
  return list(results);
}

Object* Evaluator::call_with_flags(Object* function) {
  if (!function->is(Kind::Function)) return unknown();
  Arguments arguments;
  for (const Surroundings::Flag& flag : surroundings_.flags) {
    if (function->site.node->is(Syntax::FunctionDef) &&
        std::ranges::count((*function->site.node)[2].children, flag.name, &Node::text) > 0)
      arguments.keywords.push_back({flag.name, flag_value(flag, "")});
  }
  // A positional word may be any of them.
  arguments.is_open =
      !surroundings_.arguments.empty() && !is_option_word(surroundings_.arguments.front());
  return call(function, std::move(arguments));
}

}  // namespace dryfit::script
