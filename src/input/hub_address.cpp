#include "input/hub_address.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::string_view kHubHosts = "huggingface.co www.huggingface.co hf.co";
// Those that a revision follows, and a model's other tabs.
constexpr std::string_view kFileViews = "tree blob resolve raw blame commit commits";
constexpr std::string_view kOtherViews = "discussions settings tensorboard";

// The host and the path's segments, without the password and the query, which may hold a token.
std::vector<std::string> segments_of(std::string_view address) {
  if (const std::size_t scheme = address.find("://"); scheme != std::string_view::npos)
    address.remove_prefix(scheme + 3);
  std::vector<std::string> segments = split(address.substr(0, address.find_first_of("?#")), "/");
  if (!segments.empty()) segments[0] = to_lower(segments[0].substr(segments[0].rfind('@') + 1));
  return segments;
}

// What follows the Hub's or the mirror's own address.
std::optional<std::vector<std::string>> path_on_hub(const std::vector<std::string>& segments,
                                                    std::string_view endpoint) {
  if (segments.empty()) return std::nullopt;
  std::vector<std::string> root = segments_of(endpoint);
  if (is_among(segments[0], kHubHosts)) root = {segments[0]};
  const auto [in_root, rest] = std::ranges::mismatch(root, segments);
  if (root.empty() || in_root != root.end()) return std::nullopt;
  return std::vector(rest, segments.end());
}

}  // namespace

std::optional<HubPlace> place_in_address(std::string_view text, std::string_view endpoint) {
  const std::vector<std::string> segments = segments_of(text);
  const std::optional<std::vector<std::string>> found = path_on_hub(segments, endpoint);
  if (!found && text.find("://") == std::string_view::npos) return std::nullopt;
  const std::string shown = printable(fmt::format("{}", fmt::join(segments, "/")));
  if (!found) {
    throw Error(
        "the model's address, '{}', is not on the Hub or at HF_ENDPOINT. Give a Hub id, or save "
        "its config.json and give that.",
        shown);
  }
  const std::vector<std::string>& path = *found;
  if (path.empty() || is_among(path[0], "datasets spaces collections models papers docs blog"))
    throw Error("'{}' is not a model's page. Give one like huggingface.co/owner/name.", shown);

  // The oldest models have no owner.
  const auto view = std::find_if(path.begin() + 1, path.end(), [](const std::string& segment) {
    return is_among(segment, kFileViews) || is_among(segment, kOtherViews);
  });
  HubPlace place = {fmt::format("{}", fmt::join(path.begin(), view, "/"))};
  if (constexpr std::string_view kClone = ".git"; place.repo_id.ends_with(kClone))
    place.repo_id.resize(place.repo_id.size() - kClone.size());
  if (view == path.end() || !is_among(*view, kFileViews) || view + 1 == path.end()) return place;
  place.revision = view[1];
  for (std::size_t at = 0; (at = to_lower(place.revision).find("%2f")) != std::string::npos;)
    place.revision.replace(at, 3, "/");
  // A file's address ends in its name, and a folder's does not.
  const auto end = std::max(view + 2, path.end() - (*view == "tree" ? 0 : 1));
  place.subfolder = fmt::format("{}", fmt::join(view + 2, end, "/"));
  return place;
}

}  // namespace dryfit
