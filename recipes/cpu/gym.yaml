# reasoning-gym on two CPU cores: sums and products of one-digit numbers, then longer ones as it improves.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/cpu-gym
seed: 1

max_steps: 14
learning_rate: 3e-5
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 48
gradient_checkpointing: false
bf16: true # on a CPU, only where it has the instructions
eval_steps: 14
save_total_limit: 1

data:
  source:
    chain_sum:
    products: {weight: 2}
  validation: 96
  curriculum:
    last_k: 64
    success_threshold: 0.7
  system_prompt: Reason in think tags, then answer in answer tags.
  examples: # a model this small never finds the format by chance
    - user: What is 21 + 4?
      assistant: <think> 21 + 4 = 25 </think> <answer> 25 </answer>
rewards:
  accuracy:
  format:
    require_answer_tags: true
  gym_length:
    scale: 0.05
