"""OpenCL devices, and the probes that press on them."""
