"""Tables, columns and row blocks, in memory or in the partitions of a Dask frame."""
