# First in the queue and last to be evicted among ordinary pods, but never at another pod's cost.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rdmafs
value: 1000000000
preemptionPolicy: Never
---
# GKE admits system-node-critical outside kube-system only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: rdmafs-critical
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
