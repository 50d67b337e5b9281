# HAPO on two CPU cores. Its length term starts in the second epoch, so the set is small: 16 problems, 4 epochs.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/cpu-hapo
seed: 1

max_steps: 16
learning_rate: 3e-5
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 64
gradient_checkpointing: false
bf16: true # on a CPU, only where it has the instructions
eval_steps: 16
save_total_limit: 1
scale_rewards: none # dividing by the group's deviation would blow up a difference of one token

data:
  source: builtin:arithmetic
  limit: 112
  validation: 96
  answer_format: free
rewards:
  hapo:
