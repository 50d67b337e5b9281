# As zero3.yaml, with the optimizer in host memory (about 16 bytes a trained parameter). Slower; for when that won't fit.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
  offload_optimizer_device: cpu
  offload_param_device: none # cpu frees another 2 bytes a parameter, and slows every pass
