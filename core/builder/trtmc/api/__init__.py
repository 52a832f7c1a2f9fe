"""Running bundles from Python. The public names are exported by `trtmc` itself."""
