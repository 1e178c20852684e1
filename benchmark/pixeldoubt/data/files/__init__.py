"""Reading and writing single files: photos, masks, depth maps, videos and lists of ids."""
