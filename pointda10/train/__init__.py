"""HDF5 splits to run folders."""
