#include "input/flags.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "core/text.h"
#include "refusal.h"

namespace dryfit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Settings parsed(std::string_view line) { return parse_flags(split(line, " ")); }

TEST(Flags, TakeEverySpellingOfANameAndAValue) {
  for (const char* line : {"--max_length 4096", "--max-length=4096", "--MAX_LENGTH 4,096",
                           "--max_seq_length 4.096e3", "--max_length 8 --max_length 4096"}) {
    EXPECT_EQ(parsed(line).get<std::int64_t>("max_length"), 4096) << line;
  }
  for (const char* line : {"--bf16", "--bf16 True", "--bf16=TRUE", "--bf16 --packing"}) {
    EXPECT_EQ(parsed(line).get<bool>("bf16"), true) << line;
  }
  EXPECT_EQ(parsed("--bf16 False").get<bool>("bf16"), false);
  EXPECT_EQ(parsed("--torch_dtype torch.BFloat16").get<std::int64_t>("dtype"),
            parsed("--dtype bf16").get<std::int64_t>("dtype"));
  EXPECT_EQ(parsed("--torch_version v2.6.0+cu124").get<Version>("torch_version"), (Version{2, 6}));
}

TEST(Flags, TakeAListWithCommasSpacesOrBrackets) {
  for (const char* list : {"q,v", "q v", "q, v", "['q', 'v']", "[\"q\",\"v\"]"}) {
    const Settings settings = parsed(std::string("--lora_target_modules ") + list + " --bf16");
    EXPECT_THAT(settings.get<Names>("lora_target_modules").value_or(Names{}),
                ElementsAre("q", "v"));
  }
}

TEST(Flags, RefusalsNameTheValueAndTheNextStep) {
  const std::pair<const char*, const char*> cases[] = {
      {"--max_lenght 8", "Did you mean --max_length?"},
      {"--optim adamw_fused", "Did you mean adamw_torch_fused?"},
      {"--max_length", "--max_length needs a value"},
      {"--max_length 0", "cannot be '0'. Give a whole number from 2 to"},
      {"--max_length 1e30", "cannot be '1e30'"},
      {"--batch_size 1.5", "cannot be '1.5'"},
      {"--lora_dropout 0,1", "with a point for decimals"},
      {"--bf16 maybe", "Give true or false"},
      {"--outside_memory 800", "with its unit"},
      {"llama", "expected a flag, not 'llama'"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(refusal_of([&] { parsed(refused.first); }), HasSubstr(refused.second));
  }
}

TEST(Flags, EveryFixedDefaultIsAValueOfItsSetting) {
  for (const Setting& setting : all_settings()) {
    if (setting.fallback.empty() || setting.fallback.starts_with('(')) continue;
    EXPECT_EQ(refusal_of([&] { parse_value(setting, setting.fallback); }), "");
  }
}

TEST(Flags, AnyTextIsReadOrRefusedByName) {
  EXPECT_TRUE(rc::check([] {
    const Setting setting =
        *rc::gen::elementOf(std::vector(all_settings().begin(), all_settings().end()));
    const std::string text = *rc::gen::oneOf(
        rc::gen::arbitrary<std::string>(),
        rc::gen::container<std::string>(rc::gen::elementOf(std::string("0123456789.,e+-_ xvGB"))));
    const std::string name(setting.name);
    Settings settings;
    const std::string refusal =
        refusal_of([&] { settings = parse_flags(Names{"--" + name + '=' + text}); });
    RC_ASSERT((refusal.empty() ? settings.has(setting) : refusal.starts_with("--" + name)));
    RC_ASSERT(refusal.find('\x1b') == std::string::npos);
  }));
}

}  // namespace
}  // namespace dryfit
