// A program's text is untrusted: it may come from a cache. Nothing in it is run but by the
// interpreter, and its size and its nesting are limited here.

#include <algorithm>
#include <charconv>

#include "core/bytes.h"
#include "core/text.h"
#include "program/line_reader.h"
#include "program/loops.h"

namespace dryfit::program {
namespace {

using Kind = Statement::Kind;
using nlohmann::json;

constexpr Bytes kLargestProgram = 16 * kMiB;
constexpr std::size_t kDeepestBlock = 200;
constexpr int kDeepestJson = 32;
constexpr std::array<std::string_view, 25> kInstructions = {
    "cast",          "attach",           "shape",         "dtype",  "present",
    "requires_grad", "grad_mode",        "autocast_mode", "carry",  "mask",
    "experts",       "attention",        "kernel",        "tie",    "defaults",
    "part",          "aliases",          "collect",       "rope",   "standardize_rope",
    "segments",      "keep_layer_input", "layer_input",   "stores", kGather};

json read_json(std::string_view text) {
  return json::parse(text, [](int depth, auto /*event*/, json& /*value*/) {
    if (depth > kDeepestJson) throw Error("its JSON is nested too deeply");
    return true;
  });
}

void bind_rule(Statement& statement, std::string_view name, const Expression& arguments) {
  try {
    const sim::Rule* rule = sim::find_rule(name);
    if (rule == nullptr) throw Error("there is no rule for it");
    statement.binding.emplace(*rule, arguments.keywords);
  } catch (const Error& error) {
    statement.fault = error.what();
  }
}

class Parser {
 public:
  Parser(Program& program, Code& code) : program_(program), code_(code), rest_(code.text) {}

  std::size_t line_number() const { return line_number_; }

  void read() {
    next();
    if (line_ != fmt::format("dryfit program {}", kFormat))
      throw Error("it is not a program of format {}", kFormat);
    for (next(); line_ != "end";) section();
    if (program_.model_type.empty() || program_.entries.empty() || code_.configs.empty())
      throw Error("it lacks a type, an entry or a config");
  }

 private:
  void next() {
    const std::size_t end = rest_.find('\n');
    if (end == std::string_view::npos) throw Error("it is cut short");
    line_ = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    if (line_.ends_with('\r')) line_.remove_suffix(1);
    depth_ = std::min(line_.find_first_not_of(' '), line_.size());
    line_.remove_prefix(depth_);
    ++line_number_;
  }

  void section() {
    Registers none(0, 0);
    LineReader reader(line_, none);
    const std::string_view word = reader.name();
    if (word == "forward") return forward(reader);
    if (word == "unit") return unit(reader);
    if (word == "config") {
      const std::string_view name = reader.name();
      if (code_.configs.empty()) code_.config_class = name;
      return function(code_.configs[name]);
    }
    if (word == "type") {
      program_.model_type = reader.word();
    } else if (word == "transformers") {
      program_.transformers.major = reader.count();
      reader.expect(".");
      program_.transformers.minor = reader.count();
    } else if (word == "entry") {
      entry(read_json(reader.rest()));
    } else if (word == "known") {
      const json& pair = code_.known.emplace_back(read_json(reader.rest()));
      if (!pair.at(1).is_object()) throw Error("a known config is no object");
      program_.is_of_one_config = true;
    } else {
      throw Error("no section is called '{}'", word);
    }
    next();
  }

  void entry(const json& facts) {
    program_.entries.push_back({facts.at("task"), facts.at("name"), facts.at("attention"),
                                facts.at("checkpoints"), facts.at("inner_cache")});
    program_.position_table |= facts.at("position_table").get<bool>();
    code_.starts.push_back({facts.at("unit"), facts.at("signature"), facts.at("base_model"),
                            facts.at("embeddings"), facts.at("head"), facts.at("embeds_input"),
                            facts.at("no_split"), facts.at("fp32"), facts.at("fp32_beside_fp16")});
    if (const auto images = facts.find("images"); images != facts.end()) {
      program_.entries.back().image_processor = images->at("processor");
      code_.starts.back().image_signature = images->at("signature");
      code_.starts.back().image_inputs = images->at("inputs");
    }
  }

