#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "core/bytes.h"
#include "core/error.h"
#include "core/shape.h"
#include "core/text.h"

namespace dryfit {
namespace {

TEST(Sizes, ReadAsPeopleTypeThem) {
  EXPECT_EQ(parse_size("1800MiB"), 1800 * kMiB);
  EXPECT_EQ(parse_size(" 1,800 mb "), 1800 * kMiB);
  EXPECT_EQ(parse_size("1.5G"), 1536 * kMiB);
  EXPECT_EQ(parse_size("512B"), 512);
  EXPECT_EQ(parse_size("0"), 0);
}

TEST(Sizes, AmbiguousOrAbsurdOnesAreRefused) {
  for (const char* text : {"", "2", "1,5GB", "-1GB", "GB", "1e30GB", "nanGB", "3 apples"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Sizes, PrintedOnesReadBackWithinTheirRounding) {
  EXPECT_TRUE(rc::check([] {
    const Bytes bytes = *rc::gen::inRange<Bytes>(0, 512 * kTiB);
    RC_ASSERT(std::abs(parse_size(format_bytes(bytes)).value() - bytes) <= bytes / 199);
  }));
}

TEST(Numbers, GroupedDigitsReadBack) {
  EXPECT_TRUE(rc::check([](std::int32_t number) {
    RC_ASSERT(parse_integer(with_commas(number)) == std::optional<std::int64_t>(number));
  }));
  EXPECT_EQ(parse_integer("4.096e3"), 4096);
  EXPECT_EQ(parse_integer("1.5"), std::nullopt);
  EXPECT_EQ(parse_number("0,100"), std::nullopt);
}

TEST(Nearest, FindsTyposAndPartialNames) {
  const std::vector<std::string> names = {"sgd", "adamw_torch", "adamw_torch_fused", "adafactor"};
  EXPECT_EQ(nearest("AdamW_troch", names), "adamw_torch");
  EXPECT_EQ(nearest("fused", names), "adamw_torch_fused");
}

TEST(Shapes, OverflowIsAnError) {
  const std::int64_t huge = std::int64_t{1} << 40;
  EXPECT_THROW((Shape{huge, huge}.numel()), Error);
}

}  // namespace
}  // namespace dryfit
