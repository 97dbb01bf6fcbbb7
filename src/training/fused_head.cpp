#include "training/fused_head.h"

#include <algorithm>

#include "sim/autograd.h"
#include "sim/ops.h"

namespace dryfit::training {
namespace {

using namespace sim;

struct Tiling {
  std::int64_t tokens;
  std::int64_t words;
};
constexpr Tiling kTritonTiles = {4096, 32768};
constexpr Tiling kPyTorchTiles = {2048, 8192};

Tiling tiling_of(LogProbs way) { return way == LogProbs::Chunked ? kPyTorchTiles : kTritonTiles; }

Tensor make_tile(const Tensor& rows, DType dtype, Tiling tiling = kTritonTiles) {
  return empty("logits", Shape{std::min(rows.size(0), tiling.tokens), tiling.words}, dtype);
}

// What stands in PyTorch for Triton's kernel: a buffer, a result that outlasts its round, and so
// many more at once.
class WideTiles {
 public:
  WideTiles(const Tensor& rows, LogProbs way)
      : buffer_(way == LogProbs::Chunked ? make_tile(rows, DType::Float32, kPyTorchTiles)
                                         : Tensor()) {}

  void fold(int temporaries) {
    if (!buffer_) return;
    Tensors alive;
    for (int i = 0; i < temporaries; ++i) alive.push_back(pointwise("exp", buffer_));
    last_ = alive.front();
  }

 private:
  Tensor buffer_;
  Tensor last_;
};

// Calls `each_row` with the tokens of a row of tiles, and then `each_tile` with the words of each.
// Every tile has the same temporaries, so two each way stand for all: of each temporary two are
// alive as one replaces the other.
template <typename Row, typename Tile>
void over_tiles(const Tensor& rows, const Tensor& weight, Tiling tiling, int sweeps, Row each_row,
                Tile each_tile) {
  const std::int64_t down = ceil_div(rows.size(0), tiling.tokens);
  const std::int64_t across = ceil_div(weight.size(0), tiling.words);
  const auto repeated = standing_for(
      down * across * sweeps, std::min<std::int64_t>(down, 2) * std::min<std::int64_t>(across, 2));
  for (std::int64_t row = 0; row < std::min(rows.size(0), 2 * tiling.tokens);
       row += tiling.tokens) {
    each_row(std::min(rows.size(0) - row, tiling.tokens));
    for (std::int64_t word = 0; word < std::min(weight.size(0), 2 * tiling.words);
         word += tiling.words)
      each_tile(std::min(weight.size(0) - word, tiling.words));
  }
}

Tensor first_rows(const Tensor& matrix, std::int64_t count, DType dtype) {
  return to(slice(matrix, 0, count), dtype);
}

// Both gradients are summed in fp32.
std::array<Tensor, 2> make_sums(const Node& node) {
  std::array<Tensor, 2> sums;
  for (const int i : {0, 1}) {
    if (node.needs(i)) sums.at(i) = empty("grad", node.input(i).shape, DType::Float32);
  }
  return sums;
}

void return_sums(Node& node, const std::array<Tensor, 2>& sums) {
  for (const int i : {0, 1}) {
    if (node.needs(i)) node.input_grads[i] = to(sums.at(i), node.input(i).dtype);
  }
}

void log_probs_derivative(Node& node) {
  const auto dtype = static_cast<DType>(node.argument(0));
  const Tensor& rows = node.saved[0];
  const Tensor& weight = node.saved[1];
  const std::array<Tensor, 2> sums = make_sums(node);
  const auto way = static_cast<LogProbs>(node.argument(1));
  const Tensor tile = make_tile(rows, dtype, tiling_of(way));
  WideTiles wide(rows, way);
  Tensor input;
  Tensor words;
  // It makes a tile again, and then a gradient from it.
  over_tiles(
      rows, weight, tiling_of(way), 2,
      [&](std::int64_t tokens) { input = first_rows(rows, tokens, dtype); },
      [&](std::int64_t count) {
        words = first_rows(weight, count, dtype);
        gemm(tile, input, words, rows.size(1));
        wide.fold(3);
      });
  return_sums(node, sums);
}

// The student's tile and the teacher's, both in fp32. Its operands are those of tiled_divergence.
class TilePair {
 public:
  TilePair(std::array<Tensor, 4> operands, std::array<DType, 2> dtypes)
      : operands_(std::move(operands)),
        dtypes_(dtypes),
        tiles_{make_tile(operands_[0], DType::Float32), make_tile(operands_[0], DType::Float32)} {}

