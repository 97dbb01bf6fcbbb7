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

}  // namespace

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
