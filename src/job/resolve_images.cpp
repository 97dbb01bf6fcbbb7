#include "job/resolve_images.h"

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

constexpr std::int64_t kLongestSide = 1 << 16;
constexpr SettingKey kOfImages[] = {"images",     "image_size",       "max_pixels",
                                    "min_pixels", "image_max_pixels", "image_min_pixels"};

ImageSize parse_size(const Settings& settings, const std::string& text, std::int64_t least) {
  const Names sides = split(text, "xX*, []()");
  const auto side = [&](const std::string& number) {
    const std::int64_t pixels = parse_integer(number).value_or(0);
    if (sides.size() <= 2 && pixels >= least && pixels <= kLongestSide) return pixels;
    throw Error("{} cannot be '{}'. Give HEIGHTxWIDTH, each from {} to {} pixels, as in 1280x960.",
                settings.spelling("image_size"), printable(text), least, with_commas(kLongestSide));
  };
  return {side(sides.empty() ? "" : sides.front()), side(sides.empty() ? "" : sides.back())};
}

// A flag for images is refused, and a file's key is doubted.
void plan_without_images(Defaults& defaults, std::string_view why) {
  Settings& settings = defaults.settings;
  if (settings.get<std::int64_t>("images") == 0) return;
  for (const SettingKey key : kOfImages) {
    if (!settings.is_given(key)) continue;
    if (settings.is_flag(key)) {
      throw Error("--{} is for models that read images, and {} {}. Leave it out.", key.name(),
                  printable(defaults.job.model.name), why);
    }
    settings.doubt(printable(settings.find(key)->origin.key),
                   settings.spelling(key) + " is for images, which are not modelled for this job.");
  }
}

}  // namespace

void resolve_images(Defaults& defaults) {
  ModelConfig& model = defaults.job.model;
  Settings& settings = defaults.settings;
  if (ImageInput& image = model.image; image.patch > 0) {
    const auto text = defaults.value_or<std::string>(
        "image_size", fmt::format("{}x{}", image.size.height, image.size.width), "from the config");
    image.size = parse_size(settings, text, image.patch);
    settings.erase("image_size");
    return plan_without_images(defaults, "takes one image of --image_size in each sample");
  }
  if (!model.vision) return plan_without_images(defaults, "is planned on text or sound");
  plan_without_images(defaults, "is modelled only on text");
  defaults.value_or<std::int64_t>("images", "0", "samples are text alone; the tower does not run");
  for (const TypedKey<bool> key : {TypedKey<bool>("freeze_vision_tower"),
                                   {"freeze_multi_modal_projector"},
                                   {"freeze_language_model"}}) {
    if (settings.get<bool>(key) != true) continue;
    settings.doubt(printable(key.name()), settings.spelling(key) + " is not modelled.");
  }
}

}  // namespace dryfit
