# Mounts tierfs at /mnt/tierfs/data on every node. Set the image, the bucket and the disk before applying it.
# pod.yaml shows how a job gets the mount.
apiVersion: v1
kind: Namespace
metadata:
  name: tierfs
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tierfs
  namespace: tierfs
data:
  data.ini: |
    [hot]
    path = /hot

    [cold]
    path = s3://datasets/prod
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tierfs
  namespace: tierfs
spec:
  selector:
    matchLabels: {app: tierfs}
  # A new pod is a new mount, and jobs lose their open files. Drain a node, then delete its pod.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels: {app: tierfs}
    spec:
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      tolerations:
        - operator: Exists
      containers:
        - name: tierfs
          image: registry.example.com/tierfs:0.1.0
          args: [/etc/tierfs/data.ini, /mnt/tierfs/data]
          envFrom:
            - secretRef: {name: tierfs-aws, optional: true}
          # Bidirectional propagation and FUSE passthrough both need it.
          securityContext:
            privileged: true
          # No memory limit: the page cache of what the daemon copies counts against it.
          resources:
            requests: {cpu: 500m, memory: 768Mi}
          readinessProbe:
            exec:
              command: [tierfs, status, /mnt/tierfs/data]
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/tierfs, readOnly: true}
            - {name: hot, mountPath: /hot}
            - {name: mounts, mountPath: /mnt/tierfs, mountPropagation: Bidirectional}
      volumes:
        - name: config
          configMap: {name: tierfs}
        # Unflushed data and the index live here, so it must outlast the pod.
        - name: hot
          hostPath: {path: /nvme/tierfs, type: DirectoryOrCreate}
        # The mount point's parent: a dead mount could not be given to the pod that is to clear it.
        - name: mounts
          hostPath: {path: /mnt/tierfs, type: DirectoryOrCreate}
