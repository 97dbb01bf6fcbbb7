#include "explain/log.h"

#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "explain/pasted_text.h"
#include "explain/phrase_finder.h"

namespace dryfit {
namespace {

constexpr std::size_t kChunk = 4 * kMiB;
constexpr std::size_t kBefore = 96 * kKiB;  // a traceback, among those of other ranks
constexpr std::size_t kAfter = 16 * kKiB;
// A log that repeats its failure for ever is read no more slowly for it.
constexpr int kMostReadings = 48;
constexpr int kMostLooks = 20'000;

// As Transformers, DeepSpeed and the trainers print their arguments.
constexpr std::pair<std::string_view, const char*> kClues[] = {
    {"name_or_path", "model"},
    {"base_model", "model"},
    {"per_device_train_batch_size", "per_device_train_batch_size"},
    {"batch size per device", "per_device_train_batch_size"},
    {"gradient_accumulation_steps", "gradient_accumulation_steps"},
    {"max_seq_length", "max_length"},
    {"--max_length", "max_length"},
    {"--model_max_length", "max_length"},
    {"cutoff_len", "max_length"},
    {"sequence_len", "max_length"},
    {"gradient_checkpointing", "gradient_checkpointing"},
    {"activation_checkpointing", "gradient_checkpointing"},
    {"bf16", "bf16"},
    {"fp16", "fp16"},
    {"lora_r", "lora_r"},
    {"lora_rank", "lora_r"},
    {"load_in_4bit", "load_in_4bit"},
    {"use_liger_kernel", "use_liger_kernel"},
    {"ZeRO stage", "zero_stage"},
    {"nproc_per_node", "num_processes"},
    {"world_size", "num_processes"},
};

std::vector<std::string_view> all_phrases() {
  std::vector<std::string_view> phrases;
  for (const Sign& sign : all_signs()) phrases.push_back(sign.phrase);
  for (const auto& clue : kClues) phrases.push_back(clue.first);
  return phrases;
}

int fields_of(const Message& message) {
  return message.requested.has_value() + message.capacity.has_value() + message.free.has_value() +
         message.allocated.has_value() + message.reserved.has_value();
}

class Scanner {
 public:
  Log read(std::istream& text) {
    PhraseFinder finder(phrases_);
    for (std::size_t scanned = 0; text;) {
      const std::size_t held = buffer_.size();
      buffer_.resize(held + kChunk);
      text.read(buffer_.data() + held, kChunk);
      buffer_.resize(held + text.gcount());
      const std::size_t end = text ? buffer_.size() - kAfter : buffer_.size();
      finder.scan(std::string_view(buffer_).substr(scanned, end - scanned),
                  [&](std::size_t phrase, std::size_t at) { found(phrase, scanned + at); });
      scanned = std::min(end, kBefore);
      buffer_.erase(0, end - scanned);
    }
    return conclude();
  }

 private:
  struct Sightings {
    Log log;
    int readings = 0;
    int looks = 0;
  };

  // Where the phrase that ends at `end` begins.
  std::size_t start_of(std::size_t phrase, std::size_t end) const {
    auto letters = std::ranges::count_if(phrases_[phrase], PhraseFinder::counts);
    const std::size_t furthest = end - std::min<std::size_t>(end, 512);
    while (letters > 0 && end > furthest) letters -= PhraseFinder::counts(buffer_[--end]) ? 1 : 0;
    return end;
  }

  std::string_view slice(std::size_t begin, std::size_t length) const {
    return std::string_view(buffer_).substr(begin, length);
  }
  std::string_view leading_to(std::size_t end, std::size_t most) const {
    return slice(end - std::min(end, most), std::min(end, most));
  }

  void found(std::size_t phrase, std::size_t end) {
    if (seen_[phrase].looks == kMostLooks) return;
    ++seen_[phrase].looks;
    const std::size_t start = start_of(phrase, end);
    if (phrase < all_signs().size()) return found_sign(phrase, start, end);
    found_clue(kClues[phrase - all_signs().size()].second, start, end);
  }

