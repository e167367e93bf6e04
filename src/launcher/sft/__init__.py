"""`sft`: a trainer, an inference server and the online evals between them."""
