#include "run/record.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace dryfit {
namespace {

template <typename Row>
std::vector<Row> read_table(const std::filesystem::path& path) {
  std::vector<Row> rows(std::filesystem::file_size(path) / sizeof(Row));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(rows.data()),
            static_cast<std::streamsize>(rows.size() * sizeof(Row)));
  return rows;
}

Coverage coverage_in(const nlohmann::json& facts) {
  return {.shortened = facts.at("shortened"),
          .shapes_vary = facts.at("shapes_vary"),
          .tried_longest = facts.at("tried_longest"),
          .levels = facts.at("levels"),
          .pile_bytes = facts.at("pile_bytes"),
          .convolution_bytes = facts.at("convolution_bytes"),
          .paged_bytes = facts.at("paged_bytes")};
}

ScriptJob job_in(const nlohmann::json& job) {
  return {.model = job.value("model", "a model"),
          .weights = job.value("weights", "weights of an unknown dtype"),
          .autocast = job.value("autocast", ""),
          .adapter = job.value("adapter", ""),
          .trainer = job.value("trainer", ""),
          .trl_trainer = job.value("trl_trainer", ""),
          .strategy = job.value("strategy", ""),
          .rank = job.value("rank", 0)};
}

}  // namespace

std::optional<DType> dtype_named(std::string_view name) {
  static constexpr std::pair<std::string_view, DType> kNames[] = {
      {"torch.bool", DType::Bool},         {"torch.uint8", DType::UInt8},
      {"torch.int8", DType::Int8},         {"torch.int32", DType::Int32},
      {"torch.int64", DType::Int64},       {"torch.float16", DType::Float16},
      {"torch.bfloat16", DType::BFloat16}, {"torch.float32", DType::Float32}};
  const auto* found = std::ranges::find(kNames, name, &std::pair<std::string_view, DType>::first);
  return found != std::end(kNames) ? std::optional(found->second) : std::nullopt;
}

std::optional<Record> read_record(const std::filesystem::path& scratch) {
  std::ifstream file(scratch / "record.json");
  if (!file) return std::nullopt;
  const nlohmann::json facts = nlohmann::json::parse(file);
  const std::vector<std::string> reached = facts.at("reached");
  Record record = {
      .words = facts.at("words"),
      .spans = read_table<Span>(scratch / "spans"),
      .sightings = read_table<Sighting>(scratch / "tensors"),
      .steps = facts.at("steps"),
      .evaluation = std::ranges::count(reached, name_of(Phase::Evaluation)) > 0,
      .saving = std::ranges::count(reached, name_of(Phase::Saving)) > 0,
      .vocabulary = facts.at("vocabulary"),
      .token_batches = facts.at("token_batches"),
      .input_batches = facts.at("input_batches"),
      .parameters = {facts.at("parameters").at(0), facts.at("parameters").at(1)},
      .routed = facts.at("routed"),
      .guessed_a_shape = facts.at("guessed_a_shape"),
      .host_bytes =
          facts.at("host_tensor_bytes").get<Bytes>() + facts.at("host_resident_bytes").get<Bytes>(),
      .torch = facts.at("torch"),
      .coverage = coverage_in(facts),
      .job = job_in(facts.at("job")),
  };
  for (const std::string name : facts.at("history")) record.snapshots.push_back(scratch / name);
  record.history = join_snapshots(record.snapshots);
  if (record.history.addresses.size() != facts.at("allocations")) {
    throw Error(
        "the script reset PyTorch's memory history, which dryfit needs whole. Take that call out.");
  }
  return record;
}

}  // namespace dryfit
