base_model: ./llama
adapter: qlora
load_in_4bit: true
lora_r: 16
lora_alpha: 32
lora_target_linear: true
datasets:
  - path: instructions.json
    ds_type: json
    type: alpaca
dataset_num_proc: 1
val_set_size: 0.1
sequence_len: 2048
sample_packing: true
eval_sample_packing: false
attn_implementation: sdpa
micro_batch_size: 2
gradient_accumulation_steps: 2
gradient_checkpointing: true
num_epochs: 3
optimizer: adamw_bnb_8bit
learning_rate: 0.0002
bf16: auto
output_dir: out
