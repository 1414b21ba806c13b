# Three shards, each with a volume of its own. Make the keys first:
#     peterka keygen keys/daemon keys/feed keys/reader keys/operator
#     kubectl create secret generic peterka-keys --from-file=keys/daemon.key_secret \
#         --from-file=keys/feed.key --from-file=keys/reader.key --from-file=keys/operator.key
#     kubectl apply -f config/kubernetes/peterka.yaml
# Shard I answers at peterka-I.peterka. To change their number, see reshard.yaml; never just scale.
apiVersion: v1
kind: ConfigMap
metadata:
  name: peterka
data:
  peterka.toml: |
    [daemon]
    samples = "tcp://0.0.0.0:5710"
    estimates = "tcp://0.0.0.0:5711"
    control = "tcp://0.0.0.0:5712"
    metrics = "0.0.0.0:5713"
    log_format = "json"

    [security]
    key = "keys/daemon.key_secret"
    feed = ["keys/feed.key"]
    read = ["keys/reader.key"]
    control = ["keys/operator.key"]

    [limits]
    memory_mb = 1024
---
apiVersion: v1
kind: Service
metadata:
  name: peterka
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: peterka}
  ports:
    - {name: samples, port: 5710}
    - {name: estimates, port: 5711}
    - {name: control, port: 5712}
    - {name: metrics, port: 5713}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: peterka
spec:
  serviceName: peterka
  replicas: 3  # the same as SHARDS
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: peterka}
  template:
    metadata:
      labels: {app.kubernetes.io/name: peterka}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "5713"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300  # a stop writes every stream
      securityContext:
        runAsNonRoot: true
        runAsUser: 5710
        runAsGroup: 5710
        fsGroup: 5710
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: peterka}
      containers:
        - name: peterka
          image: peterka:0.1.0
          args: [run, /etc/peterka/peterka.toml, --state, /var/lib/peterka/state, --shard, $(SHARD)/$(SHARDS)]
          env:
            - {name: SHARDS, value: "3"}
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports:
            - {name: samples, containerPort: 5710}
            - {name: estimates, containerPort: 5711}
            - {name: control, containerPort: 5712}
            - {name: metrics, containerPort: 5713}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            # No CPU limit: throttling would show as latency.
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/peterka}
            - {name: config, mountPath: /etc/peterka, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: peterka}
              - secret:
                  name: peterka-keys
                  items:
                    - {key: daemon.key_secret, path: keys/daemon.key_secret}
                    - {key: feed.key, path: keys/feed.key}
                    - {key: reader.key, path: keys/reader.key}
                    - {key: operator.key, path: keys/operator.key}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
