# A job that sees its node's tierfs mount as /mnt/tierfs/data. It meets the restricted Pod Security Standard.
# Apply volume.yaml first.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  # Until the node has mounted it, the mount point is an empty directory.
  initContainers:
    - name: wait-for-tierfs
      image: registry.example.com/tierfs:0.2.0
      command: [sh, -c, "until tierfs status /mnt/tierfs/data; do sleep 1; done"]
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      # No subPath, and no other propagation: with either, the job would never see a replacement mount.
      volumeMounts: &mounts
        - {name: tierfs, mountPath: /mnt/tierfs, mountPropagation: HostToContainer}
  containers:
    - name: train
      image: registry.example.com/train:latest
      command: [python, train.py, /mnt/tierfs/data/imagenet]
      securityContext: *unprivileged
      volumeMounts: *mounts
  volumes:
    - name: tierfs
      persistentVolumeClaim: {claimName: tierfs}
