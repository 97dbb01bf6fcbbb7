#include "input/job_sources.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/flags.h"
#include "input/launch_line.h"
#include "input/reader.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

struct Recipe {
  Dialect dialect;
  Document document;
};

Document load_document(const fs::path& path) {
  return Document::parse(read_users_file(path, "recipe"), {Origin::Kind::Recipe, path.string()});
}

Recipe load_recipe(const fs::path& path) {
  Document document = load_document(path);
  return {recognise(document, path.string()), std::move(document)};
}

[[noreturn]] void refuse_missing(const std::string& name, const Origin& origin,
                                 std::string_view flag) {
  if (origin.kind == Origin::Kind::Flag)
    throw Error("{} {}: there is no such file. Check the path.", flag, printable(name));
  throw Error(
      "{}: {} names {}, which is neither beside it nor in the working directory. Give that file "
      "with {}.",
      printable(origin.place), printable(origin.key), printable(name), flag);
}

bool trains(Dialect dialect) {
  return dialect != Dialect::DeepSpeed && dialect != Dialect::Accelerate &&
         dialect != Dialect::Peft;
}

class Sources {
 public:
  explicit Sources(Settings flags) : settings_(std::move(flags)) {
    for (const std::string& file : settings_.get<Names>("recipe").value_or(Names{}))
      recipes_.push_back(load_recipe(file));
  }

  void add_launch(const ShellCommand& command, const std::string& place) {
    LaunchLine line = read_launch(command, place, settings_);
    if (line.accelerate_file || !line.accelerate.keys.empty()) {
      recipe_for(line.accelerate_file, Dialect::Accelerate)
          .override_with(std::move(line.accelerate));
    }
    recipe_for(line.recipe, Dialect::Trainer).override_with(std::move(line.arguments));
  }

  Settings read() && {
    // Accelerate's defaults depend on what the others say.
    std::ranges::stable_partition(
        recipes_, [](const Recipe& recipe) { return recipe.dialect != Dialect::Accelerate; });
    std::optional<Document> deepspeed;
    for (Recipe& recipe : recipes_) {
      if (recipe.dialect != Dialect::DeepSpeed) {
        read_document(recipe.dialect, std::move(recipe.document), settings_);
      } else if (std::exchange(deepspeed, std::move(recipe.document))) {
        throw Error("two of the recipes are DeepSpeed configs. Give one.");
      }
    }
    read_deepspeed_file(std::move(deepspeed));
    read_fsdp_file();
    find_model_beside_its_file();
    return std::move(settings_);
  }

 private:
  // The file that the line names, or else a recipe of the same kind, which stands in for it.
  Document& recipe_for(const std::optional<Document::Key>& named, Dialect kind) {
    const auto is_of_kind = [&](const Recipe& recipe) {
      return kind == Dialect::Accelerate ? recipe.dialect == kind : trains(recipe.dialect);
    };
    if (const auto given = std::ranges::find_if(recipes_, is_of_kind); given != recipes_.end())
      return given->document;
    if (!named) return recipes_.emplace_back(Recipe{kind}).document;
    const std::optional<fs::path> path = find_named_file(named->text, named->origin);
    if (!path) refuse_missing(named->text, named->origin, "--recipe");
    return recipes_.emplace_back(load_recipe(*path)).document;
  }

  // A config given as a recipe stands in for one that a file names, but not for --deepspeed.
  void read_deepspeed_file(std::optional<Document> given) {
    if (const Settings::Entry* named = settings_.find("deepspeed");
        named != nullptr && (!given || settings_.is_flag("deepspeed"))) {
      const std::optional<fs::path> path = find_named_file(named->text, named->origin);
      if (!path) refuse_missing(named->text, named->origin, "--deepspeed");
      Recipe recipe = load_recipe(*path);
      if (recipe.dialect != Dialect::DeepSpeed)
        throw Error("{} is not a DeepSpeed config: it has no zero_optimization. Check {}.",
                    printable(path->string()), settings_.spelling("deepspeed"));
      given = std::move(recipe.document);
    }
    if (given) read_document(Dialect::DeepSpeed, std::move(*given), settings_);
  }

  void read_fsdp_file() {
    const Settings::Entry* named = settings_.find("fsdp_config");
    if (named == nullptr) return;
    const std::optional<fs::path> path = find_named_file(named->text, named->origin);
    if (!path) refuse_missing(named->text, named->origin, "--fsdp_config");
    Reader reader = {{}, settings_};
    for (const auto& [name, key] : load_document(*path).keys)
      reader.document.keys.emplace("fsdp_config." + name, key);
    read_fsdp(reader);
  }

  void find_model_beside_its_file() {
    const Settings::Entry* model = settings_.find("model");
    if (model == nullptr || !settings_.is_given("model") || settings_.is_flag("model")) return;
    if (const std::optional<fs::path> path = find_named_file(model->text, model->origin))
      settings_.set("model", path->string(), Origin(model->origin));
  }

  Settings settings_;
  std::vector<Recipe> recipes_;
};

}  // namespace

Settings read_job(Settings flags, const std::vector<std::string>& command) {
  const auto file = flags.get<std::string>("launch");
  if (file && !command.empty())
    throw Error("there are two launch lines: in --launch, and after --. Give one.");
  Sources sources(std::move(flags));
  const std::string inline_place = "the launch line";
  if (file) {
    sources.add_launch(find_launch(read_users_file(*file, "launch file"), *file), *file);
  } else if (!command.empty()) {
    sources.add_launch(
        command.size() == 1 ? find_launch(command.front(), inline_place) : as_command(command),
        inline_place);
  }
  return std::move(sources).read();
}

Settings read_job(std::span<const std::string> words) {
  const auto dashes = std::ranges::find(words, "--");
  return read_job(parse_flags({words.begin(), dashes}),
                  {dashes == words.end() ? dashes : dashes + 1, words.end()});
}

}  // namespace dryfit
