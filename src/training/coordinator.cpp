#include "training/coordinator.h"

#include <algorithm>

namespace dryfit::training {

using namespace sim;

Coordinator::Coordinator(const Job& job, const Zero& zero, const Parameters& weights)
    : job_(job), zero_(zero), stream_(zero.overlap ? 2 : 0) {
  for (const models::Parameter* parameter : weights) {
    const std::int64_t elements = stored_elements(*parameter, parameter->dtype);
    weights_.push_back({parameter, elements, elements <= zero.persistence_threshold});
  }
}

void Coordinator::begin_pass() {
  recorded_ = !order_.empty();
  used_ = queued_ = 0;
  for (Weight& weight : weights_) weight.fetched_for = 0;
}

Tensor Coordinator::make_whole(const Weight& weight) const {
  const bool shard_is_whole = job_.parallel.ranks == 1 && !zero_.offload_parameters;
  if (shard_is_whole) return placeholder({weight.elements}, job_.dtype);
  const Scoped site(state().site, {weight.parameter->module, Category::Communication});
  const auto placed = on_stream(stream_);
  return empty("gathered weight", Shape{round_up(weight.elements, job_.parallel.ranks)},
               weight.parameter->dtype);
}

void Coordinator::gather(const std::vector<std::size_t>& wanted) {
  const std::int64_t ranks = job_.parallel.ranks;
  std::int64_t padded = 0;
  for (const std::size_t place : wanted) padded += round_up(weights_[place].elements, ranks);
  gathered_elements_ += padded;
  const bool coalesced = wanted.size() > 1 && ranks > 1;
  const Tensor buffer = coalesced ? flat_buffer("all-gather buffer", Category::Communication,
                                                padded, job_.dtype, stream_)
                                  : Tensor();
  for (const std::size_t place : wanted) {
    Weight& weight = weights_[place];
    (coalesced ? weight.arriving : weight.whole) = coalesced ? buffer : make_whole(weight);
  }
  if (zero_.offload_parameters && ranks > 1) {
    flat_buffer("shard from the host", Category::Communication, padded / ranks, job_.dtype,
                stream_);
  }
}

void Coordinator::fetch(Request request) {
  std::vector<std::size_t> absent;
  for (const std::size_t place : request) {
    if (weights_[place].is_absent()) absent.push_back(place);
  }
  gather(absent);
  for (const std::size_t place : request) {
    Weight& weight = weights_[place];
    ++weight.users;
    if (weight.arriving && !weight.whole) {
      // The first to be needed copies out all that came with it.
      for (Weight& other : weights_) {
        if (other.arriving.get() == weight.arriving.get()) other.whole = make_whole(other);
      }
    }
    weight.arriving.reset();
    if (!recorded_) {
      weight.uses.push_back(order_.size());
      order_.push_back(place);
      passed_.push_back(passed_.back() + weight.elements);
    }
  }
  used_ += request.size();
  queued_ = std::max(queued_, used_);
  prefetch();
}

void Coordinator::prefetch() {
  if (!recorded_ || !state().training) return;
  const std::int64_t most = std::min(zero_.max_live - gathered_elements_, zero_.prefetch_bucket);
  std::vector<std::size_t> wanted;
  for (std::int64_t elements = 0; queued_ < order_.size() && elements < most;) {
    const std::size_t place = order_[queued_++];
    Weight& weight = weights_[place];
    weight.fetched_for = queued_;
    if (!weight.is_absent() || std::ranges::count(wanted, place) > 0) continue;
    wanted.push_back(place);
    elements += weight.elements;
  }
  gather(wanted);
}

bool Coordinator::is_needed_soon(const Weight& weight) const {
  if (!recorded_ || !state().training) return false;
  if (weight.fetched_for > used_) return true;
  const auto next = std::ranges::lower_bound(weight.uses, used_);
  return next != weight.uses.end() && passed_[*next] - passed_[used_] < zero_.max_reuse_distance;
}

void Coordinator::release(Request request) {
  for (const std::size_t place : request) {
    Weight& weight = weights_[place];
    weight.users = std::max(weight.users - 1, 0);
    if (weight.users > 0 || weight.persistent || !weight.whole || is_needed_soon(weight)) continue;
    weight.whole.reset();
    gathered_elements_ -= round_up(weight.elements, job_.parallel.ranks);
  }
}

void Coordinator::release_all() {
  gathered_elements_ = 0;
  for (Weight& weight : weights_) {
    weight.users = 0;
    weight.arriving.reset();
    if (!weight.persistent) weight.whole.reset();
    if (weight.whole) gathered_elements_ += weight.elements;
  }
}

}  // namespace dryfit::training
