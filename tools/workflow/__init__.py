"""The commands of tools/model_ci.py."""
