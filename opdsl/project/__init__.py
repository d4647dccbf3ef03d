"""An Ascend C project around its kernels: files, host code, registration and the type check."""
