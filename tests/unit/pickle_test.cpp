#include "trace/pickle.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <map>

#include "core/error.h"
#include "unit/pickled.h"

namespace dryfit {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Python's pickle.dumps({"a": x, "b": x, "c": (True, None, 0.5)}), where x is
// [7, 300, -2, 2**40, "é"], in protocols 2 and 5.
std::vector<std::string> samples() {
  return {
      "\x80\x02}q\x00(X\x01\x00\x00\x00\x61q\x01]q\x02(K\x07M,\x01J\xfe\xff\xff\xff\x8a\x06\x00\x00"
      "\x00\x00\x00\x01X\x02\x00\x00\x00\xc3\xa9q\x03\x65X\x01\x00\x00\x00\x62q\x04h\x02X\x01\x00"
      "\x00\x00\x63q\x05\x88NG?\xe0\x00\x00\x00\x00\x00\x00\x87q\x06u."s,
      "\x80\x05\x95;\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x01\x61\x94]\x94(K\x07M,"
      "\x01J\xfe\xff\xff"
      "\xff\x8a\x06\x00\x00\x00\x00\x00\x01\x8c\x02\xc3\xa9\x94\x65\x8c\x01\x62\x94h\x02\x8c\x01"
      "\x63"
      "\x94\x88NG?\xe0\x00\x00\x00\x00\x00\x00\x87\x94u."s};
}

TEST(Pickle, ReadsWhatPythonWrites) {
  for (const std::string& bytes : samples()) {
    Pickle pickle(bytes);
    EXPECT_EQ(pickle.find(pickle.root(), "a"), pickle.find(pickle.root(), "b"));
    EXPECT_TRUE(pickle.find(pickle.root(), "d").is_none());
    const auto x = pickle.list(pickle.find(pickle.root(), "a"));
    ASSERT_EQ(x.size(), 5);
    EXPECT_EQ(pickle.integer(x[0]), 7);
    EXPECT_EQ(pickle.integer(x[1]), 300);
    EXPECT_EQ(pickle.integer(x[2]), -2);
    EXPECT_EQ(pickle.integer(x[3]), std::int64_t{1} << 40);
    EXPECT_EQ(pickle.text(x[4]), "é");
    const auto tuple = pickle.list(pickle.find(pickle.root(), "c"));
    ASSERT_EQ(tuple.size(), 3);
    EXPECT_EQ(pickle.integer(tuple[0]), 1);
    EXPECT_TRUE(tuple[1].is_none());
    EXPECT_THROW(pickle.integer(tuple[2]), Error);
  }
}

TEST(Pickle, SaysWhatIsWrong) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "empty"},
      {"{\"segments\": []}", "not a pickle"},
      {"\x80\x06N.", "not a pickle"},
      {"\x80\x02\x63\x63ollections\nOrderedDict\n)R.", "would run code"},
      {"\x80\x04\x8c\x01m\x8c\x01n\x93.", "would run code"},
      {"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\xff.", "cut short"},
      {"\x80\x02Nr\xff\xff\xff\xff.", "damaged"},  // a memo of four billion entries
      {"\x80\x02h\x05.", "damaged"},
      {"\x80\x02}(Nu.", "damaged"},
      {"\x80\x02NNa.", "damaged"},
      {"\x80\x02](Na.", "damaged"},
      {"\x80\x02" + std::string(2000, '('), "nested"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { Pickle{bad.first}; }, ThrowsMessage<Error>(HasSubstr(bad.second)));
  }
}

TEST(Pickle, CyclesAndDepthCostNothing) {
  Pickle cycle("\x80\x02]2a.");
  EXPECT_EQ(cycle.list(cycle.root()).front(), cycle.root());
  Pickle deep("\x80\x02N" + std::string(200'000, '\x85') + ".");
  EXPECT_EQ(deep.list(deep.root()).size(), 1);
}

TEST(Pickle, WalkingAMemoBombRunsOutOfBudget) {
  std::string bytes = "\x80\x02]";
  for (int doubling = 0; doubling < 60; ++doubling) bytes += "2\x86";
  Pickle pickle(bytes + ".");
  const std::function<void(Pickle::Value)> walk = [&](Pickle::Value value) {
    for (const Pickle::Value item : pickle.list(value)) walk(item);
  };
  EXPECT_THAT([&] { walk(pickle.root()); }, ThrowsMessage<Error>(HasSubstr("repeats")));
}

TEST(Pickle, DictsReadBackAndNoPrefixOfOneDoes) {
  EXPECT_TRUE(rc::check([](const std::map<std::string, std::int64_t>& numbers) {
    const std::string bytes = pickled(numbers);
    Pickle pickle(bytes);
    for (const auto& entry : numbers) {
      RC_ASSERT(pickle.integer(pickle.find(pickle.root(), entry.first)) == entry.second);
    }
    const std::size_t length = *rc::gen::inRange<std::size_t>(0, bytes.size());
    RC_ASSERT_THROWS_AS(Pickle(bytes.substr(0, length)), Error);
  }));
}

TEST(Pickle, EveryChangeOfOneByteIsReadOrRefused) {
  int refused = 0;
  const std::string original = samples().back();
  for (std::size_t at = 0; at < original.size(); ++at) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string bytes = original;
      bytes[at] = static_cast<char>(byte);
      try {
        Pickle pickle(bytes);
        pickle.list(pickle.find(pickle.root(), "b"));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace dryfit
