# reasoning-gym on two CPU cores: products of one-digit numbers, then longer ones as the curriculum moves up.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/cpu-gym
seed: 1

max_steps: 12
learning_rate: 3e-5
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 48
gradient_checkpointing: false
bf16: true # on a CPU, only where it has the instructions
eval_steps: 12
save_total_limit: 1

data:
  source:
    products:
  validation: 96
  curriculum:
    last_k: 96
    success_threshold: 0.55
  system_prompt: Reason in think tags, then answer in answer tags.
  examples: # a model this small never finds the format by chance
    - user: "Solve the following multiplication: 12 * 3. Give only the result as your final answer."
      assistant: <think> 12 * 3 = 36 </think> <answer> 36 </answer>
rewards:
  accuracy:
  format:
    require_answer_tags: true
  gym_length:
    scale: 0.05
