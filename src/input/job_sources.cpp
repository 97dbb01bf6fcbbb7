#include "input/job_sources.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/flags.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;
using Recipe = JobSources::Recipe;

Recipe load_file(const fs::path& path, Dialect dialect) {
  std::string text = read_users_file(path, "recipe");
  return {dialect, Document::parse(text, {Origin::Kind::Recipe, path.string()}), path.string(),
          std::move(text)};
}

Recipe load_recipe(const fs::path& path) {
  Recipe recipe = load_file(path, Dialect::Trainer);
  recipe.dialect = recognise(recipe.document, recipe.path);
  return recipe;
}

// `flag` is the one that can supply it.
fs::path named_file(const std::string& name, const Origin& origin, std::string_view flag) {
  if (const std::optional<fs::path> path = find_named_file(name, origin)) return *path;
  if (origin.kind == Origin::Kind::Flag)
    throw Error("{} {}: there is no such file. Check the path.", flag, printable(name));
  throw Error(
      "{}: {} names {}, which is neither beside it nor in the working directory. Give that file "
      "with {}.",
      printable(origin.place), printable(origin.key), printable(name), flag);
}

// The Trainer takes these configs as a file's name, or as JSON.
Recipe load_named(const Settings::Entry& named, const std::string& flag, Dialect dialect) {
  if (named.text.starts_with('{'))
    return {dialect, Document::parse(named.text, {Origin::Kind::Recipe, flag})};
  return load_file(named_file(named.text, named.origin, flag), dialect);
}

// A config given as a recipe stands in for one that a file names, but not for --deepspeed.
std::optional<Recipe> find_deepspeed(const Settings& settings, std::optional<Recipe> given) {
  const Settings::Entry* named = settings.find("deepspeed");
  if (named == nullptr || (given && !settings.is_flag("deepspeed"))) return given;
  Recipe recipe = load_named(*named, "--deepspeed", Dialect::DeepSpeed);
  if (recognise(recipe.document, named->text) == Dialect::DeepSpeed) return recipe;
  throw Error("{} is not a DeepSpeed config: it has no zero_optimization. Check {}.",
              printable(named->text), settings.spelling("deepspeed"));
}

void read_fsdp_config(Settings& settings) {
  const Settings::Entry* named = settings.find("fsdp_config");
  if (named == nullptr) return;
  Reader reader = {{}, settings};
  const Recipe config = load_named(*named, "--fsdp_config", Dialect::Trainer);
  for (const auto& [name, key] : config.document.keys)
    reader.document.keys.emplace("fsdp_config." + name, key);
  read_fsdp(reader);
}

void find_model_beside_its_file(Settings& settings) {
  const Settings::Entry* model = settings.find("model");
  if (model == nullptr || !settings.is_given("model") || settings.is_flag("model")) return;
  if (const std::optional<fs::path> path = find_named_file(model->text, model->origin))
    settings.set("model", path->string(), Origin(model->origin));
}

Settings with(Settings settings, const Settings& more) {
  for (const auto& [name, entry] : more.entries()) settings.set(name, entry.text);
  return settings;
}

}  // namespace

JobSources::JobSources(Settings flags, const std::vector<std::string>& command)
    : flags_(std::move(flags)), settings_(flags_) {
  const auto file = flags_.get<std::string>("launch");
  const auto line = flags_.get<std::string>("launch_line");
  if (file.has_value() + line.has_value() + !command.empty() > 1)
    throw Error("there are two launch lines. Give one of --launch, --launch_line and --.");
  for (const std::string& recipe : flags_.get<Names>("recipe").value_or(Names{}))
    recipes_.push_back(load_recipe(recipe));
  if (file) {
    add_launch({*file, read_users_file(*file, "launch file")});
  } else if (line || !command.empty()) {
    add_launch({"", line                  ? *line
                    : command.size() == 1 ? command.front()
                                          : join_for_shell(command)});
  }
  // Accelerate's defaults depend on what the others say.
  std::stable_partition(recipes_.begin(), recipes_.end(),
                        [](const Recipe& recipe) { return recipe.dialect != Dialect::Accelerate; });
}

JobSources JobSources::from_words(std::span<const std::string> words) {
  const auto [flags, command] = split_at_dashes(words);
  return {parse_flags(flags), command};
}

void JobSources::add_launch(Launch launch) {
  const std::string place = launch.path.empty() ? "the launch line" : launch.path;
  launch.command = find_launch(launch.script, place);
  LaunchLine line = read_launch(launch.command, place, settings_);
  if (line.accelerate_file || !line.accelerate.keys.empty())
    recipe_for(line.accelerate_file, Dialect::Accelerate).override_with(std::move(line.accelerate));
  recipe_for(line.recipe, Dialect::Trainer).override_with(std::move(line.arguments));
  launch_ = std::move(launch);
}

// The file that the line names, or else a recipe of the same kind, which stands in for it.
Document& JobSources::recipe_for(const std::optional<Document::Key>& named, Dialect kind) {
  const auto is_of_kind = [&](const Recipe& recipe) {
    return kind == Dialect::Accelerate ? recipe.dialect == kind
                                       : describes_training(recipe.dialect);
  };
  if (const auto given = std::ranges::find_if(recipes_, is_of_kind); given != recipes_.end())
    return given->document;
  if (!named) return recipes_.emplace_back(Recipe{kind}).document;
  return recipes_.emplace_back(load_recipe(named_file(named->text, named->origin, "--recipe")))
      .document;
}

Settings JobSources::read(const Settings& more, std::vector<Recipe>* recipes) const {
  Settings settings = with(settings_, more);
  const auto take = [&](const Recipe& recipe) {
    read_document(recipe.dialect, recipe.document, settings);
    if (recipes != nullptr) recipes->push_back(recipe);
  };
  std::optional<Recipe> deepspeed;
  for (const Recipe& recipe : recipes_) {
    if (recipe.dialect != Dialect::DeepSpeed) {
      take(recipe);
    } else if (std::exchange(deepspeed, recipe)) {
      throw Error("two of the recipes are DeepSpeed configs. Give one.");
    }
  }
  if (const std::optional<Recipe> config = find_deepspeed(settings, deepspeed)) take(*config);
  read_fsdp_config(settings);
  find_model_beside_its_file(settings);
  return settings;
}

Names JobSources::words(const Settings& more) const {
  Names words;
  const Settings all = with(flags_, more);
  for (const auto& [name, entry] : all.entries()) {
    if (name == "launch_line") continue;
    for (const std::string& value :
         name == "recipe" ? std::get<Names>(entry.value) : Names{entry.text})
      words.insert(words.end(), {"--" + std::string(name), value});
  }
  // Without "--", more flags can follow.
  if (launch_ && launch_->path.empty())
    words.insert(words.end(), {launch_->script.size() <= kLongestValue ? "--launch_line" : "--",
                               launch_->script});
  return words;
}

bool describes_training(Dialect dialect) {
  return dialect != Dialect::DeepSpeed && dialect != Dialect::Accelerate &&
         dialect != Dialect::Peft;
}

std::pair<Names, Names> split_at_dashes(std::span<const std::string> words) {
  const auto dashes = std::ranges::find(words, "--");
  return {{words.begin(), dashes}, {dashes == words.end() ? dashes : dashes + 1, words.end()}};
}

}  // namespace dryfit
