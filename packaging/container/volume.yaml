# Gives the pods of one namespace their node's tierfs mount, with no hostPath of their own.
# For another namespace, apply a copy with that name in place of each "default".
apiVersion: v1
kind: PersistentVolume
metadata:
  name: tierfs-default
spec:
  storageClassName: ""
  claimRef: {namespace: default, name: tierfs}
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Pi} # Required, and not enforced.
  persistentVolumeReclaimPolicy: Retain
  # The mount point's parent, as a replacement mount propagates only through that.
  hostPath: {path: /mnt/tierfs, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: tierfs, operator: In, values: ["true"]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tierfs
  namespace: default
spec:
  storageClassName: ""
  volumeName: tierfs-default
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Pi}
