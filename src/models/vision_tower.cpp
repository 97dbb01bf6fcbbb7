#include "models/backbone.h"

namespace dryfit::models {

void add_idle_vision_tower(Parts& parts, const VisionTower& tower, const std::string& prefix) {
  Modules& modules = parts.modules;
  const std::string root = prefix + "vision_tower.";
  const std::int64_t hidden = tower.hidden;
  const std::int64_t side = tower.image_size / tower.patch_size;

  modules.filters(root + "embeddings.patch_embedding",
                  {hidden, tower.channels, tower.patch_size, tower.patch_size});
  modules.embedding(root + "embeddings.position_embedding", side * side, hidden);
  Modules::add_buffer(modules.at(root + "embeddings"), "position_ids", {side * side}, DType::Int64);
  for (std::int64_t i = 0; i < tower.layers; ++i) {
    const std::string name = root + "encoder.layers." + std::to_string(i);
    modules.block(name);
    modules.norm(name + ".layer_norm1", Norm::Layer, hidden);
    for (const char* projection : {"k_proj", "v_proj", "q_proj", "out_proj"}) {
      modules.linear(name + ".self_attn." + projection, hidden, hidden, true);
    }
    modules.norm(name + ".layer_norm2", Norm::Layer, hidden);
    modules.linear(name + ".mlp.fc1", hidden, tower.intermediate, true);
    modules.linear(name + ".mlp.fc2", tower.intermediate, hidden, true);
  }
  modules.norm(root + "post_layernorm", Norm::Layer, hidden);

  modules.norm(prefix + "multi_modal_projector.mm_soft_emb_norm", Norm::GemmaRms, hidden);
  modules.add_parameter(modules.at(prefix + "multi_modal_projector"), "mm_input_projection_weight",
                        {hidden, parts.job.model.hidden}, Parameter::Kind::Matrix);
}

}  // namespace dryfit::models
