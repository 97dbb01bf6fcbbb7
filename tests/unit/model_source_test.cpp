#include "input/model_source.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "core/text.h"
#include "input/model_catalog.h"
#include "input/python_json.h"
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
