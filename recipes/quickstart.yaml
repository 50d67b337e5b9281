# A few minutes on two CPU cores: a small model learns to answer arithmetic briefly.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/quickstart
seed: 1

max_steps: 12
learning_rate: 2e-5
lr_scheduler_type: linear
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 48
scale_rewards: none # dividing by the group's deviation would blow up a difference of one token
gradient_checkpointing: false
eval_steps: 6
save_total_limit: 1

data:
  source: builtin:arithmetic
  answer_format: free # the last number in the text is the answer
  validation: 96
rewards:
  cosine:
