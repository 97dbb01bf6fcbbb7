#include <gtest/gtest.h>

#include "fuzz/mutate_program.h"
#include "fuzz/run_program.h"
#include "program/syntax.h"
#include "store/shipped.h"

namespace dryfit {
namespace {

TEST(ShippedPrograms, EachIsOfItsFilesType) {
  const Names types = store::shipped_types();
  ASSERT_FALSE(types.empty());
  for (const std::string& type : types)
    EXPECT_EQ(to_lower(store::shipped_program(type)->model_type), type);
}

// tests/fuzz/program_fuzz.cpp goes on from here.
TEST(ShippedPrograms, ADamagedOneRunsOrIsRefused) {
  constexpr std::uint32_t kMutants = 600;
  const Names types = store::shipped_types();
  ASSERT_FALSE(types.empty());
  int ran = 0;
  for (std::uint32_t seed = 0; seed < kMutants; ++seed) {
    const std::string& type = types[seed % types.size()];
    SCOPED_TRACE(fmt::format("{}, seed {}", type, seed));
    ran += runs_as_program(mutate_program(store::shipped_program(type)->code->text, seed)) ? 1 : 0;
  }
  // Some get through the interpreter, and some are caught.
  EXPECT_GT(ran, 0);
  EXPECT_LT(ran, kMutants);
}

}  // namespace
}  // namespace dryfit
