"""What configs and processors follow, and Transformers has no table of. It imports nothing."""

# They give other frequencies and the same tensors, so a program takes each as linear. A test holds
# program/config.cpp to this list.
SCALED_ROPES = {"dynamic", "yarn", "longrope", "llama3"}
# The inputs that say which tokens are an image's.
TYPE_IDS = ("mm_token_type_ids", "token_type_ids")
# Their checkpoints name the image processor of a relative.
RELATIVES = {"qwen3_vl_moe": "qwen3_vl", "glm4v_moe": "glm4v", "glm_ocr": "glm46v"}
