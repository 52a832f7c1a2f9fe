"""The `trtmc` command."""
