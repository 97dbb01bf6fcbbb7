#include "input/config_json.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "input/model_families.h"
#include "input/python_json.h"
#include "unit/refusal.h"

namespace dryfit {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

// A repeated key takes its last value, as in Python, so `more` can replace any of these.
std::string small(std::string_view type, std::string_view more = R"("unread": 0)") {
  return fmt::format(R"({{"model_type": "{}", "num_hidden_layers": 2, "hidden_size": 64,
      "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2,
      "vocab_size": 50, "max_position_embeddings": 40, {}}})",
                     type, more);
}

ModelConfig parse(std::string_view text) { return parse_model_config(text, "my.json"); }

std::string refusal(std::string_view text) {
  return refusal_of([&] { parse(text); });
}

TEST(ConfigJson, IsReadAsPeopleSaveIt) {
  EXPECT_EQ(parse("\xEF\xBB\xBF" + small("llama") + "\r\n").hidden, 64);
  for (const char* more : {
           R"("hidden_size": "4096")",
           R"("hidden_size": 4096.0)",
           R"("hidden_size": 4.096e3)",
           R"("limit": [-Infinity, Infinity, NaN], "hidden_size": 4096)",
           R"("text": "a \" NaN // [", "hidden_size": 4096)",
           "// a \" quote\r\n /* and \" NaN */ \"x\": NaN, \"hidden_size\": 4096",
       }) {
    EXPECT_EQ(parse(small("llama", more)).hidden, 4096) << more;
  }
  EXPECT_FALSE(parse(small("gpt2", R"("tie_word_embeddings": "False")")).tied_embeddings);
}

TEST(ConfigJson, ABadValueIsNamedWithItsFileAndKey) {
  const std::vector<std::pair<std::string, std::string>> values = {
      {"hidden_size", "0"},
      {"hidden_size", "-64"},
      {"hidden_size", "64.5"},
      {"hidden_size", "null"},
      {"hidden_size", "true"},
      {"hidden_size", "[64]"},
      {"vocab_size", "1e+30"},
      {"num_hidden_layers", "1025"},
      {"num_attention_heads", "6"},
      {"num_key_value_heads", "3"},
      {"attention_dropout", "1.5"},
      {"mlp_bias", R"("maybe")"},
      {"architectures", R"("Llama")"},
      {"rope_scaling", "8"},
      {"model_type", "7"},
      {"num_labels", "0"},
  };
  for (const auto& [key, value] : values) {
    EXPECT_THAT(refusal(small("llama", fmt::format(R"("{}": {})", key, value))),
                HasSubstr(fmt::format("my.json: {} is {},", key, value)));
  }
  EXPECT_THAT(refusal(small("llama", R"("hidden_size": NaN)")), HasSubstr("NaN"));
  EXPECT_THAT(refusal(R"({"model_type": "gemma3", "text_config": {"head_dim": 0}})"),
              HasSubstr("text_config.head_dim is 0"));
}

TEST(ConfigJson, WhatIsNotModelledIsRefusedByName) {
  const std::vector<std::array<std::string, 3>> options = {
      {"gpt2", "add_cross_attention", "true"},
      {"gpt2", "reorder_and_upcast_attn", "true"},
      {"gemma2", "use_bidirectional_attention", "true"},
      {"mistral", "is_causal", "false"},
      {"llama", "quantization_config", R"({"quant_method": "hqq"})"},
      {"mistral", "num_local_experts", "8"},
      {"qwen2", "num_experts", "1"},
      {"llama", "hidden_act", R"("relu2")"},
      {"llama", "architectures", R"(["LlamaForTokenClassification"])"},
      {"llama", "architectures", R"(["LlamaForCausalLM", "MistralForCausalLM"])"},
      {"llama", "output_attentions", "true"},
      {"llama", "per_layer_config", R"({"0": {"intermediate_size": 8}})"},
      {"llama", "torch_dtype", R"("float64")"},
      {"llama", "rope_scaling", R"({"type": "mrope"})"},
      {"qwen3", "layer_types", R"(["full_attention", "linear_attention"])"},
      {"gemma3", "vision_config", R"({"vision_use_head": true})"},
      {"gemma3", "vision_config", R"({"vision_use_head": false, "model_type": "clip"})"},
      {"gemma3", "text_config", R"({"use_bidirectional_attention": true})"},
  };
  for (const auto& [type, key, value] : options) {
    EXPECT_THAT(refusal(small(type, fmt::format(R"("{}": {})", key, value))),
                AllOf(HasSubstr("my.json: " + key), HasSubstr("not modelled")));
  }
}

