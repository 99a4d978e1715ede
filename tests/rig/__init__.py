"""Runs rdmafs on a server machine and a client machine: namespaces or QEMU guests alike."""
