"""OpenCL devices, the probes that press on them, and the choice among them for each kernel."""
