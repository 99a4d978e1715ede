"""QEMU guests with Soft-RoCE: real verbs on a machine that has no RDMA card."""
