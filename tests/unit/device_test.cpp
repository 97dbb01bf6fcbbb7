#include "job/device.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "job/cards.h"
#include "unit/refusal.h"

namespace dryfit {
namespace {

using testing::ElementsAre;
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
      {"A100-SXM4-40GB", "a100-40gb"},
      {"A100 (80GB)", "a100-80gb"},
      {"H100 80GB PCIe", "h100-pcie"},
      {"NVIDIA GeForce RTX 4090 Laptop GPU", "rtx4090-laptop"},
      {"4090 mobile", "rtx4090-laptop"},
      {"Laptop RTX 4070", "rtx4070-laptop"},
      {"NVIDIA GeForce RTX 3050 6GB Laptop GPU", "rtx3050-laptop-6gb"},
      {"RTX 3080 Laptop 16 GB", "rtx3080-laptop-16gb"},
      {"RTX 3080 Max-Q", "rtx3080-laptop-8gb"},
      {"GeForce RTX 2070 with Max-Q Design", "rtx2070"},
      {"NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070ti-super"},
      {"4060ti 16g", "rtx4060ti-16gb"},
      {"4080S", "rtx4080-super"},
      {"NVIDIA GeForce RTX 4090 D", "rtx4090d"},
      {"NVIDIA GeForce RTX 5090 D v2", "rtx5090d-v2"},
      {"NVIDIA TITAN RTX", "titan-rtx"},
      {"Quadro RTX 8000", "quadro-rtx-8000"},
      {"NVIDIA RTX A5000", "rtx-a5000"},
      {"NVIDIA RTX 4000 SFF Ada Generation", "rtx-4000-ada"},
      {"NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx-pro-6000"},
      {"NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtx-pro-6000"},
      {"NVIDIA RTX PRO 5000 72GB Blackwell", "rtx-pro-5000-72gb"},
      {"NVIDIA A800 80GB PCIe", "a800-80gb"},
      {"NVIDIA H800 PCIe", "h800"},
      {"NVIDIA H20", "h20"},
      {"NVIDIA H20-3e", "h20-141gb"},
      {"NVIDIA H200 NVL", "h200"},
      {"NVIDIA GH200 480GB", "gh200"},  // that is the host's memory
      {"NVIDIA GH200 144G HBM3e", "gh200-144gb"},
      {"NVIDIA B300 SXM6 AC", "b300"},
      {"NVIDIA GB10", "dgx-spark"},
      {"AMD Instinct MI250X/MI250", "mi250x"},
      {"AMD Instinct MI325X", "mi325x"},
      {"AMD Radeon RX 7900 XTX", "rx7900xtx"},
      {"7900xt", "rx7900xt"},
      {"AMD Radeon AI PRO R9700", "r9700"},
  };
  for (const auto& [name, id] : names) EXPECT_EQ(card(name).id, id) << name;
}

TEST(Devices, AnAmbiguousNameTakesTheSmallerCardAndShowsIt) {
  EXPECT_EQ(card("a100").name, "A100 40GB");
  EXPECT_EQ(card("v100").name, "V100 16GB");
  EXPECT_EQ(card("RTX 4060 Ti").name, "RTX 4060 Ti 8GB");
  EXPECT_EQ(card("RTX 6000").name, "Quadro RTX 6000");
}

TEST(Devices, OnlyTheRtx3060IsTheLargerOfItsName) {
  std::set<std::string> larger;
  for (const Card& row : cards()) {
    for (const std::string& name : row.names) {
      const Hardware taken = parse_hardware(name);
      if (taken.device.capacity > row.device.capacity) larger.insert(taken.device.name);
      if (taken.device.id != row.device.id) {
        EXPECT_THAT(taken.device.name, testing::EndsWith("GB")) << name;
      }
    }
  }
  EXPECT_THAT(larger, ElementsAre("RTX 3060 12GB"));
}

TEST(Devices, NoCardHasMoreThanItIsSoldWithNorMuchLess) {
  for (const Card& row : cards()) {
    EXPECT_EQ(row.device.capacity, std::ranges::min(row.capacities)) << row.device.id;
    EXPECT_LE(std::ranges::max(row.capacities), row.sold_as) << row.device.id;
    EXPECT_GE(row.device.capacity, row.sold_as / 10 * 9) << row.device.id;
  }
}

