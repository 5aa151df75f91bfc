"""Each module here offers one `DETECTOR`, and is found without being listed anywhere."""
