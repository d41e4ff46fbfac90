"""Raw files to HDF5 splits. Nothing here imports torch."""
