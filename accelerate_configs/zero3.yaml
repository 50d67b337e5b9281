# One node of GPUs; weights, gradients and optimizer are split over them. Another count: --num_processes N.
# Batch sizes, accumulation and clipping are left out on purpose: the recipe sets them.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true # no GPU ever loads the whole model
  zero3_save_16bit_model: true # without it a save holds no loadable weights
  offload_optimizer_device: none
  offload_param_device: none
