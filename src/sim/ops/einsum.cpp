// torch.einsum, as ATen/native/Linear.cpp has it: the operands get a dimension for every label, and
// are then contracted from left to right.

#include <cctype>
#include <string>

#include "sim/autocast.h"
#include "sim/ops.h"
#include "sim/ops/arguments.h"
#include "sim/ops/blas.h"
#include "sim/ops/reduce_kernel.h"
#include "sim/ops/rules.h"

namespace dryfit::sim {
namespace {

// A character for each dimension. Those under an ellipsis are the last `hidden` of these digits.
constexpr std::string_view kHiddenLabels = "01234567";
static_assert(kHiddenLabels.size() >= Shape::kMaxRank);

std::string labels_of(std::string_view term, std::optional<int> rank, int& hidden) {
  std::string labels;
  for (const char letter : term) {
    if (letter != ' ') labels += letter;
  }
  const std::size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  const int count = rank ? *rank - static_cast<int>(labels.size()) : hidden;
  if (!std::ranges::all_of(labels,
                           [](unsigned char letter) { return std::isalpha(letter) != 0; }) ||
      count < 0 || (rank && count > 0 && dots == std::string::npos))
    throw Error("the equation does not fit its operands");
  if (dots == std::string::npos) return labels;
  hidden = std::max(hidden, count);
  return labels.insert(dots, kHiddenLabels.substr(kHiddenLabels.size() - count));
}

struct Equation {
  std::vector<std::string> operands;
  std::string order;  // the result's labels, and then those that are summed over
  int kept = 0;
};

Equation equation_of(std::string_view text, const Tensors& operands) {
  constexpr std::size_t kLongest = 256;
  const std::size_t arrow = text.find("->");
  std::string_view terms = text.substr(0, arrow);
  if (text.size() > kLongest || std::ranges::count(terms, ',') + 1 != std::ssize(operands))
    throw Error("the equation does not fit its operands");
  Equation equation;
  std::string all;
  int hidden = 0;
  for (const Tensor& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    all += equation.operands.emplace_back(labels_of(term, operand.rank(), hidden));
  }

  std::string& order = equation.order;
  if (arrow != std::string_view::npos) {
    order = labels_of(text.substr(arrow + 2), std::nullopt, hidden);
  } else {
    std::ranges::copy_if(all, std::back_inserter(order), [&](char label) {
      return label > '9' && std::ranges::count(all, label) == 1;
    });
    std::ranges::sort(order);
    order.insert(0, kHiddenLabels.substr(kHiddenLabels.size() - hidden));
  }
  equation.kept = static_cast<int>(order.size());
  std::string rest = all;
  std::ranges::sort(rest);
  for (const char label : rest) {
    if (order.find(label) == std::string::npos) order += label;
  }
  for (const char label : order) {
    if (std::ranges::count(order, label) > 1 || all.find(label) == std::string::npos)
      throw Error("the result's label '{}' is repeated, or is no operand's", label);
  }
  return equation;
}

Tensor aligned(Tensor operand, const std::string& labels, const std::string& order) {
  Shape permutation;
  for (const char label : order) {
    if (std::ranges::count(labels, label) > 1) throw Error("diagonals are not modelled");
    const std::size_t place = labels.find(label);
    if (place == std::string::npos) operand = unsqueeze(operand, operand.rank());
    permutation.push_back(place == std::string::npos ? operand.rank() - 1
                                                     : static_cast<int>(place));
  }
  return permute(operand, permutation);
}

Shape joined(std::initializer_list<const Shape*> groups) {
  Shape all;
  for (const Shape* group : groups) {
    for (const std::int64_t dim : *group) all.push_back(dim);
  }
  return all;
}

std::int64_t elements_along(const Tensor& x, const Shape& dims) {
  std::int64_t count = 1;
  for (const std::int64_t dim : dims) count *= x.size(static_cast<int>(dim));
  return count;
}

// sumproduct_pair, which keeps the dimensions that it sums over.
Tensor contracted(Tensor left, Tensor right, Dims summed_over) {
  if (summed_over.none()) return left * right;
  Shape batch, rows, depth, columns;  // lists of dimensions
  for (int dim = 0; dim < left.rank(); ++dim) {
    const bool in_left = left.size(dim) != 1;
    (summed_over[dim]       ? depth
     : !in_left             ? columns
     : right.size(dim) != 1 ? batch
                            : rows)
        .push_back(dim);
  }
  // The other way round, the result is contiguous.
  if (rows.rank() > 0 && columns.rank() > 0 && columns[-1] < rows[0]) {
    std::swap(left, right);
    std::swap(rows, columns);
  }

  const Shape order = joined({&batch, &rows, &depth, &columns});
  const Shape sizes = reduced_shape(broadcast(left.shape(), right.shape()), summed_over, true);
  Shape shape = order;
  Shape inverse = order;
  for (int place = 0; place < order.rank(); ++place) {
    shape[place] = sizes[static_cast<int>(order[place])];
    inverse[static_cast<int>(order[place])] = place;
  }
  const Shape left_shape = {elements_along(left, batch), elements_along(left, rows),
                            elements_along(left, depth)};
  const Shape right_shape = {left_shape[0], left_shape[2], elements_along(right, columns)};
  left = reshape(permute(left, order), left_shape);
  right = reshape(permute(right, joined({&batch, &depth, &columns, &rows})), right_shape);
  return permute(reshape(bmm(left, right), shape), inverse);
}

Value einsum_rule(Arguments a) {
  Tensors operands = tensors_from(a[1]);
  const Equation equation = equation_of(a[0].text(), operands);
  for (Tensor& operand : operands) operand = Autocast::lowered(operand);
  const Tensors cast = operands;
  const Scoped inside(state().autocast, std::nullopt);
  Shape sizes;
  std::array<int, Shape::kMaxRank> users{};  // operands that vary along each dimension
  for (std::size_t i = 0; i < operands.size(); ++i) {
    operands[i] = aligned(operands[i], equation.operands[i], equation.order);
    sizes = broadcast(sizes, operands[i].shape());
    for (int dim = 0; dim < sizes.rank(); ++dim) users[dim] += operands[i].size(dim) != 1;
  }

  Tensor result = std::move(operands[0]);
  for (Tensor& next : std::span(operands).subspan(1)) {
    Dims shared, only_left, only_right;
    for (int dim = equation.kept; dim < sizes.rank(); ++dim) {
      const bool in_left = result.size(dim) != 1;
      const bool in_right = next.size(dim) != 1;
      if (in_left && in_right) --users[dim];
      if (users[dim] != 1 || (!in_left && !in_right)) continue;
      (in_left && in_right ? shared : in_left ? only_left : only_right).set(dim);
      users[dim] = 0;
    }
    if (only_left.any()) result = sum(result, only_left, true);
    if (only_right.any()) next = sum(next, only_right, true);
    result = contracted(result, std::move(next), shared);
  }
  if (equation.kept == sizes.rank()) return result;
  const Dims summed_over = ~Dims() << equation.kept;
  if (operands.size() == 1) return sum(result, summed_over, false);
  return reshape(result, reduced_shape(result.shape(), summed_over, false));
}

constexpr std::array kEinsumRules = {Rule{"einsum", "equation *operands", einsum_rule}};

}  // namespace

Rules einsum_rules() { return kEinsumRules; }

}  // namespace dryfit::sim
