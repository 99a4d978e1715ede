# A new namespace has no default account for a moment, and a pod without one is refused.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vllm
---
apiVersion: v1
kind: Pod
metadata:
  name: vllm
spec:
  serviceAccountName: vllm
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    # `rdmafsctl warm` needs the node's control socket, which a pod should not have. Reading the
    # files fills the node's disk cache too, and its page cache as well.
    - name: warm
      image: vllm/vllm-openai:v0.11.0
      command:
        - sh
        - -ec
        - |
          until [ -r "$MODEL/config.json" ]; do
              echo "waiting for $MODEL/config.json"
              sleep 2
          done
          find -L "$MODEL" -maxdepth 1 -name '*.safetensors' -print0 |
              xargs -0 -r -n 1 -P 4 cat >/dev/null
      envFrom:
        - configMapRef:
            name: vllm
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: rdmafs
          mountPath: /mnt/rdmafs
          readOnly: true
          mountPropagation: HostToContainer
  containers:
    - name: vllm
      image: vllm/vllm-openai:v0.11.0
      command: [vllm, serve, $(MODEL), --port=8000]
      envFrom:
        - configMapRef:
            name: vllm
      env:
        - name: HF_HUB_OFFLINE
          value: "1"
        # The image has no user 1000, and PyTorch wants a name and a place for its caches.
        - name: USER
          value: vllm
        - name: HOME
          value: /home/vllm
      ports:
        - name: http
          containerPort: 8000
      readinessProbe:
        httpGet:
          path: /health
          port: http
      resources:
        limits:
          nvidia.com/gpu: 1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: rdmafs
          mountPath: /mnt/rdmafs
          readOnly: true
          mountPropagation: HostToContainer
        - name: home
          mountPath: /home/vllm
        - name: shared-memory
          mountPath: /dev/shm
  volumes:
    - name: rdmafs
      persistentVolumeClaim:
        claimName: rdmafs
        readOnly: true
    - name: home
      emptyDir: {}
    - name: shared-memory
      emptyDir:
        medium: Memory
