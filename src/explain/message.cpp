#include "explain/message.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/checked.h"
#include "core/text.h"
#include "explain/pasted_text.h"

namespace dryfit {
namespace {

using Phrases = std::initializer_list<std::string_view>;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kPrefixes = "kmgtpe";

// Every runtime's units are binary, whatever it calls them.
std::optional<Printed> size_at(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(":="), text.size()));
  std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string_view unit = text.substr(number.size());
  while (number.ends_with('.')) number.remove_suffix(1);
  const std::optional<double> value = number.empty() ? std::nullopt : parse_number(number);
  if (!value) return std::nullopt;
  const std::size_t power = unit.empty() ? kNowhere : kPrefixes.find(unit.front());
  const double scale = power == kNowhere ? 1 : std::pow(1024.0, static_cast<double>(power + 1));
  const std::size_t point = number.find('.');
  // A fraction of a byte means that the unit was cut off.
  if (*value * scale > static_cast<double>(kLargestTotal) ||
      (power == kNowhere && (point != kNowhere || unit.empty())))
    return std::nullopt;
  const double digit =
      std::pow(10.0, -static_cast<double>(point == kNowhere ? 0 : number.size() - point - 1));
  return Printed{std::llround(*value * scale),
                 power == kNowhere ? 0 : std::llround(scale * digit / 2)};
}

std::optional<Printed> after(std::string_view text, Phrases phrases) {
  for (const std::string_view phrase : phrases) {
    const std::size_t at = text.find(phrase);
    if (const auto size = at == kNowhere ? std::nullopt : size_at(text.substr(at + phrase.size())))
      return size;
  }
  return std::nullopt;
}

std::optional<Printed> before(std::string_view text, Phrases phrases) {
  const auto is_unit = [](std::string_view letters) {
    if (!letters.empty() && kPrefixes.find(letters.front()) != kNowhere) letters.remove_prefix(1);
    return letters.empty() || letters == "b" || letters == "ib" || letters == "bytes";
  };
  for (const std::string_view phrase : phrases) {
    for (std::size_t at = text.find(phrase); at != kNowhere; at = text.find(phrase, at + 1)) {
      const std::size_t last_digit = text.find_last_of(kDigits, at);
      if (last_digit == kNowhere || !is_unit(text.substr(last_digit + 1, at - last_digit - 1)))
        continue;
      const std::size_t start = text.find_last_not_of("0123456789.", last_digit) + 1;
      if (const auto size = size_at(text.substr(start, at - start))) return size;
    }
  }
  return std::nullopt;
}

std::optional<Bytes> bytes_of(const std::optional<Printed>& size) {
  return size ? std::optional(size->bytes) : std::nullopt;
}

std::optional<int> device_of(std::string_view text) {
  for (const std::string_view phrase : {".gpu", "(gpu", "(npu", "ondevice"}) {
    const std::size_t at = text.find(phrase);
    if (at == kNowhere) continue;
    const std::string_view rest = text.substr(at + phrase.size());
    if (const auto number = parse_integer(
            rest.substr(0, std::min<std::size_t>(rest.find_first_not_of(kDigits), 4))))
      return static_cast<int>(*number);
  }
  return std::nullopt;
}

// `dims` starts after the opening bracket.
std::optional<PrintedTensor> tensor_of(std::string_view dims, std::string_view type) {
  static constexpr std::tuple<std::string_view, const char*, int> kTypes[] = {
      {"bf16", "bf16", 2}, {"bfloat16", "bf16", 2}, {"f16", "fp16", 2},     {"float16", "fp16", 2},
      {"half", "fp16", 2}, {"f64", "fp64", 8},      {"float64", "fp64", 8}, {"double", "fp64", 8},
      {"f32", "fp32", 4},  {"float", "fp32", 4},    {"s64", "int64", 8},    {"int64", "int64", 8},
      {"s32", "int32", 4}, {"int32", "int32", 4},   {"s8", "int8", 1},      {"int8", "int8", 1},
      {"u8", "uint8", 1},  {"uint8", "uint8", 1},   {"pred", "bool", 1},    {"bool", "bool", 1}};
  PrintedTensor tensor;
  double elements = 1;
  for (const std::string& dim : split(dims.substr(0, dims.find_first_of("])")), ",")) {
    const std::int64_t size = parse_integer(dim).value_or(0);
    if (size <= 0) return std::nullopt;
    elements *= static_cast<double>(tensor.shape.emplace_back(size));
  }
  if (tensor.shape.empty() || elements > static_cast<double>(kLargestTensor)) return std::nullopt;
  const auto* known = std::ranges::find_if(
      kTypes, [&](const auto& row) { return type.starts_with(std::get<0>(row)); });
  if (known == std::end(kTypes)) return tensor;
  tensor.dtype = std::get<1>(*known);
  tensor.bytes = static_cast<Bytes>(elements) * std::get<2>(*known);
  return tensor;
}

// TensorFlow's "shape[8,512] and type float", and XLA's "Shape: bf16[8,512]".
std::vector<PrintedTensor> tensors_in(std::string_view text) {
  constexpr std::size_t kMost = 3;
  constexpr std::string_view kType = "]andtype";
  std::vector<PrintedTensor> tensors;
  for (std::size_t at = text.find("shape"); at != kNowhere && tensors.size() < kMost;
       at = text.find("shape", at + 1)) {
    const std::string_view rest = text.substr(at + 5, 200);
    const std::size_t open = rest.find('[');
    const std::size_t type = rest.find(kType);
    if (open > 5) continue;
    const auto tensor =
        tensor_of(rest.substr(open + 1), open > 0           ? rest.substr(1)
                                         : type == kNowhere ? ""
                                                            : rest.substr(type + kType.size()));
    if (tensor) tensors.push_back(*tensor);
    if (open == 0) break;
  }
  return tensors;
}