TEST(ConfigJson, OptionsThatAreOffAreAccepted) {
  EXPECT_EQ(refusal(small("gpt2", R"("add_cross_attention": false, "num_experts": 0,
                                     "quantization_config": null, "per_layer_config": {})")),
            "");
}

TEST(ConfigJson, KeysThatContradictEachOtherAreRefused) {
  EXPECT_THAT(refusal(small("gemma2", R"("layer_types": ["full_attention"])")),
              HasSubstr("1 entries for 2 layers"));
  EXPECT_THAT(refusal(small("gemma2", R"("sliding_window": null)")),
              HasSubstr("sliding_window is null"));
  EXPECT_THAT(refusal(small("qwen2", R"("layer_types": ["sliding_attention", "attention"])")),
              HasSubstr("use_sliding_window"));
  EXPECT_THAT(refusal(small("llama", R"("partial_rotary_factor": 0.5,
                                        "rope_scaling": {"type": "linear"})")),
              HasSubstr("rotates whole heads"));
}

TEST(ConfigJson, AnUnknownTypeGetsTheNearest) {
  EXPECT_THAT(refusal(small("qwn3")), AllOf(HasSubstr("\"qwn3\""), HasSubstr("'qwen3'")));
}

TEST(ConfigJson, WhatTheUserShouldKnowIsNoted) {
  const auto notes = [](std::string_view more) { return parse(small("qwen2", more)).notes; };
  EXPECT_THAT(parse(small("qwen2")).notes, IsEmpty());
  EXPECT_THAT(notes(R"("auto_map": {"AutoModel": "a.B"})"), Contains(HasSubstr("remote code")));
  EXPECT_THAT(notes(R"("is_causal": false)"), Contains(HasSubstr("is_causal")));

  EXPECT_THAT(notes(R"("gradient_checkpointing": true)"), Contains(HasSubstr("checkpointing")));
  EXPECT_THAT(parse(R"({"model_type": "qwen2"})").notes, Contains(HasSubstr("hidden_size 4096")));
}

TEST(ConfigJson, OtherFilesAreRefusedWithTheCause) {
  EXPECT_THAT(refusal(" \n"), HasSubstr("empty"));
  EXPECT_THAT(refusal("{\n\"a\": 1,\n}"), AllOf(HasSubstr("my.json"), HasSubstr("line 3")));
  EXPECT_THAT(refusal(R"({"a": 1e999})"), HasSubstr("1e999"));
  EXPECT_THAT(refusal("[1]"), HasSubstr("array"));
  EXPECT_THAT(refusal(R"({"bos_token_id": 1})"), HasSubstr("no model_type"));
  EXPECT_THAT(refusal(std::string(100'000, '[')), HasSubstr("nested"));
  EXPECT_THAT(refusal(small("llama") + std::string(kLargestJson, ' ')), HasSubstr("larger"));
}

void assert_refused_or_consistent(const std::string& text) {
  if (!refusal(text).empty()) return;
  const ModelConfig model = parse(text);
  if (model.program) return;  // which checks the sizes as it builds the model
  RC_ASSERT(std::min({model.hidden, model.intermediate, model.head_dim, model.vocab}) > 0);
  RC_ASSERT(model.heads % model.kv_heads == 0);
  RC_ASSERT(std::ssize(model.sliding_layers) == model.layers);
}

TEST(ConfigJson, DamagedTextIsRefusedOrConsistent) {
  EXPECT_TRUE(rc::check([] {
    std::string text =
        small(kFamilies.at(*rc::gen::inRange<std::size_t>(0, kFamilies.size())).model_type);
    const auto at = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, text.size()));
    text.replace(
        at, *rc::gen::inRange<std::size_t>(0, 4),
        *rc::gen::element<std::string>("", "0", "-", "\"", "\\", "/*", "//", "NaN", "\xff"));
    assert_refused_or_consistent(text);
  }));
}

TEST(ConfigJson, AnyValueOfAnyKeyIsRefusedOrConsistent) {
  for (const FamilyRow& row : kFamilies) {
    for (const char* key :
         {"num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim", "n_inner",
          "sliding_window", "sliding_window_pattern", "layer_types", "rope_parameters", "id2label",
          "partial_rotary_factor", "text_config", "vision_config", "architectures", "dtype"}) {
      for (const char* value : {"null", "0", "1", "-1", "128", "1e18", "\"\"", "[]", "[0]", "{}"}) {
        EXPECT_NO_THROW(assert_refused_or_consistent(
            small(row.model_type, fmt::format(R"("{}": {})", key, value))))
            << row.model_type << ' ' << key << ' ' << value;
      }
    }
  }
}

}  // namespace
}  // namespace dryfit
