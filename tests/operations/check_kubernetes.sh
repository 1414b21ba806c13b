#!/bin/bash
# Applies config/kubernetes to a real API server and its controllers, all on loopback. There is no node,
# so pods are admitted and created but never run. Needs micromamba and openssl.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=${KUBERNETES_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/peterka-kubernetes}
[ -x "$tools/bin/kube-apiserver" ] ||
    micromamba create -qy -p "$tools" -c conda-forge kubernetes-server kubernetes-client etcd
work=$(mktemp -d)
started=()
finish() {
    local status=$?
    [ $status = 0 ] || tail -n 5 "$work"/*.log >&2
    for pid in "${started[@]}"; do kill -KILL "$pid" && wait "$pid" || true; done 2>/dev/null
    rm -rf "$work"
    exit $status
}
trap finish EXIT

start() { "$tools/bin/$1" "${@:2}" >"$work/$1.log" 2>&1 & started+=($!); }
kubectl() { "$tools/bin/kubectl" --kubeconfig "$work/kubeconfig" --cache-dir "$work/cache" "$@"; }
eventually() {
    for _ in $(seq 120); do "$@" >/dev/null 2>&1 && return; sleep 1; done
    "$@"
}
free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

store=http://127.0.0.1:$(free_port) peer=http://127.0.0.1:$(free_port) port=$(free_port)
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$work/tokens.csv"
openssl genrsa -out "$work/accounts.key" 2048 2>/dev/null

start etcd --data-dir "$work/etcd" --listen-client-urls "$store" --advertise-client-urls "$store" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
start kube-apiserver --etcd-servers "$store" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none --secure-port "$port" --cert-dir "$work/certificates" \
    --token-auth-file "$work/tokens.csv" --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-issuer https://127.0.0.1 --service-account-key-file "$work/accounts.key" \
    --service-account-signing-key-file "$work/accounts.key"
cat >"$work/kubeconfig" <<END
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$port", certificate-authority: certificates/apiserver.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: admin, namespace: peterka}}]
current-context: local
END
eventually kubectl get --raw /readyz
start kube-controller-manager --kubeconfig "$work/kubeconfig" --secure-port 0 --leader-elect=false \
    --controllers statefulset,job,serviceaccount

kubectl create namespace peterka
kubectl label namespace peterka pod-security.kubernetes.io/{enforce,warn}=restricted
eventually kubectl get serviceaccount default
kubectl apply --validate=strict --warnings-as-errors -f config/kubernetes/peterka.yaml
for shard in 0 1 2; do
    eventually kubectl get pod "peterka-$shard"
    found=$(kubectl get pod "peterka-$shard" \
        -o 'jsonpath={.metadata.labels.apps\.kubernetes\.io/pod-index} {.spec.volumes[?(@.name=="state")].*.claimName}')
    [ "$found" = "$shard state-peterka-$shard" ] || { echo "pod $shard has: $found" >&2; exit 1; }
done

kubectl apply --validate=strict --warnings-as-errors -f config/kubernetes/reshard.yaml
has_pod() { kubectl get pods -l job-name=peterka-reshard -o name | grep -q .; }
eventually has_pod
for claim in $(kubectl get job peterka-reshard -o 'jsonpath={..claimName}'); do kubectl get pvc "$claim" -o name; done
echo "The manifests pass on $("$tools/bin/kube-apiserver" --version), under the restricted pod security standard."
