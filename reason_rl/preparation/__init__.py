"""The stages of `data_prep.py`: filters, decontamination, pruning and the files that record them."""
