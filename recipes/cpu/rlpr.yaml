# RLPR on two CPU cores: no judge in the reward. Run data_prep.py with this recipe first, for ScoreA.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/cpu-rlpr
seed: 1

max_steps: 12
learning_rate: 2e-5
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 48
gradient_checkpointing: false
bf16: true # on a CPU, only where it has the instructions
eval_steps: 12
save_total_limit: 1

data:
  source: builtin:arithmetic
  limit: 192
  validation: 96
  system_prompt: Reason in think tags, then answer in answer tags.
  examples: # a model this small never finds the format by chance
    - user: What is 21 + 4?
      assistant: <think> 21 + 4 = 25 </think> <answer> 25 </answer>
prep:
  output_dir: data/cpu-rlpr
  samples: 0
rewards:
  rlpr:
training:
  group_filter:
    rule: rlpr
    max_rounds: 2
    ema_start_step: 3
    filter_start_step: 6
