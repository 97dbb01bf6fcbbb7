#include "program/program.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "refusal.h"

namespace dryfit::program {
namespace {

using nlohmann::json;
using testing::HasSubstr;

std::string with_config(std::string_view lines) {
  return fmt::format(
      "dryfit program 1\ntype toy\ntransformers 5.27.1\n"
      R"(entry {{"task": "causal-lm", "name": "Toy", "attention": ["eager"], "checkpoints": true, )"
      R"("unit": "Toy:0", "signature": 0, "base_model": "", "embeddings": "", "head": "", )"
      R"("embeds_input": [], "no_split": [], "fp32": [], "fp32_beside_fp16": [], )"
      R"("inner_cache": false, "position_table": false}})"
      "\nconfig ToyConfig:\n{}\nend\n",
      lines);
}

json derived(std::string_view lines, const json& config = json::object()) {
  return derive_config(*parse_program(with_config(lines), "toy.txt"), config);
}

json value_of(std::string_view expression) {
  return derived(fmt::format(" .x = {}", expression), {{"a", {1, 2, 3}}}).at("x");
}

TEST(Program, ArithmeticIsPythons) {
  EXPECT_EQ(value_of("-7 // 2"), -4);
  EXPECT_EQ(value_of("-7 % 3"), 2);
  EXPECT_EQ(value_of("7 / 2"), 3.5);
  EXPECT_EQ(value_of("int(10 * 0.25) ** 3"), 8);
  EXPECT_EQ(value_of("round(2.5)"), 2);
  EXPECT_EQ(value_of(".a[-1] + len(.a[1:])"), 5);
  EXPECT_EQ(value_of(R"(["dense"] + (["sparse"] * 2))"), json({"dense", "sparse", "sparse"}));
  EXPECT_EQ(value_of("get(.b, max(.a))"), 3);
}

TEST(Program, DerivesWhatTheConfigLacks) {
  constexpr std::string_view kLines = R"( defaults({"layers": 4, "model_type": "toy"})
 when none(.kinds):
  is False:
  is True:
   each j in .layers:
    when (j + 1) % 2:
     is False:
      collect("full")
     is True:
      collect("sliding")
   .kinds = collected()
 aliases({"depth": "layers"}, []))";
  EXPECT_EQ(derived(kLines, {{"layers", 3}}).at("kinds"), json({"sliding", "full", "sliding"}));
  EXPECT_EQ(derived(kLines, {{"kinds", {"full"}}}).at("kinds"), json({"full"}));
  EXPECT_EQ(derived(kLines).at("depth"), 4);
  EXPECT_EQ(derived(kLines, {{"depth", 6}}).at("layers"), 6);
}

TEST(Program, AFailedGuardNamesTheKeyAndItsValue) {
  const auto with = [](const char* act) {
    return derived(R"( guard .text.act is "gelu", "silu")", {{"text", {{"act", act}}}});
  };
  EXPECT_NO_THROW(with("silu"));
  EXPECT_THROW(with("mish"), OutsideGuards);
  EXPECT_THAT(refusal_of([&] { with("mish"); }), HasSubstr("`text.act` is \"mish\""));
}

TEST(Program, APropertyThatWasNotRecordedIsNotTakenForNone) {
  const std::string property = " try:\n  guard .n is 1\n  .experts = 8\n";
  EXPECT_NO_THROW(derived(property + " .x = 0", {{"n", 2}}));
  EXPECT_EQ(derived(property + " .x = none(.experts)", {{"n", 1}}).at("x"), false);
  EXPECT_THROW(derived(property + " .x = none(.experts)", {{"n", 2}}), OutsideGuards);
}

TEST(Program, KnowsItsOwnConfigThoughThatHasAnInfinity) {
  std::string text = with_config(" refuse");
  text.insert(text.find("config ToyConfig"), R"(known [{"limit": null}, {"x": 1}])"
                                             "\n");
  const json config = {{"limit", std::numeric_limits<double>::infinity()}};
  EXPECT_EQ(derive_config(*parse_program(text, "toy.txt"), config).at("x"), 1);
}

TEST(Program, ADamagedTextIsRefusedWithItsLine) {
  const std::string whole = with_config(" .x = 1");
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW(parse_program(whole.substr(0, size), "toy.txt"), Error) << size;
  EXPECT_THAT(refusal_of([] { derived(" .x = system(1)"); }), HasSubstr("toy.txt, line 6"));
  EXPECT_THAT(refusal_of([] { parse_program("dryfit program 2\nend\n", "toy.txt"); }),
              HasSubstr("format 1"));
}

TEST(Program, NestingAndGrowthAreLimited) {
  EXPECT_THAT(refusal_of([] { value_of(std::string(100'000, '(')); }), HasSubstr("too deeply"));
  EXPECT_THROW(value_of(".a * 1000000000"), Error);
  EXPECT_THROW(value_of("1 // 0"), Error);
  EXPECT_THROW(derived(" each j in 100:\n  .a = [.a, .a]"), Error);
  EXPECT_THAT(refusal_of([] { derived(" .b = {}\n part(.b, \"ToyConfig\")"); }),
              HasSubstr("too deeply"));
}

}  // namespace
}  // namespace dryfit::program
