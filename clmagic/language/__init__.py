"""The front end: OpenCL C parsed by clang, facts about its kernels, and rewriting."""