  void sweep(int times, bool with_gradient) {
    over_tiles(
        operands_[0], operands_[1], kTritonTiles, times,
        [&](std::int64_t tokens) {
          for (const std::size_t i : {0, 1})
            inputs_[i] = first_rows(operands_[2 * i], tokens, dtypes_[i]);
        },
        [&](std::int64_t words) {
          for (const std::size_t i : {0, 1}) project(i, words);
          if (!with_gradient) return;
          gradient_ = to(slice(slice(tiles_[0], 0, inputs_[0].size(0)), 1, words), dtypes_[0]);
          project(0, words);
        });
  }

 private:
  void project(std::size_t i, std::int64_t words) const {
    gemm(tiles_[i], inputs_[i], first_rows(operands_[2 * i + 1], words, dtypes_[i]),
         inputs_[i].size(1));
  }

  std::array<Tensor, 4> operands_;
  std::array<DType, 2> dtypes_;
  std::array<Tensor, 2> tiles_;
  std::array<Tensor, 2> inputs_;
  Tensor gradient_;
};

void divergence_derivative(Node& node) {
  const std::array<Tensor, 2> sums = make_sums(node);
  TilePair tiles({node.saved[0], node.saved[1], node.saved[2], node.saved[3]},
                 {static_cast<DType>(node.argument(0)), static_cast<DType>(node.argument(1))});
  tiles.sweep(1, true);
  return_sums(node, sums);
}

DType computed_in(const Tensor& rows) { return state().autocast.value_or(rows.dtype()); }

Tensor tiled_log_probs(const Tensor& rows, const Tensor& weight, LogProbs way) {
  const DType dtype = computed_in(rows);
  Op op(rows, weight);
  const auto recording = no_grad();
  {
    const Tensor tile = make_tile(rows, dtype, tiling_of(way));
    WideTiles wide(rows, way);
    Tensor input;
    over_tiles(
        rows, weight, tiling_of(way), 1,
        [&](std::int64_t tokens) { input = first_rows(rows, tokens, dtype); },
        [&](std::int64_t words) {
          gemm(tile, input, first_rows(weight, words, dtype), rows.size(1));
          wide.fold(2);
        });
  }
  op.save(rows);
  op.save(weight);
  return op.done(compute("loss", {}, DType::Float32, {&rows}), log_probs_derivative,
                 static_cast<int>(dtype), static_cast<int>(way));
}

}  // namespace

Tensor labelled_rows(const Tensor& hidden, const Tensor& labels, std::int64_t each) {
  const Tensor shifted = slice(hidden, 1, hidden.size(1) - 1);
  return gather(shifted, labels, {shifted.size(0) * each, shifted.size(2)});
}

Tensor tiled_divergence(const Tensor& rows, const Tensor& weight, const Tensor& teacher_rows,
                        const Tensor& teacher_weight) {
  const std::array dtypes = {computed_in(rows), computed_in(teacher_rows)};
  Op op(rows, weight);
  const auto recording = no_grad();
  TilePair({rows, weight, teacher_rows, teacher_weight}, dtypes).sweep(2, false);
  for (const Tensor* saved : {&rows, &weight, &teacher_rows, &teacher_weight}) op.save(*saved);
  return op.done(compute("loss", {}, DType::Float32, {&rows}), divergence_derivative,
                 static_cast<int>(dtypes[0]), static_cast<int>(dtypes[1]));
}

Tensor through_fused_head(const Job& job, const models::Module& head, const Tensor& hidden,
                          const Tensor& labels, std::int64_t each, LogProbs way) {
  const auto run = [&head, labels, each, way](const Tensor& x) {
    const auto scope = inside(head.id);
    const Tensor weight = head.read(0);
    return tiled_log_probs(labelled_rows(x, labels, each), weight, way);
  };
  return job.parallel.as<Zero>() != nullptr ? run(hidden) : head.use(hidden, run);
}

}  // namespace dryfit::training
