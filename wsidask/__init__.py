"""Search archives of whole slide images for regions like the one you marked."""
