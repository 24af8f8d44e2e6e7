"""The driver, its executors, the trainer, the journal and the accounts."""
