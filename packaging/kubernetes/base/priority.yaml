# From the chart: in a checkout, change packaging/helm/rdmafs and run make manifests.
# While a server is replaced, a waiting pod can take its room. The next server takes that back.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rdmafs-store
value: 1000000000
---
# For pods that mounts can do without: ahead of ordinary pods, but never at their cost.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rdmafs
value: 999999999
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
