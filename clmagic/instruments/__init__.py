"""What can be learnt from running a kernel. Each instrument has a folder."""
