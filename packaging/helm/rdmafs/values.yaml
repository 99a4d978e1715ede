# The manual's page kubernetes.md explains these. Sizes are whole Mi, Gi or Ti.
# Helm adds your labels to a nodeSelector. To drop the one that is here, set it to null.

# Where you pushed the image, such as registry.example/rdmafs:0.1.0. Required.
image: ""
imagePullSecrets: []

# The paths that each namespace may mount, with all below them. "*" is every namespace, and "/" is
# the whole store. By default no namespace may mount anything.
#   access: {team-a: [llama, shared/embeddings], "*": [public]}
access: {}

# Servers outside the cluster, as SERVER[,SERVER...]:/EXPORT[/SUBDIR]. The chart then runs none.
source: ""

key:
  secret: "" # a Secret of yours; without one the chart makes rdmafs-key
  use: key # the item of the Secret that clients use
  also: "" # another item that servers accept, during a rotation

# What stores, relays and sync ask the device plugin for, such as rdma/hca_shared_devices_a.
# Without it they use TCP. Node pods are privileged, and need not ask.
rdmaResource: ""

stores:
  nodeSelector: {rdmafs/store: "true"}
  tolerations: [{operator: Exists}]
  priorityClassName: rdmafs-store
  path: /srv/models # on the node
  cpu: 1
  memory: 8Gi # the arena
  settings: {} # more keys of the server's config file, such as {tos: 106}
  minAvailable: 1 # the disruption budget; 0 leaves it out

# Keeps the stores that also have this label copies of another.
sync:
  from: "" # SERVER:/EXPORT; empty is off
  nodeSelector: {rdmafs/sync: "true"}
  every: 1m
  delete: false # remove what the source lacks

nodes:
  nodeSelector: {rdmafs/mount: "true"}
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical
  cpu: 1 # kept free by rdmafs-reserve, like the memory
  workerCpu: 0 # requested by the worker itself, for weight on a busy node; a rollout needs that room
  memory: 1Gi # buffers and prefetch
  resident: "" # memory for resident files, such as 200Gi; empty is off
  cacheDir: /var/cache/rdmafs # on the node, best on NVMe; empty is no cache
  cacheReserve: 20% # left free on that disk; keep it above the kubelet's eviction thresholds
  options: "" # more mount options, such as cache_size=800G,tos=106; with --set, a comma is \,
  kubeletDir: /var/lib/kubelet
  updateAtOnce: 10% # of the nodes, or a number; also for relays

# One relay on each of those nodes, through which all mounts read.
relays:
  enabled: false
  priorityClassName: rdmafs
  cpu: 1
  memory: 2Gi # the arena
  cacheDir: "" # on the node, apart from nodes.cacheDir; empty is no cache
  options: "" # more options for its reads from the stores

# A PodMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring:
  enabled: false
  labels: {} # by which your Prometheus selects them