  void unit(LineReader& reader) {
    const std::string_view name = reader.word();
    unit_ = &code_.units[name];
    unit_->class_name = name.substr(0, name.find(':'));
    while (!reader.take(":")) unit_->traits.push_back(reader.name());
    function(unit_->constructor);
  }

  void forward(LineReader& reader) {
    if (unit_ == nullptr) throw Error("a forward pass has no unit");
    const int signature = reader.count();
    if (reader.take("like")) {
      const Unit& other = code_.units.at(reader.word());
      const Function* same = other.forwards.at(reader.count());
      unit_->forwards[signature] = same;
      return next();
    }
    Function& made = code_.forwards.emplace_back();
    for (int* count : {&made.tensors, &made.positional, &made.sizes}) {
      reader.expect(count == &made.tensors ? "(" : ",");
      *count = reader.count();
    }
    if (made.positional > made.tensors) throw Error("it has too many positional tensors");
    unit_->forwards[signature] = &made;
    function(made);
  }

  void function(Function& made) {
    registers_ = Registers(made.tensors, made.sizes);
    function_ = &made;
    made.body = block(1);
    made.registers = registers_.count();
  }

  // The lines under the current one.
  Statements block(std::size_t depth) {
    if (depth > kDeepestBlock) throw Error("its blocks are nested too deeply");
    Statements statements;
    for (next(); depth_ >= depth;) {
      if (depth_ > depth) throw Error("the line is indented too far");
      const std::size_t dels = line_.ends_with(')') ? line_.npos : line_.rfind("; del ");
      const std::string_view after = dels == line_.npos ? "" : line_.substr(dels + 2);
      statements.push_back(statement(line_.substr(0, dels), depth));
      if (!after.empty()) statements.push_back(simple(after));
    }
    return statements;
  }

  Statement statement(std::string_view text, std::size_t depth) {
    if (!text.ends_with(':')) {
      Statement made = simple(text);
      next();
      return made;
    }
    LineReader reader(text.substr(0, text.size() - 1), registers_);
    Statement made = {.kind = Kind::Try, .text = text};
    if (reader.take("when ")) {
      made.kind = Kind::When;
      subject(reader, made);
      for (next(); depth_ > depth;) {
        LineReader arm(line_, registers_);
        std::vector<Value> values = outcomes(arm);
        made.arms.push_back({std::move(values), block(depth + 2)});
      }
      return made;
    }
    if (reader.take("each ")) {
      made.kind = Kind::Each;
      made.targets = {registers_.slot(reader.name())};
      reader.expect("in");
      subject(reader, made);
    } else if (reader.take("holder ")) {
      made.kind = Kind::Holder;
      made.name = reader.word();
      made.unit = reader.word();
    } else {
      reader.expect("try");
    }
    made.arms.push_back({{}, block(depth + 1)});
    made.has_alike_rounds = made.kind == Kind::Each && has_alike_rounds(made);
    return made;
  }

  void subject(LineReader& reader, Statement& made) {
    const std::string_view start = reader.rest();
    made.subject = reader.expression();
    made.text = trim(start.substr(0, start.size() - reader.rest().size()));
    code_.reads_layer_configs |= reader.saw_layer_config;
  }

  static Value literal(const Expression& written) {
    if (written.kind == Expression::Kind::Constant) return written.constant;
    if (written.kind != Expression::Kind::List) throw Error("an outcome is no constant");
    sim::List items;
    for (const Expression& item : written.operands) items.push_back(literal(item));
    return items;
  }

  static std::vector<Value> outcomes(LineReader& reader) {
    reader.expect("is");
    std::vector<Value> values = {literal(reader.expression())};
    while (reader.take(",")) values.push_back(literal(reader.expression()));
    return values;
  }

