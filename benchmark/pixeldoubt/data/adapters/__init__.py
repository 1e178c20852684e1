"""One module for each family of data sets, with the layouts in which people have it."""