TEST(Devices, ACapacityTellsTheLikeliestCard) {
  const auto with = [](double gib) {
    const auto found = card_with_capacity(Runtime::Cuda, std::llround(gib * kGiB), 0.02);
    return found ? found->id : "";
  };
  const std::vector<std::pair<double, const char*>> seen = {
      {14.56, "t4"},
      {14.74, "t4"},
      {15.77, "v100-16gb"},
      {15.89, "p100"},
      {23.52, "rtx4090"},
      {23.64, "rtx4090"},
      {23.56, "rtx3090"},
      {23.69, "rtx3090"},
      {10.76, "rtx2080ti"},
      {44.39, "l40s"},
      {79.15, "a100-80gb"},
      {139.80, "h200"},
      {119.7, "dgx-spark"},
      {79.35, "a100-80gb"},
      {23.99, "rtx4090"},
      {60, ""},
      {8, ""},
      {6, ""},
      {12, ""},
  };
  for (const auto& [gib, id] : seen) EXPECT_EQ(with(gib), id) << gib;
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
  EXPECT_EQ(h100.outside.high, 788 * kMiB);
  EXPECT_EQ(card("rtx4080").outside.typical, 4 * kMiB * 76);
  EXPECT_EQ(card("a100").outside.high, 5 * kMiB * 108);  // above its one observation
}

TEST(Devices, ACountComesBeforeOrAfterTheName) {
  for (const char* text :
       {"T4 x2", "GPU T4 x 2", "t4x2", "2x T4", "2*T4", "T4*2", "2×T4", "T4:2"}) {
    const Hardware hardware = parse_hardware(text);
    EXPECT_EQ(std::tuple(hardware.device.id, hardware.count), std::tuple("t4", 2)) << text;
  }
  for (const Device& device : device_catalog()) {
    for (const std::string& text :
         {"8x" + device.id, device.id + "x8", "8 x " + device.name, device.name + " x 8"}) {
      const Hardware hardware = parse_hardware(text);
      EXPECT_EQ(std::tuple(hardware.device.id, hardware.count), std::tuple(device.id, 8)) << text;
    }
  }
  EXPECT_EQ(parse_hardware("4090x2").count, 2);
  EXPECT_EQ(parse_hardware("2x4090").count, 2);
  EXPECT_EQ(parse_hardware("24GB x4").count, 4);
  EXPECT_EQ(parse_hardware("rtx4090").count, 1);
  EXPECT_EQ(parse_hardware("8xA100-40GB").count, 8);
  EXPECT_EQ(parse_hardware("2 X RTX 3090").count, 2);
  EXPECT_EQ(parse_hardware("4x24GB").count, 4);
  for (const char* text : {"0xh100", "-1xh100", "1.5xh100", "99999999999xh100", "h100 x0"}) {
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

TEST(Devices, AHintIsGivenOnlyWhereNoOtherCardCanBeMeant) {
  EXPECT_THAT(device_refusal("rtx4091"), HasSubstr("'rtx4090'?"));
  EXPECT_THAT(device_refusal("RTX 409 Laptop"), HasSubstr("'rtx4090-laptop'?"));
  EXPECT_THAT(device_refusal("RTX Ada 6000"), HasSubstr("'rtx-6000-ada'?"));
  EXPECT_THAT(device_refusal("2x rxt4090"), HasSubstr("'rtx4090'?"));
  EXPECT_THAT(device_refusal("ti4060"), HasSubstr("'rtx4060ti-8gb'?"));
  // Each is near a card with more memory than it has, or may have.
  for (const char* text :
       {"rtx500", "RTX A500", "h10", "m40", "a16", "a100-20gb", "Tesla P100-PCIE-12GB",
        "NVIDIA RTX A5000 Laptop GPU", "RTX 5000 Ada Generation Laptop GPU", "RTX PRO 5000 Max-Q",
        "NVIDIA A100-SXM4-80GB MIG 1g.10gb", "NVIDIA A10-4Q", "AMD Radeon Graphics", "6000", "24",
        "8x", ""}) {
    EXPECT_THAT(device_refusal(text),
                testing::AllOf(HasSubstr("give its size"), Not(HasSubstr("Did you mean"))))
        << text;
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
        *rc::gen::container<std::string>(rc::gen::elementOf(std::string("0148.e-x*: GBat\xff")));
    if (device_refusal(text).empty()) RC_ASSERT(card(text).capacity > 0);
  }));
}

}  // namespace
}  // namespace dryfit
