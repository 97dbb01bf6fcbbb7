#include "trace/snapshot.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <unistd.h>

#include <fstream>

#include "core/error.h"
#include "memory/replay.h"
#include "unit/pickled.h"

namespace dryfit {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

json frame(const char* file, int line, const char* name) {
  return {{"filename", file}, {"line", line}, {"name", name}};
}

// `line` 0 means that no stack was recorded.
json entry(const char* action, std::int64_t address, Bytes size, int line = 0) {
  json made = {{"action", action}, {"addr", address}, {"size", size}, {"stream", 0}};
  if (line != 0) made["frames"] = json::array({frame("train.py", line, "step")});
  if (made["action"] == "oom") made["device_free"] = 5;
  return made;
}

json segment(int device, Bytes size, const std::vector<json>& blocks = {}) {
  return {{"device", device}, {"address", 1000}, {"total_size", size}, {"blocks", blocks}};
}

json record(const std::vector<json>& history, const std::vector<json>& segments = {}) {
  return {{"segments", segments}, {"device_traces", json::array({history})}};
}

class Snapshots : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  Snapshot load(const json& content, std::optional<int> device = {}) {
    std::ofstream(path_, std::ios::binary) << pickled(content);
    return load_snapshot(path_, device);
  }

  // "+0 ~0 -0 empty": tensor 0 is allocated, deferred and freed, and the cache emptied.
  static std::string events(const Snapshot& snapshot) {
    std::string text;
    for (const Event& event : snapshot.trace.events) {
      if (!text.empty()) text += ' ';
      text += event.kind == Event::Kind::EmptyCache
                  ? "empty"
                  : "+-~"[static_cast<int>(event.kind)] + std::to_string(event.tensor);
    }
    return text;
  }

  std::filesystem::path path_ = testing::TempDir() + fmt::format("dryfit-{}.pickle", getpid());
};

TEST_F(Snapshots, AFreeIsDeferredUnlessItCompletesAtOnce) {
  json on_side_stream = entry("alloc", 2, 30);
  on_side_stream["stream"] = 94'000'000'000;
  const Snapshot snapshot =
      load(record({entry("segment_alloc", 1, 100), entry("alloc", 1, 10),
                   entry("free_requested", 1, 10), on_side_stream, entry("free_completed", 1, 10),
                   entry("free_requested", 2, 30), entry("free_completed", 2, 30)},
                  {segment(0, 100)}));
  EXPECT_EQ(events(snapshot), "+0 ~0 +1 -0 -1");
  EXPECT_EQ(snapshot.trace.tensors[1].stream, 1);
  EXPECT_EQ(snapshot.peak_requested, 30);
  EXPECT_TRUE(snapshot.starts_empty);
  EXPECT_EQ(snapshot.capacity, std::nullopt);
}

TEST_F(Snapshots, AReleaseIsARetryOnlyWithTheNextRequestsStack) {
  const auto with_release_from = [&](int line) {
    return load(record(
        {entry("segment_alloc", 1, 100), entry("alloc", 1, 100), entry("free_requested", 1, 100),
         entry("alloc", 5, 1), entry("free_completed", 1, 100, line),
         entry("segment_free", 1, 60, line), entry("segment_free", 2, 40, line),
         entry("segment_alloc", 3, 120, 7), entry("alloc", 3, 120, 7)},
        {segment(0, 120)}));
  };
  EXPECT_EQ(events(with_release_from(7)), "+0 ~0 +1 +2 -0");
  EXPECT_EQ(with_release_from(7).capacity, 120);
  EXPECT_EQ(events(with_release_from(8)), "+0 ~0 +1 -0 empty +2");
  EXPECT_EQ(events(with_release_from(0)), "+0 ~0 +1 -0 empty +2");
  EXPECT_EQ(with_release_from(8).capacity, std::nullopt);
}

TEST_F(Snapshots, AFailedRequestGivesTheCapacity) {
  const Snapshot snapshot =
      load(record({entry("alloc", 1, 10), entry("segment_free", 2, 40), entry("oom", 0, 70),
                   entry("segment_alloc", 2, 2), entry("oom", 0, 90)},
                  {segment(0, 62), segment(1, 500)}));
  EXPECT_EQ(snapshot.device, 0);
  EXPECT_EQ(events(snapshot), "+0 +1 -1 +2 -2");
  EXPECT_EQ(snapshot.failed_event, 1);
  EXPECT_EQ(snapshot.capacity, 65);
  EXPECT_EQ(snapshot.peak_reserved, 100);
  EXPECT_EQ(snapshot.peak_requested, 10);
}

TEST_F(Snapshots, BlocksOlderThanTheRecordComeFirst) {
  const Snapshot snapshot =
      load(record({entry("free_completed", 1100, 3), entry("free_requested", 1050, 2),
                   entry("free_completed", 1050, 2), entry("alloc", 1050, 4)},
                  {segment(0, 200,
                           {{{"size", 50}, {"requested_size", 1}, {"state", "active_allocated"}},
                            {{"size", 50}, {"requested_size", 4}, {"state", "active_allocated"}},
                            {{"size", 100}, {"requested_size", 3}, {"state", "inactive"}}})}));
  EXPECT_EQ(events(snapshot), "+0 +1 +2 ~2 -2 -1 +3");
  for (TensorId id = 0; id < 4; ++id) EXPECT_EQ(snapshot.trace.tensors[id].bytes, id + 1);
  EXPECT_FALSE(snapshot.starts_empty);
}