void read_caching(std::string_view text, Message& message) {
  message.device = device_of(text);
  message.requested = after(text, {"toallocate", "requestedsize", "requested"});
  message.capacity = after(text, {"totalcapacityof", "totalcapactyof", "devicelimit"});
  if (!message.capacity) message.capacity = before(text, {"totalcapacity"});
  message.free = bytes_of(after(text, {"(accordingtocuda)"}));
  if (!message.free) message.free = bytes_of(before(text, {"isfree", "free"}));
  message.allowed = bytes_of(before(text, {"allowed;"}));
  message.allocated = bytes_of(before(text, {"alreadyallocated", "isallocatedbypytorch"}));
  if (!message.allocated) message.allocated = bytes_of(after(text, {"currentlyallocated"}));
  message.reserved = bytes_of(before(text, {"reservedintotal"}));
  if (const auto idle = before(text, {"isreservedbypytorch", "cached"});
      idle && message.allocated && !message.reserved)
    message.reserved = *message.allocated + idle->bytes;
  // Despite its wording, this is the private pools' idle memory, and "allocated" includes it.
  if (const auto pools = before(text, {"allocatedinprivatepools"}); pools && message.allocated)
    message.allocated = std::max<Bytes>(*message.allocated - pools->bytes, 0);
  message.own_process = bytes_of(after(text, {"thisprocesshas"}));
  for (std::size_t at = text.find("process"); at != kNowhere; at = text.find("process", at + 1)) {
    const std::string_view rest = text.substr(at + 7);
    const std::size_t pid = rest.find_first_not_of(kDigits);
    if (pid == 0 || pid == kNowhere || !rest.substr(pid).starts_with("has")) continue;
    if (const auto size = size_at(rest.substr(pid + 3))) message.processes.push_back(size->bytes);
  }
  message.is_expandable = text.find("expandable_segmentsisenabled") != kNowhere;
}

void read_mps(std::string_view text, Message& message) {
  message.requested = after(text, {"toallocate"});
  message.capacity = after(text, {"maxallowed"});
  message.allocated = message.reserved = bytes_of(after(text, {"mpsallocated"}));
  const auto other = after(text, {"otherallocations"});
  if (message.capacity && message.reserved && other)
    message.free = std::max<Bytes>(message.capacity->bytes - *message.reserved - other->bytes, 0);
}

void read_tensor(std::string_view lead, std::string_view text, Message& message) {
  message.tensors = tensors_in(text);
  text = text.substr(0, 240);
  message.requested = after(text, {"roundedto", "toallocate", "toreserve", "size::", "buffersize",
                                   "callocasync", "calloc"});
  if (!message.requested) message.requested = before(lead, {")fromdevice"});
  if (!message.requested && !message.tensors.empty() && message.tensors.front().bytes)
    message.requested = Printed{message.tensors.front().bytes.value_or(0)};
  message.free = bytes_of(before(text, {"free"}));
  message.in_one_piece = bytes_of(before(text, {"reservable"}));
  message.capacity = before(text, {"totalcapacity"});
}

void read_process(std::string_view text, Message& message) {
  text = text.substr(0, 400);
  for (const std::string_view part : {"anon-rss", "file-rss", "shmem-rss"}) {
    if (const auto size = after(text, {part}))
      message.allocated = message.allocated.value_or(0) + size->bytes;
  }
  if (message.allocated) return;
  message.allocated = bytes_of(before(text, {"/"}));
  message.capacity = after(text, {"gb/"});
}

// Up to where another message begins, or other output would be taken for its fields.
std::string_view own_part(std::string_view text) {
  constexpr std::size_t kLongest = 4000;
  const std::size_t start = std::min(text.find("toallocate"), std::size_t{60});
  return text.substr(0, std::min({kLongest, text.find("outofmemory.", start),
                                  text.find("traceback("), text.find("ifreserved")}));
}

}  // namespace

Message read_message(const Sign& sign, std::string_view lead, std::string_view text) {
  Message message = {&sign};
  switch (sign.form) {
    case Form::Caching:
    case Form::Ascend:
    case Form::Async:
      read_caching(own_part(text), message);
      break;
    case Form::Mps:
      read_mps(text.substr(0, 240), message);
      break;
    case Form::Tensor:
    case Form::Scratch:
      read_tensor(lead, text, message);
      break;
    case Form::Program:
      message.tensors = tensors_in(text);
      message.requested = after(text.substr(0, 160), {"used", "requires"});
      message.capacity = before(text.substr(0, 160), {"hbm.exceeded", "available", "hbm"});
      break;
    case Form::Process:
      read_process(text, message);
      break;
    case Form::Unsized:
      break;
  }
  return message;
}

std::optional<PrintedTensor> read_compiled_tensor(std::string_view text) {
  constexpr std::string_view kCall = "empty_strided_cuda((";
  const std::size_t at = text.rfind(kCall);
  if (at == kNowhere) return std::nullopt;
  text.remove_prefix(at + kCall.size());
  constexpr std::string_view kModule = "torch.";
  const std::size_t type = text.find(kModule);
  return tensor_of(text, type == kNowhere ? "" : text.substr(type + kModule.size()));
}

}  // namespace dryfit
