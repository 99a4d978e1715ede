"""A Kubernetes cluster with real kubelets, whose machines are throwaway hosts."""