  void found_clue(const std::string& setting, std::size_t start, std::size_t end) {
    const std::string_view rest = slice(end, 256);
    if (settings_.contains(setting) || rest.empty() || is_name_character(rest.front())) return;
    const bool is_flag = leading_to(start, 2) == "--";
    if (setting != "model" && start > 0 && is_name_character(buffer_[start - 1])) return;
    const std::size_t begin = std::min(rest.find_first_not_of(" =:\"',"), rest.size());
    const std::string_view value =
        rest.substr(begin, rest.find_first_of(" ,\"')}\r\n", begin) - begin);
    const bool is_assigned = is_flag || rest.substr(0, begin).find_first_of("=:") != kNowhere ||
                             setting == "zero_stage" || parse_integer(value);
    if (is_flag && (value.empty() || value.starts_with("--") || value == "\\")) {
      settings_[setting] = "true";
    } else if (is_assigned && !value.empty() && value != "None" && value != "null") {
      settings_[setting] = value;
    }
  }

  // Some phrases are common words, or the start of a longer number.
  static bool is_meant(const Sign& sign, std::string_view lead, std::string_view rest) {
    rest = rest.substr(0, rest.find('\n'));
    if (is_digit(sign.phrase.back())) return rest.empty() || !is_digit(rest.front());
    if (sign.phrase.starts_with("srun")) return rest.find("Out Of Memory") != kNowhere;
    if (sign.phrase == "OOMKilled") return rest.substr(0, 10).find("false") == kNowhere;
    if (sign.phrase == "Killed")
      return lead.find(": line ") != kNowhere ||
             (trim(rest).empty() && (trim(cleaned(lead, {})).empty() || lead.ends_with(']')));
    return true;
  }

  void found_sign(std::size_t phrase, std::size_t start, std::size_t end) {
    const Sign& sign = all_signs()[phrase];
    Sightings& seen = seen_[phrase];
    std::string_view lead = leading_to(start, 1024);
    lead.remove_prefix(lead.find_last_of("\r\n") + 1);
    if (!is_meant(sign, lead, slice(end, 256))) return;
    const std::string_view line = slice(start - lead.size(), lead.size() + 80);
    const std::optional<int> rank = rank_of_line(line.substr(0, line.find('\n')));
    if (rank) seen.log.ranks.insert(*rank);
    if (++seen.readings > kMostReadings) return;

    const Message message =
        read_message(sign, squashed(lead), squashed(cleaned(slice(start, kAfter), rank)));
    // A phrase that only stands in for a lost start must have its size.
    const bool stands_in =
        sign.phrase == "Tried to allocate" || sign.phrase.starts_with("OutOfMemoryError");
    if (stands_in && (!message.requested || lead.ends_with("you "))) return;
    if (message.device) seen.log.devices.insert(*message.device);
    if (seen.log.message && fields_of(*seen.log.message) >= fields_of(message)) return;
    seen.log.message = message;
    seen.log.rank = rank;
    seen.log.traceback = read_traceback(cleaned(leading_to(start, kBefore), rank));
  }

  Log conclude() {
    Log log;
    for (Sightings& seen : seen_) {
      if (!seen.log.message) continue;
      const Sign* sign = seen.log.message->sign;
      // A launcher reports its own end after any failure, and fragments repeat their message.
      const auto is_alike = [&](const Sign* other) { return other->memory == sign->memory; };
      if (!log.message) {
        log = std::move(seen.log);
      } else if (sign->memory != Memory::None && log.message->sign->memory != Memory::None &&
                 !is_alike(log.message->sign) && std::ranges::none_of(log.others, is_alike)) {
        log.others.push_back(sign);
      }
    }
    log.settings = std::move(settings_);
    return log;
  }

  std::vector<std::string_view> phrases_ = all_phrases();
  std::vector<Sightings> seen_{phrases_.size()};
  std::map<std::string, std::string> settings_;
  std::string buffer_;
};

}  // namespace

Log read_log(std::istream& text) { return Scanner().read(text); }

}  // namespace dryfit
