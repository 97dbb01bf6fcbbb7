#include "fit/script_edits.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"
#include "frameworks/reader.h"
#include "script/cells.h"
#include "script/edits.h"

namespace dryfit {
namespace {

using script::Node;
using script::Object;
using script::Site;

// Python text, with the names that it needs, each after its module.
struct PythonCode {
  std::string text;
  std::vector<std::pair<std::string, std::string>> imports;
};

PythonCode code_for(const Assignment& assignment) {
  const auto& [key, value, when] = assignment;
  if ((key.ends_with("dtype") || key.ends_with("quant_storage")) && value.is_string() &&
      is_among(value.get<std::string>(), "float32 float16 bfloat16 uint8"))
    return {"torch." + value.get<std::string>(), {{"", "torch"}}};
  return {script::python_literal(value)};
}

class ScriptWriter {
 public:
  ScriptWriter(const PythonJob& job, const Assignments& assignments)
      : job_(job),
        assignments_(assignments),
        editor_(job.source(), job.execution->modules.front().tree) {}

  std::optional<script::Source> write() {
    for (const Assignment& assignment : assignments_) {
      const std::string prefix = assignment.key.substr(0, assignment.key.find('.') + 1);
      const bool is_new = !job_.takers.contains(prefix) &&
                          is_among(prefix, "bitsandbytesconfig. loraconfig. apply.");
      if (is_new) {
        new_calls_[prefix].push_back(assignment);
      } else if (!(assignment.key.ends_with(".class")
                       ? rename(assignment)
                       : set(assignment.key, code_for(assignment)))) {
        return std::nullopt;
      }
    }
    if (!quantise() || !adapt() || !apply()) return std::nullopt;
    for (const auto& [key, entries] : new_dicts_) {
      if (!add(key, {fmt::format("{{{}}}", fmt::join(entries, ", "))})) return std::nullopt;
    }
    return editor_.result();
  }

 private:
  bool is_editable(Site site) const { return site && site.source == &job_.source(); }

  void import_for(const PythonCode& code, const Node& node) {
    for (const auto& [module, name] : code.imports) editor_.import(module, name, node);
  }

  bool replace(Site site, const PythonCode& code) {
    if (!is_editable(site)) return false;
    editor_.replace(*site.node, code.text);
    import_for(code, *site.node);
    return true;
  }

  // A constant is changed where it is defined, unless another key would change with it.
  bool is_own_constant(const std::string& key, const Object& value) const {
    if (!value.is_constant() || !is_editable(value.site)) return false;
    const Node& node = *value.site.node;
    if (!node.is(Node::Kind::Number) && !node.is(Node::Kind::Str) && !node.is(Node::Kind::Constant))
      return false;
    return std::ranges::all_of(job_.fields, [&](const auto& other) {
      return other.second.value != &value || other.first == key ||
             (key.ends_with("_length") && is_among(other.first.substr(other.first.rfind('.') + 1),
                                                   "max_length max_seq_length"));
    });
  }

  bool set(const std::string& key, const PythonCode& code) {
    if (const auto old = job_.fields.find(key); old != job_.fields.end()) {
      const Object& value = *old->second.value;
      return replace(is_own_constant(key, value) ? value.site : old->second.site, code);
    }
    const std::size_t dot = key.rfind('.');
    if (dot == std::string::npos || job_.takers.contains(key.substr(0, dot + 1)))
      return add(key, code);
    // An entry of a dict that is not there yet.
    const std::string dict = key.substr(0, dot);
    const auto taker = job_.takers.find(dict.substr(0, dict.rfind('.') + 1));
    if (taker == job_.takers.end() || !is_editable(taker->second->site) ||
        !dict.ends_with("_kwargs"))
      return false;
    import_for(code, *taker->second->site.node);
    new_dicts_[dict].push_back(
        fmt::format("{}: {}", python_string(key.substr(dot + 1)), code.text));
    return true;
  }

  // To the call or the dict that takes the key.
  bool add(const std::string& key, const PythonCode& code) {
    const std::size_t start = key.rfind('.') + 1;
    const std::string name = key.substr(start);
    const auto found = job_.takers.find(key.substr(0, start));
    if (found == job_.takers.end()) return false;
    const Object& taker = *found->second;
    const Site site = taker.site;
    if (const auto* old =
            find_field(taker.is(Object::Kind::Dict) ? taker.fields : taker.keywords, name))
      return replace(old->site, code);
    if (!is_editable(site) || !taker.flag.empty()) return false;
    const bool is_dict = site.node->is(Node::Kind::Dict);
    // A dict that a function returns is not the brackets of that call.
    if (!is_dict && (!site.node->is(Node::Kind::Call) ||
                     (taker.is(Object::Kind::Dict) && (*site.node)[0].text != "dict")))
      return false;
    editor_.append(*site.node, is_dict ? fmt::format("{}: {}", python_string(name), code.text)
                                       : name + equals_in(site) + code.text);
    import_for(code, *site.node);
    return true;
  }

