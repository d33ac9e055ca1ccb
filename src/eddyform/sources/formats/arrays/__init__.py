"""Files of arrays: NumPy, HDF5, PyTorch, NetCDF, Zarr, MATLAB and The Well."""
