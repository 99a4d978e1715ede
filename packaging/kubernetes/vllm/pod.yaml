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
  nodeSelector:
    rdmafs/mount: "true"
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: vllm
      image: vllm/vllm-openai:v0.11.0
      command: [vllm, serve, /model, --served-model-name=llama, --port=8000]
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
        - name: model
          mountPath: /model
        - name: home
          mountPath: /home/vllm
        - name: shared-memory
          mountPath: /dev/shm
  volumes:
    - name: model
      csi:
        driver: csi.rdmafs
        readOnly: true
        volumeAttributes:
          path: llama
          warm: disk
    - name: home
      emptyDir: {}
    - name: shared-memory
      emptyDir:
        medium: Memory