  // With spaces, if the call's last keyword has them.
  static std::string equals_in(Site call) {
    const Node& last = call.node->children.back();
    return last.is(Node::Kind::Keyword) && call.source->at(last.span).starts_with(last.text + " = ")
               ? " = "
               : "=";
  }

  // Calls another class of the same module.
  bool rename(const Assignment& assignment) {
    const auto taker = job_.takers.find(assignment.key.substr(0, assignment.key.find('.') + 1));
    if (taker == job_.takers.end() || !is_editable(taker->second->site)) return false;
    const Site callee = {&job_.source(), &(*taker->second->site.node)[0]};
    const std::string name = assignment.value;
    if (callee.node->is(Node::Kind::Attribute))
      return replace(callee,
                     {fmt::format("{}.{}", job_.source().at((*callee.node)[0].span), name)});
    const std::string dotted = dotted_name(*taker->second->parent);
    return dotted.find('.') != std::string::npos &&
           replace(callee, {name, {{dotted.substr(0, dotted.rfind('.')), name}}});
  }

  PythonCode keywords_of(const std::string& prefix) {
    PythonCode all;
    for (const Assignment& assignment : new_calls_.at(prefix)) {
      const PythonCode one = code_for(assignment);
      all.text += fmt::format("{}{}={}", all.text.empty() ? "" : ", ",
                              assignment.key.substr(prefix.size()), one.text);
      all.imports.insert(all.imports.end(), one.imports.begin(), one.imports.end());
    }
    return all;
  }

  PythonCode construct(const std::string& prefix, const char* module, const char* type) {
    PythonCode call = keywords_of(prefix);
    call.text = fmt::format("{}({})", type, call.text);
    call.imports.emplace_back(module, type);
    return call;
  }

  bool quantise() {
    return !new_calls_.contains("bitsandbytesconfig.") ||
           set(loading_prefix(job_.document) + "quantization_config",
               construct("bitsandbytesconfig.", "transformers", "BitsAndBytesConfig"));
  }

  bool adapt() {
    if (!new_calls_.contains("loraconfig.")) return true;
    PythonCode config = construct("loraconfig.", "peft", "LoraConfig");
    const Document::Key* package = job_.document.find("trainer.package");
    if (package != nullptr && package->text == "trl") return add("trainer.peft_config", config);
    if (package != nullptr && package->text == "sentence_transformers")
      return before_trainer("{0}.add_adapter({1})", config);
    config.imports.emplace_back("peft", "get_peft_model");
    return before_trainer("{0} = get_peft_model({0}, {1})", config);
  }

  bool apply() {
    if (!new_calls_.contains("apply.")) return true;
    PythonCode levers = keywords_of("apply.");
    levers.imports.emplace_back("", "dryfit");
    return before_trainer("dryfit.apply({0}, {1})", levers);
  }

  // `line` is a format of the model's name and the code.
  bool before_trainer(std::string_view line, const PythonCode& code) {
    const auto trainer = job_.takers.find("trainer.");
    if (trainer == job_.takers.end() || !is_editable(trainer->second->site) ||
        !job_.takers.contains("from_pretrained."))
      return false;
    const Node& call = *trainer->second->site.node;
    const auto keyword = std::ranges::find_if(call.children, [](const Node& argument) {
      return argument.is(Node::Kind::Keyword) && argument.text == "model";
    });
    const Node& model =
        keyword != call.children.end() ? (*keyword)[0] : call[call.children.size() > 1 ? 1 : 0];
    if (!model.is(Node::Kind::Name) || &model == &call[0]) return false;
    import_for(code, call);
    return editor_.insert_line(call, fmt::format(fmt::runtime(line), model.text, code.text));
  }

  const PythonJob& job_;
  const Assignments& assignments_;
  script::Editor editor_;
  std::map<std::string, Assignments> new_calls_;
  std::map<std::string, Names> new_dicts_;
};

}  // namespace

std::optional<std::string> flag_for_key(const PythonJob& job, const std::string& key) {
  if (const auto old = job.fields.find(key); old != job.fields.end()) {
    const std::string& flag = old->second.value->flag;
    return flag.empty() ? std::nullopt : std::optional(as_name(bare_key(flag)));
  }
  const auto config = job.takers.find("");
  const bool is_parsed = config != job.takers.end() && !config->second->flag.empty();
  return is_parsed && key.find('.') == std::string::npos ? std::optional(key) : std::nullopt;
}

std::optional<script::Source> edit_script(const PythonJob& job, const Assignments& assignments) {
  // Two changes may name one key, and the later one counts.
  Assignments distinct;
  for (const Assignment& assignment : assignments) {
    std::erase_if(distinct, [&](const Assignment& old) { return old.key == assignment.key; });
    distinct.push_back(assignment);
  }
  return ScriptWriter(job, distinct).write();
}

}  // namespace dryfit
