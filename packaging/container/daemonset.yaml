# Mounts tierfs at /mnt/tierfs/data on every node with the label tierfs=true. Set the image, the bucket and the
# disk before applying it. volume.yaml and pod.yaml show how a job gets the mount.
apiVersion: v1
kind: Namespace
metadata:
  name: tierfs
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tierfs
  namespace: tierfs
  # On EKS, a role can take the place of the tierfs-aws secret:
  # annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/tierfs"}
automountServiceAccountToken: false
---
# As high as a class can be. GKE admits the system's own classes only in a namespace with a quota for them.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tierfs
value: 1000000000
description: Keeps a node's tierfs mount up for longer than the jobs that use it.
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

    # The default grows with the node, past the pod's memory request. Raise the two together.
    [mount]
    memory = 512MiB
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
      nodeSelector: {tierfs: "true"}
      serviceAccountName: tierfs
      priorityClassName: tierfs
      # To see a caller's job, groups and signals.
      hostPID: true
      # A stop writes back first. It ends as soon as that is done, or makes no progress.
      terminationGracePeriodSeconds: 3600
      tolerations:
        - operator: Exists
      containers:
        - name: tierfs
          image: registry.example.com/tierfs:0.2.0
          args: [/etc/tierfs/data.ini, /mnt/tierfs/data]
          envFrom:
            - secretRef: {name: tierfs-aws, optional: true}
          # Bidirectional propagation and FUSE passthrough both need it.
          securityContext:
            privileged: true
          # Request half as much again as `memory` in data.ini: a pod over its request is evicted first.
          # No memory limit: the page cache of what the daemon copies counts against it.
          resources:
            requests: {cpu: 500m, memory: 768Mi}
          readinessProbe:
            exec:
              command: [tierfs, status, /mnt/tierfs/data]
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/tierfs, readOnly: true}
            - {name: nvme, subPath: tierfs, mountPath: /hot}
            - {name: state, mountPath: /var/lib/tierfs}
            - {name: mounts, mountPath: /mnt/tierfs, mountPropagation: Bidirectional}
      volumes:
        - name: config
          configMap: {name: tierfs}
        # Unflushed data and the index live here, so it must outlast the pod. It is never created, as it would
        # then be on the node's root disk.
        - name: nvme
          hostPath: {path: /nvme, type: Directory}
        # Outlives the NVMe, so that a disk that has lost unflushed data shows.
        - name: state
          hostPath: {path: /var/lib/tierfs, type: DirectoryOrCreate}
        # The mount point's parent: a dead mount could not be given to the pod that is to clear it.
        - name: mounts
          hostPath: {path: /mnt/tierfs, type: DirectoryOrCreate}
