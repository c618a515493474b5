"""The originals' `_ref` functions, in plain PyTorch. They use nothing of Kiln's, so that they can check it."""
