#include "input/model_source.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "core/text.h"
#include "input/model_catalog.h"
#include "input/python_json.h"
#include "training/simulate.h"
#include "unit/refusal.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// tests/test_hub.py covers the cache and downloads.
class ModelSource : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "dryfit models XXXXXX";
    folder_ = mkdtemp(pattern.data());
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HUB_CACHE", folder_.c_str(), 1);
  }
  void TearDown() override { fs::remove_all(folder_); }

  fs::path write(const char* name, const char* text) const {
    std::ofstream(folder_ / name) << text;
    return folder_ / name;
  }

  static std::string refusal(const std::string& name) {
    return refusal_of([&] { load_model(name); });
  }

  fs::path folder_;
};

TEST_F(ModelSource, ReadsAFileOfAnyNameAndAFolder) {
  EXPECT_EQ(load_model(write("mine.txt", R"({"model_type": "gpt2", "n_layer": 5})")).layers, 5);
  write("config.json", R"({"model_type": "gpt2", "n_layer": 3})");
  const ModelConfig model = load_model(folder_);
  EXPECT_EQ(model.layers, 3);
  EXPECT_EQ(model.name, folder_);
  EXPECT_EQ(model.origin, "folder");
}

TEST_F(ModelSource, AnAdapterPointsToItsBaseModel) {
  const fs::path file = write("adapter_config.json",
                              R"({"peft_type": "LORA", "base_model_name_or_path": "acme/base"})");
  EXPECT_THAT(refusal(file), AllOf(HasSubstr("adapter"), HasSubstr("'acme/base'")));
  EXPECT_EQ(refusal(folder_), refusal(file));
}

TEST_F(ModelSource, WhatIsMissingIsNamed) {
  EXPECT_THAT(refusal(folder_), HasSubstr("has no config.json"));
  EXPECT_THAT(refusal(folder_ / "absent"), HasSubstr("No such file"));
  EXPECT_THAT(refusal("absent.json"), HasSubstr("No such file"));
  EXPECT_THAT(refusal(" "), HasSubstr("empty"));
  EXPECT_THAT(refusal("llama-3.1-8b"), HasSubstr("'meta-llama/Llama-3.1-8B'"));
}

TEST_F(ModelSource, AHintIsTheSameModelMisspelt) {
  const std::vector<std::pair<const char*, const char*>> slips = {
      {"meta-lama/Llama-3.1-8B", "meta-llama/Llama-3.1-8B"},
      {"lama3.1_8b", "meta-llama/Llama-3.1-8B"},
      {"llama-2-7b", "meta-llama/Llama-2-7b-hf"},
      {"qwen2-7b", "Qwen/Qwen2-7B"},
      {"Qwen/Qwen2.5-7B-Instrcut", "Qwen/Qwen2.5-7B-Instruct"},
  };
  for (const auto& [typed, id] : slips)
    EXPECT_THAT(refusal(typed), HasSubstr(fmt::format("Did you mean '{}'?", id))) << typed;
}

TEST_F(ModelSource, NoHintIsOfAnotherFamilyOrSize) {
  for (const char* id :
       {"meta-llama/Llama-4-8B", "meta-llama/Llama-3.1-80B", "Qwen/Qwen3.7-4B", "acme/llava-2-7b",
        "Qwen/Qwen2.5-Omni-7B", "google/gemma-3n-4b-it", "google/mt5-small", "7b",
        "facebook/mbart-large", "microsoft/deberta-base", "mistralai/Mixtral-7B-v0.1",
        "mistralai/Ministral-7B-v0.3", "openai/gpt-oss-2b", "tiiuae/falcon-7b", "/"}) {
    EXPECT_THAT(refusal(id), AllOf(Not(testing::IsEmpty()), Not(HasSubstr("Did you mean")))) << id;
  }
}

TEST_F(ModelSource, TheAddressOfAPageIsItsModel) {
  for (const char* host : {"https://huggingface.co", "huggingface.co", " HTTP://hf.co"}) {
    for (const char* rest :
         {"", "/", ".git", "#usage", "?library=peft", "/tree/main", "/tree/main/",
          "/blob/main/config.json", "/resolve/main/config.json?download=true",
          "/blob/main/README.md", "/discussions/12"}) {
      for (const char* id : {"Qwen/Qwen3-8B", "gpt2"}) {
        const std::string address = fmt::format("{}/{}{}", host, id, rest);
        EXPECT_EQ(load_model(address).name, load_model(id).name) << address;
      }
    }
  }
}

TEST_F(ModelSource, AnAddressOfSomethingElseIsNotTakenForTheCatalogs) {
  const std::string page = "https://huggingface.co/Qwen/Qwen3-8B";
  EXPECT_THAT(refusal(page + "/tree/v2"), HasSubstr("'v2' is not in the Hub cache"));
  EXPECT_THAT(refusal(page + "/commit/0a1b2c"), HasSubstr("'0a1b2c'"));
  EXPECT_THAT(refusal(page + "/tree/main/checkpoint-5"), HasSubstr("'main/checkpoint-5'"));
  EXPECT_THAT(refusal(page + "/blob/main/draft/config.json"), HasSubstr("'main/draft'"));
  EXPECT_THAT(refusal("https://huggingface.co/datasets/a/b"), HasSubstr("not a model's page"));
  EXPECT_THAT(refusal("https://huggingface.co/"), HasSubstr("not a model's page"));
  EXPECT_THAT(refusal("https://me:madeUp@huggingface.co.example/Qwen/Qwen3-8B?token=madeUp"),
              AllOf(HasSubstr("not on the Hub"), Not(HasSubstr("madeUp"))));
}

TEST_F(ModelSource, Qwen2HasItsOwnConfigAndNotGtes) {
  for (const char* id : {"Qwen/Qwen2-7B", "Qwen/Qwen2-7B-Instruct"}) {
    const ModelConfig model = load_model(id);
    EXPECT_EQ(count_parameters(model), 7'615'616'512) << id;
    EXPECT_EQ(model.stored_dtype, DType::BFloat16) << id;
    EXPECT_THAT(model.notes, testing::IsEmpty()) << id;
  }
}

TEST_F(ModelSource, AHugeFileIsRefusedWithoutReadingIt) {
  const fs::path weights = write("model.safetensors", "");
  fs::resize_file(weights, 64 * kGiB);
  EXPECT_THAT(refusal(weights), HasSubstr("not the weights"));
}

TEST_F(ModelSource, EveryCatalogIdFindsItsOwnRowInAnyCase) {
  std::set<std::string> seen;
  for (const CatalogEntry& entry : catalog_entries()) {
    EXPECT_FALSE(entry.source.empty());
    for (const std::string& id : entry.ids) {
      EXPECT_TRUE(seen.insert(to_lower(id)).second) << id;
      const ModelConfig model = load_model(to_lower(id));
      EXPECT_EQ(model.name, id);
      EXPECT_EQ(model.hidden, entry.config.hidden) << id;
      EXPECT_THAT(model.notes, Not(testing::Contains(HasSubstr("defaults")))) << id;
    }
  }
  EXPECT_GE(catalog_entries().size(), 50);
}

TEST_F(ModelSource, OnlyIdsMatchInTheCatalog) {
  for (const char* text : {"llama", "bfloat16", "ids", "", ", ", "meta-llama/Llama-3.1"}) {
    EXPECT_FALSE(find_in_catalog(text).has_value()) << text;
  }
}

}  // namespace
}  // namespace dryfit
