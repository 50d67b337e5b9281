"""Training: one subclass of TRL's GRPOTrainer, and the plain parts that it connects."""
