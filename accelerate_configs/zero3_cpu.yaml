# Two real ZeRO-3 ranks on a machine with no GPU, for tests. Set DS_ACCELERATOR=cpu.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: "no"
use_cpu: false # true would turn DeepSpeed off
num_machines: 1
num_processes: 2
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
  offload_optimizer_device: none
  offload_param_device: none
