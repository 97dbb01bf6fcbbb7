#include "core/secrets.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "job/setting.h"

namespace dryfit {
namespace {

TEST(Secrets, AreKnownByTheirNameOrTheirForm) {
  const std::pair<const char*, const char*> cases[] = {
      {"HF_TOKEN=abc python t.py", "HF_TOKEN=REDACTED python t.py"},
      {"export WANDB_API_KEY='a b'; x", "export WANDB_API_KEY='REDACTED'; x"},
      {"--hub-token \\\r\n  abc --bf16", "--hub-token \\\r\n  REDACTED --bf16"},
      {"Hub_Token: abc # mine", "Hub_Token: REDACTED # mine"},
      {R"({"password": "abc", "a": 1})", R"({"password": "REDACTED", "a": 1})"},
      {R"($env:HF_TOKEN = "abc")", R"($env:HF_TOKEN = "REDACTED")"},
      {R"(T="${HF_TOKEN:-abc}")", R"(T="${HF_TOKEN:-REDACTED}")"},
      {R"(API_KEY=${KEY:-abc} x)", R"(API_KEY=${KEY:-REDACTED} x)"},
      {"wandb login --relogin 0123456789abcdef", "wandb login --relogin REDACTED"},
      {"T=hf_aBcDeFgHiJkL", "T=REDACTED"},
      {"https://me:abc@example.com/?token=abc&x=1",
       "https://REDACTED@example.com/?token=REDACTED&x=1"},
  };
  for (const auto& [text, shown] : cases) EXPECT_EQ(masked(text), shown);
}

TEST(Secrets, LeaveOtherTextAlone) {
  for (const char* text :
       {"--eos_token '</s>' --input_key text --max_tokens 8",
        "--token $HF_TOKEN --use_auth_token True", "--use_auth_token --bf16",
        "HF_TOKEN= python t.py", "/data/hf_checkpoints/a", "token:\nb: 1",
        "huggingface-cli login && python supervised_training.py", "https://example.com/a@b"})
    EXPECT_EQ(masked(text), text);
}

TEST(Secrets, NeverShowWhateverIsAroundThem) {
  EXPECT_TRUE(rc::check([] {
    const Names pieces = {"a",  "=", ":",  "://",   "@", "\"",  "'",    "\\",
                          "\n", " ", "--", "token", "$", "hf_", "login"};
    const auto noise = [&] {
      std::string text;
      for (const std::string& piece : *rc::gen::container<Names>(rc::gen::elementOf(pieces)))
        text += piece;
      return text;
    };
    const std::string before = noise();
    const std::string secret =
        *rc::gen::element("HF_TOKEN=Z", "--hub_token Z", "api_key: \"Z\"", "hf_abcdefghijZ");
    RC_ASSERT(masked(before + "\nx\n" + secret + ' ' + noise()).find('Z') == std::string::npos);
  }));
}

}  // namespace
}  // namespace dryfit
