# Several nodes, each running the same command with its own --machine_rank and the first node's --main_process_ip.
# num_processes counts the GPUs of all nodes. examples/train.slurm fills all of these in.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
deepspeed_config:
  deepspeed_multinode_launcher: standard # one launcher a node, so no ssh between nodes and no host file
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
  offload_optimizer_device: none
  offload_param_device: none
