# A job that sees its node's tierfs mount as /data. It needs no privilege.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  # Until the node has mounted it, the mount point is an empty directory.
  initContainers:
    - name: wait-for-tierfs
      image: registry.example.com/tierfs:0.1.0
      command: [sh, -c, "until tierfs status /mnt/tierfs/data; do sleep 1; done"]
      volumeMounts:
        - {name: mounts, mountPath: /mnt/tierfs, mountPropagation: HostToContainer}
  containers:
    - name: train
      image: registry.example.com/train:latest
      command: [python, train.py, /data/imagenet]
      volumeMounts:
        - {name: data, mountPath: /data, mountPropagation: HostToContainer}
  volumes:
    - name: mounts
      hostPath: {path: /mnt/tierfs, type: DirectoryOrCreate}
    - name: data
      hostPath: {path: /mnt/tierfs/data, type: DirectoryOrCreate}
