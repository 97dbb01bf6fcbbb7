#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace dryfit {

// Finds many phrases in one pass. Only letters, digits and "-" count, in any case, so a line may
// be wrapped or spaced anywhere. It keeps its place between calls.
class PhraseFinder {
 public:
  explicit PhraseFinder(std::span<const std::string_view> phrases);

  static bool counts(char c) { return kSymbols[static_cast<unsigned char>(c)] != 0; }

  // Calls `found(phrase, end)` for each that ends in `text`. Of several that end together, the
  // longest.
  template <typename Found>
  void scan(std::string_view text, Found found) {
    const std::uint32_t* next = next_.data();
    std::uint32_t state = state_;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const std::uint8_t symbol = kSymbols[static_cast<unsigned char>(text[i])];
      state = next[state + symbol];
      if (state >= first_end_ && symbol != 0) found(ends_[(state - first_end_) / kWidth], i + 1);
    }
    state_ = state;
  }

 private:
  static constexpr std::uint32_t kWidth = 38;
  static constexpr std::array<std::uint8_t, 256> kSymbols = [] {
    std::array<std::uint8_t, 256> symbols{};
    for (std::uint8_t i = 0; i < 26; ++i) symbols['a' + i] = symbols['A' + i] = 1 + i;
    for (std::uint8_t i = 0; i < 10; ++i) symbols['0' + i] = 27 + i;
    symbols['-'] = 37;
    return symbols;
  }();

  // A state is the place of its row. Those that end a phrase come last.
  std::vector<std::uint32_t> next_;
  std::vector<std::size_t> ends_;
  std::uint32_t first_end_ = 0;
  std::uint32_t state_ = 0;
};

}  // namespace dryfit