TEST_F(Snapshots, TensorsAreNamedByTheInnermostPythonFrame) {
  std::vector<json> history = {entry("alloc", 1, 1), entry("alloc", 2, 1), entry("alloc", 3, 1)};
  history[0]["frames"] = history[1]["frames"] = {frame("??", 0, "at::empty"),
                                                 frame("C:\\job\\model.py", 12, "forward"),
                                                 frame("/job/train.py", 3, "<module>")};
  const Trace trace = load(record(history)).trace;
  EXPECT_STREQ(trace.tensors[0].op, "model.py:12 forward");
  EXPECT_EQ(trace.tensors[0].op, trace.tensors[1].op);
  EXPECT_STREQ(trace.tensors[2].op, "");
}

TEST_F(Snapshots, AnOldListOfSegmentsIsAStateWithoutHistory) {
  const json block = {{"size", 512},
                      {"state", "active_allocated"},
                      {"history", {{{"frames", json::array({frame("old.py", 1, "f")})}}}}};
  const json segments = {segment(0, 600), segment(2, 1024, {block, block})};
  const Snapshot snapshot = load(segments);
  EXPECT_FALSE(snapshot.has_history);
  EXPECT_EQ(snapshot.device, 2);
  EXPECT_EQ(snapshot.peak_requested, 1024);
  EXPECT_STREQ(snapshot.trace.tensors.at(1).op, "old.py:1 f");
  EXPECT_EQ(load(segments, 0).peak_reserved, 600);
  EXPECT_THAT([&] { load(segments, 1); }, ThrowsMessage<Error>(HasSubstr("one of: 0, 2")));
}

TEST_F(Snapshots, SegmentsOutrankTheSettings) {
  json content = record({}, {segment(0, 100)});
  content["allocator_settings"]["PYTORCH_CUDA_ALLOC_CONF"] =
      "expandable_segments:True, max_split_size_mb:64";
  EXPECT_EQ(load(content).alloc_conf, "max_split_size_mb:64");
  content.erase("allocator_settings");
  content["segments"][0]["is_expandable"] = 1;
  content["segments"][0]["segment_pool_id"] = {0, 1};
  EXPECT_EQ(load(content).alloc_conf, "expandable_segments:True");
  EXPECT_TRUE(load(content).private_pools);
}

TEST_F(Snapshots, ErrorsNameTheFileTheCauseAndTheNextStep) {
  const auto says = [&](const char* cause) {
    return ThrowsMessage<Error>(
        AllOf(HasSubstr(path_.string()), HasSubstr(cause), HasSubstr("_dump_snapshot")));
  };
  EXPECT_THAT([&] { load_snapshot(path_); }, says("no such file"));
  const std::vector<std::pair<json, const char*>> cases = {
      {{{"epoch", 3}}, "lacks the 'segments'"},
      {{1, 2}, "an integer where a dict belongs"},
      {record({}), "no GPU memory"},
      {record({entry("alloc", 1, -1)}), "impossible 'size'"},
      {record({entry("alloc", 1, 1), entry("alloc", 1, 1)}), "allocates address 0x1 twice"},
      {record({entry("free_completed", 1, 1), entry("free_completed", 1, 1)}), "frees address"},
  };
  for (const auto& bad : cases) EXPECT_THAT([&] { load(bad.first); }, says(bad.second));
}

TEST_F(Snapshots, AnyHistoryIsRefusedOrGivesAWellFormedTrace) {
  const auto action = rc::gen::element<std::string>("alloc", "free_requested", "free_completed",
                                                    "segment_alloc", "segment_free", "oom");
  EXPECT_TRUE(rc::check([&] {
    std::vector<json> history;
    for (int count = *rc::gen::inRange(1, 14); count > 0; --count) {
      history.push_back(
          entry((*action).c_str(), *rc::gen::inRange(0, 6), 1, *rc::gen::element(0, 1, 2)));
    }
    Trace trace;
    try {
      trace = load(record(history)).trace;
    } catch (const Error&) {
      return;
    }
    std::vector<std::string> lives(trace.tensors.size());
    for (const Event& event : trace.events) {
      if (event.kind == Event::Kind::EmptyCache) continue;
      lives.at(event.tensor) += "+-~"[static_cast<int>(event.kind)];
    }
    for (const std::string& life : lives) {
      RC_ASSERT(life == "+" || life == "+-" || life == "+~" || life == "+~-");
    }
  }));
}

TEST(RealSnapshots, AreReadAndThoseThatStartEmptyReplayExactly) {
  const char* corpus = std::getenv("DRYFIT_CORPUS");
  if (corpus == nullptr) GTEST_SKIP() << "DRYFIT_CORPUS is not set";
  const std::filesystem::path folder = std::filesystem::path(corpus) / "snapshots";
  std::ifstream index(folder / "index.jsonl");
  int replayed = 0;
  for (std::string line; std::getline(index, line);) {
    const json expected = json::parse(line);
    SCOPED_TRACE(expected["file"]);
    const Snapshot snapshot = load_snapshot(folder / expected["file"]);
    EXPECT_EQ(snapshot.device, expected["peak_device"]);
    EXPECT_EQ(snapshot.peak_requested, expected["peak_requested_bytes"]);
    EXPECT_EQ(snapshot.peak_reserved, expected["peak_reserved_bytes"]);
    EXPECT_EQ(snapshot.starts_empty, expected["starts_from_empty"]);
    EXPECT_EQ(snapshot.has_history, expected["events_by_action"].contains("alloc"));
    if (!snapshot.starts_empty) continue;
    const Replay result = replay(snapshot.trace, parse_allocator_config(snapshot.alloc_conf),
                                 snapshot.capacity.value_or(kUnlimited));
    EXPECT_EQ(result.peak_reserved, expected["peak_reserved_bytes"]);
    EXPECT_EQ(result.oom ? std::optional(result.oom->event) : std::nullopt, snapshot.failed_event);
    ++replayed;
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace dryfit
