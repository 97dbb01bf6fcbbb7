output_dir: out
model:
  _component_: torchtune.models.qwen2.lora_qwen2
  lora_attn_modules: [q_proj, v_proj, output_proj]
  apply_lora_to_mlp: true
  lora_rank: 32
  lora_alpha: 64
  vocab_size: 151936
  num_layers: 2
  num_heads: 14
  num_kv_heads: 2
  embed_dim: 896
  intermediate_dim: 4864
  max_seq_len: 32768
  tie_word_embeddings: true
tokenizer:
  _component_: torchtune.models.qwen2_5.qwen2_5_tokenizer
  path: qwen2/vocab.json
  merges_file: qwen2/merges.txt
checkpointer:
  _component_: torchtune.training.FullModelHFCheckpointer
  checkpoint_dir: qwen2
  checkpoint_files: [model.safetensors]
  output_dir: out
  model_type: QWEN2
dataset:
  _component_: torchtune.datasets.alpaca_dataset
  source: json
  data_files: instructions.json
optimizer:
  _component_: torch.optim.AdamW
  fused: true
lr_scheduler:
  _component_: torchtune.training.lr_schedulers.get_cosine_schedule_with_warmup
  num_warmup_steps: 100
loss:
  _component_: torchtune.modules.loss.CEWithChunkedOutputLoss
metric_logger:
  _component_: torchtune.training.metric_logging.DiskLogger
  log_dir: out/logs
resume_from_checkpoint: false
seed: null
shuffle: true
batch_size: 2
epochs: 2
max_steps_per_epoch: null
gradient_accumulation_steps: 2
compile: false
device: cuda
dtype: bf16
enable_activation_checkpointing: true
enable_activation_offloading: true
log_peak_memory_stats: true
