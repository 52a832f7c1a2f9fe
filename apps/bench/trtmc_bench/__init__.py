"""The `trtmc-bench` command."""
