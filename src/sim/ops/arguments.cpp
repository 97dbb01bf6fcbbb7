#include "sim/ops/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace dryfit::sim {

std::int64_t bounded(std::int64_t number) {
  if (number > kLargestTensor || number < -kLargestTensor) throw_too_large();
  return number;
}

Shape integers_from(const Value& value) {
  if (value.as<List>() == nullptr) return {bounded(value.integer())};
  Shape integers;
  for (const Value& item : value.list()) integers.push_back(bounded(item.integer()));
  return integers;
}

Shape shape_from(const Value& value) {
  const Shape shape = integers_from(value);
  for (const std::int64_t size : shape) {
    if (size < 0) throw Error("a size cannot be {}", size);
  }
  return shape;
}

Shape dims_from(const Value& value, int rank) {
  Shape dims;
  for (const std::int64_t given : integers_from(value)) {
    const int dim = wrapped_dim(given, rank);
    if (std::ranges::count(dims, dim) != 0) throw Error("dimension {} is named twice", dim);
    if (rank > 0) dims.push_back(dim);
  }
  return dims;
}

void check_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size) throw Error("index {} is not one of {}", index, size);
}

std::int64_t length_of(const Slice& slice, std::int64_t size) {
  if (slice.step < 1) throw Error("a slice's step cannot be {}", slice.step);
  const auto place = [&](std::int64_t given) {
    return std::clamp<std::int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const std::int64_t distance = place(slice.stop.value_or(size)) - place(slice.start.value_or(0));
  return distance > 0 ? (distance - 1) / slice.step + 1 : 0;
}

void check_expands(const Shape& shape, const Shape& wanted) {
  if (broadcast(shape, wanted) != wanted)
    throw Error("[{}] does not expand to [{}]", fmt::join(shape, ", "), fmt::join(wanted, ", "));
}

std::optional<Layout> layout_from(const Value& value, const Shape& shape) {
  if (value.is_none()) return std::nullopt;
  const std::string_view format = value.text().substr(value.text().starts_with("torch.") ? 6 : 0);
  if (format == "preserve_format") return std::nullopt;
  if (format == "contiguous_format") return contiguous_layout(shape);
  if (format.starts_with("channels_last")) return channels_last_layout(shape);
  throw Error("there is no memory format '{}'", format);
}

Tensor values_from(const Value& value) {
  if (value.as<Tensor>() != nullptr) return value.tensor();
  value.number();
  return {};
}

Tensors tensors_from(const Value& value) {
  Tensors tensors;
  tensors.reserve(value.list().size());
  for (const Value& item : value.list()) tensors.push_back(item.tensor());
  return tensors;
}

List list_of(Tensors tensors) {
  return {std::make_move_iterator(tensors.begin()), std::make_move_iterator(tensors.end())};
}

}  // namespace dryfit::sim
