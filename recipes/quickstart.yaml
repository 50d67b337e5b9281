# A few minutes on two CPU cores: a small model learns to answer arithmetic briefly.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/quickstart
seed: 1

max_steps: 24
learning_rate: 3e-5
lr_scheduler_type: linear
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 48
scale_rewards: none # dividing by the group's deviation would blow up a difference of one token
gradient_checkpointing: false
bf16: true # on a CPU, only where it has the instructions
eval_steps: 12
save_total_limit: 1

data:
  source: builtin:arithmetic
  answer_format: free # the last number in the text is the answer
  validation: 96
rewards:
  cosine:
    exceed_length_penalty: -1 # or running into the cap would be the best way to be wrong
evaluation:
  samples: 4