  Statement simple(std::string_view text) {
    LineReader reader(text, registers_);
    Statement made = {.text = text};
    if (reader.take("guard ")) {
      made.kind = Kind::When;
      subject(reader, made);
      made.arms.push_back({outcomes(reader)});
    } else if (text.starts_with("del ") || text.starts_with("return ")) {
      made.kind = reader.name() == "del" ? Kind::Delete : Kind::Return;
      while (!reader.at_end() && !reader.rest().starts_with("->")) {
        if (made.kind == Kind::Delete) made.targets.push_back(reader.target());
        if (made.kind == Kind::Return) made.arguments.operands.push_back(returned(reader));
      }
      function_->returns_one &= made.kind == Kind::Delete || made.arguments.operands.size() == 1;
    } else if (text.starts_with('.')) {
      made.kind = Kind::Assign;
      made.subject = reader.expression();
      reader.expect("=");
      made.arguments = reader.expression();
    } else if (!reader.take("refuse") && !member(reader, made)) {
      call(reader, made);
    }
    if (reader.take("->")) made.form = reader.count();
    if (!reader.at_end()) throw Error("'{}' is left over", printable(reader.rest()));
    code_.reads_layer_configs |= reader.saw_layer_config;
    return made;
  }

  Expression returned(LineReader& reader) {
    LineReader one(reader.word(), registers_);
    return one.expression();
  }

  static bool member(LineReader& reader, Statement& made) {
    static constexpr std::array<std::pair<std::string_view, Kind>, 4> kMembers = {
        {{"module ", Kind::Module},
         {"linear ", Kind::Linear},
         {"parameter ", Kind::Parameter},
         {"buffer ", Kind::Buffer}}};
    for (const auto& [word, kind] : kMembers) {
      if (!reader.take(word)) continue;
      made.kind = kind;
      made.name = reader.word();
      if (kind == Kind::Module) {
        made.unit = reader.word();
      } else if (kind == Kind::Linear) {
        made.arguments = reader.arguments();
      } else {
        made.subject = reader.expression();
      }
      return true;
    }
    return false;
  }

  void call(LineReader& reader, Statement& made) {
    const std::string_view text = reader.rest();
    if (text.find(" = ") < text.find('(')) {
      while (!reader.take("=")) made.targets.push_back(reader.target());
    }
    if (reader.rest().starts_with("self")) {
      made.kind = Kind::Call;
      made.subject = reader.expression();
      made.signature = reader.take("#") ? reader.count() : Statement::kUnused;
      made.arguments = reader.arguments();
      return;
    }
    made.unpacks = reader.take("*");
    made.name = reader.name();
    const bool is_instruction = std::ranges::count(kInstructions, made.name) > 0;
    made.kind = made.name == "results" ? Kind::Results
                : is_instruction       ? Kind::Instruction
                                       : Kind::Operator;
    if (made.name == "carry") return carry(reader, made);
    if (made.name == "kernel") {
      made.unit = reader.name();
      made.subject = reader.arguments();
      bind_rule(made, made.unit, made.subject);
      reader.expect("else #");
      made.signature = reader.count();
      if (made.unit != kRotation) note_region(fmt::format("fused:{}", made.unit));
    }
    if (made.name == "experts") note_region("experts");
    if (made.kind != Kind::Results) made.arguments = reader.arguments();
    if (made.kind == Kind::Operator) bind_rule(made, made.name, made.arguments);
  }

  void note_region(const std::string& name) {
    if (std::ranges::count(program_.regions, name) == 0) program_.regions.push_back(name);
  }

  static void carry(LineReader& reader, Statement& made) {
    reader.expect("(");
    made.signature = reader.count();
    made.targets.clear();
    while (reader.take(",")) {
      made.targets.push_back(reader.target());
      reader.expect("=");
      made.arguments.operands.push_back(reader.expression());
    }
    reader.expect(")");
  }

  Program& program_;
  Code& code_;
  std::string_view rest_;
  std::string_view line_;  // without its indentation
  std::size_t depth_ = 0;
  std::size_t line_number_ = 0;
  Unit* unit_ = nullptr;
  Function* function_ = nullptr;
  Registers registers_{0, 0};
};

}  // namespace

std::shared_ptr<const Program> parse_program(std::string text, const std::string& name) {
  if (std::ssize(text) > kLargestProgram)
    throw Error("{} is too large for a program. Delete it, and record it again.", printable(name));
  const auto program = std::make_shared<Program>();
  const auto code = std::make_shared<Code>(Code{std::move(text)});
  Parser parser(*program, *code);
  try {
    parser.read();
  } catch (const std::exception& error) {
    throw Error("{}, line {}: {}. Delete it, and record it again.", printable(name),
                parser.line_number(), printable(error.what()));
  }
  program->code = code;
  return program;
}

}  // namespace dryfit::program
