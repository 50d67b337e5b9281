# Tool calls on two CPU cores: pick one of two functions and fill in its argument.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/cpu-tool_calls
seed: 1

max_steps: 14
learning_rate: 4e-5
num_generations: 8
per_device_train_batch_size: 32 # completions, so 4 prompts a step
max_completion_length: 48
gradient_checkpointing: false
bf16: true # on a CPU, only where it has the instructions
eval_steps: 14
save_total_limit: 1

data:
  source: builtin:tool_calls
  task: tool_call
  validation: 96
  system_prompt: Think, then call a function.
  examples: # a model this small never finds the format by chance
    - user: What is the weather in Bern?
      assistant: '<think>weather</think><tool_call>[{"name": "weather", "arguments": {"city": "Bern"}}]</tool_call>'
    - user: What time is it in Quito?
      assistant: '<think>time</think><tool_call>[{"name": "time", "arguments": {"city": "Quito"}}]</tool_call>'
rewards:
  accuracy:
