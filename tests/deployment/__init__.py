"""rdmafs as it is deployed: installed from a clone, under systemd, and on Kubernetes."""
