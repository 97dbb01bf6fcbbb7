#include "job/device.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>

#include "unit/refusal.h"

namespace dryfit {
namespace {

using testing::HasSubstr;
using testing::Not;

Device card(std::string_view text) { return parse_hardware(text).device; }

std::string device_refusal(std::string_view text) {
  return refusal_of([&] { parse_hardware(text); });
}

TEST(Devices, AreFoundAsPeopleAndNvidiaSmiNameThem) {
  const std::vector<std::pair<const char*, const char*>> names = {
      {" H100 ", "h100"},
      {"NVIDIA H100 80GB HBM3", "h100"},
      {"h100-sxm", "h100"},
      {"NVIDIA H100 PCIe", "h100-pcie"},
      {"NVIDIA H100 NVL", "h100-nvl"},
      {"Tesla T4", "t4"},
      {"NVIDIA GeForce RTX 4090", "rtx4090"},
      {"4090", "rtx4090"},
      {"rtx_4080", "rtx4080"},
      {"NVIDIA A100-SXM4-80GB", "a100-80gb"},
      {"NVIDIA A100 80GB PCIe", "a100-80gb"},
      {"A100-SXM-40GB", "a100-40gb"},
      {"a100 80 gb", "a100-80gb"},
      {"Tesla V100-SXM2-32GB", "v100-32gb"},
      {"NVIDIA RTX 6000 Ada Generation", "rtx-6000-ada"},
      {"a10", "a10"},
      {"a10g", "a10g"},
  };
  for (const auto& [name, id] : names) EXPECT_EQ(card(name).id, id) << name;
}

TEST(Devices, AnAmbiguousNameTakesTheSmallerCardAndShowsIt) {
  EXPECT_EQ(card("a100").name, "A100 40GB");
  EXPECT_EQ(card("v100").name, "V100 16GB");
}

TEST(Devices, EveryCardAnswersToItsIdAndItsName) {
  EXPECT_TRUE(std::ranges::is_sorted(device_catalog(), {}, &Device::capacity));
  for (const Device& device : device_catalog()) {
    EXPECT_EQ(card(device.id).id, device.id);
    EXPECT_EQ(card(device.name).id, device.id);
    EXPECT_LE(device.outside.low, device.outside.typical) << device.id;
    EXPECT_LE(device.outside.typical, device.outside.high) << device.id;
  }
}

TEST(Devices, OutsideMemoryIsObservedOrElseByTheRule) {
  const Device h100 = card("h100");
  EXPECT_EQ(format_bytes(h100.capacity), "79.2 GiB");
  EXPECT_EQ(h100.outside.typical, 686 * kMiB);  // 0.67 GiB
  EXPECT_EQ(h100.outside.high, 768 * kMiB);
  EXPECT_EQ(card("rtx4080").outside.typical, 4 * kMiB * 76);
  EXPECT_EQ(card("a100").outside.high, 5 * kMiB * 108);  // above its one observation
}

TEST(Devices, ACountComesBeforeAnX) {
  EXPECT_EQ(parse_hardware("rtx4090").count, 1);
  EXPECT_EQ(parse_hardware("8xA100-40GB").count, 8);
  EXPECT_EQ(parse_hardware("2 X RTX 3090").count, 2);
  EXPECT_EQ(parse_hardware("4x24GB").count, 4);
  for (const char* text : {"0xh100", "-1xh100", "1.5xh100", "99999999999xh100"}) {
    EXPECT_THAT(device_refusal(text), HasSubstr("number of GPUs")) << text;
  }
}

TEST(Devices, ASizeIsTheSmallestAmpereCardSoldAsThatSize) {
  EXPECT_EQ(card("8GB").capacity, 7780 * kMiB);
  EXPECT_EQ(card("8 GiB").capability, 86);
  EXPECT_EQ(card("24gb").capacity, card("a10").capacity);
  EXPECT_EQ(card("40G").capacity, card("a100-40gb").capacity);
  EXPECT_EQ(card("80GB").capacity, card("a100-80gb").capacity);
  EXPECT_EQ(card("4GB").capacity, 3890 * kMiB);
  EXPECT_EQ(card("32GB").capacity, (card("24GB").capacity + card("40GB").capacity) / 2);
  EXPECT_EQ(card("160GB").capacity, 2 * card("80GB").capacity);
  for (const char* text : {"0GB", "0", "80MB", "100TB"}) {
    EXPECT_THAT(device_refusal(text), HasSubstr("out of range")) << text;
  }
}

TEST(Devices, CapacityGrowsWithTheSizeAndStaysBelowIt) {
  EXPECT_TRUE(rc::check([] {
    const Bytes mib = *rc::gen::inRange<Bytes>(256, 200 * kKiB);
    const Device device = card(fmt::format("{}MiB", mib));
    RC_ASSERT(device.capacity < mib * kMiB);
    RC_ASSERT(device.capacity < card(fmt::format("{}MiB", mib + 8)).capacity);
    RC_ASSERT(card(device.id).capacity == device.capacity);
  }));
}

TEST(Devices, ALookAlikeIsSuggestedButNeverTaken) {
  EXPECT_THAT(device_refusal("rtx4091"), HasSubstr("'rtx4090'"));
  for (const char* text : {"RTX 4060 Ti", "a100-20gb", "h200 nvl", "l40", "24", "8x", ""}) {
    EXPECT_THAT(device_refusal(text), HasSubstr("unknown GPU")) << text;
  }
}

TEST(Devices, EachMakerHasItsRuntime) {
  EXPECT_EQ(card("Intel Gaudi 2").runtime, Runtime::Gaudi);
  EXPECT_EQ(card("AMD Instinct MI300X").runtime, Runtime::Rocm);
  EXPECT_EQ(card("tpu-v6e").runtime, Runtime::Xla);
}

TEST(Devices, ATpuSliceIsNamedByItsCores) {
  EXPECT_EQ(parse_hardware("tpu-v3-8").count, 8);
  EXPECT_EQ(parse_hardware("v5litepod-16").count, 16);
  EXPECT_EQ(parse_hardware("TPU v4-8").count, 4);  // two cores share a chip's memory
  EXPECT_THAT(device_refusal("tpu-v4-3"), HasSubstr("a multiple of 2 cores"));
}

TEST(Devices, AnyTextIsACardOrAnError) {
  EXPECT_TRUE(rc::check([] {
    const auto text =
        *rc::gen::container<std::string>(rc::gen::elementOf(std::string("0148.e-x GBat\xff")));
    if (device_refusal(text).empty()) RC_ASSERT(card(text).capacity > 0);
  }));
}

}  // namespace
}  // namespace dryfit
