# From three shards to four. One pod mounts all the volumes, so they must be in one zone.
#     kubectl scale statefulset peterka --replicas=0 && kubectl wait --for=delete pod -l app.kubernetes.io/name=peterka --timeout=5m
#     kubectl apply -f config/kubernetes/reshard.yaml && kubectl wait --for=condition=complete job/peterka-reshard --timeout=30m
# Then set replicas and SHARDS to 4 in peterka.yaml, and apply it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: state-peterka-3
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: peterka-reshard
spec:
  template:
    spec:
      restartPolicy: OnFailure  # an interrupted reshard carries on
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 5710
        runAsGroup: 5710
        fsGroup: 5710
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reshard
          image: peterka:0.1.0
          args: [reshard, /shards/0/state, /shards/1/state, /shards/2/state,
                 --to, /shards/0/state, --to, /shards/1/state, --to, /shards/2/state, --to, /shards/3/state]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shard-0, mountPath: /shards/0}
            - {name: shard-1, mountPath: /shards/1}
            - {name: shard-2, mountPath: /shards/2}
            - {name: shard-3, mountPath: /shards/3}
      volumes:
        - {name: shard-0, persistentVolumeClaim: {claimName: state-peterka-0}}
        - {name: shard-1, persistentVolumeClaim: {claimName: state-peterka-1}}
        - {name: shard-2, persistentVolumeClaim: {claimName: state-peterka-2}}
        - {name: shard-3, persistentVolumeClaim: {claimName: state-peterka-3}}
