apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: flannel}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "holdfast:flannel"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: holdfast:flannel
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: holdfast:flannel
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: flannel}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: flannel}
data:
  net-conf.json: |
    {"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}
  write-cni-config: |
    #!/bin/sh
    set -eu
    until [ -s /run/flannel/subnet.env ]; do sleep 1; done
    . /run/flannel/subnet.env
    gateway=${FLANNEL_SUBNET%/*}
    subnet=${gateway%.*}.$((${gateway##*.} - 1))/${FLANNEL_SUBNET#*/}
    config=/etc/cni/net.d/10-flannel.conflist
    bridge='"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true'
    portmap='{"type": "portmap", "capabilities": {"portMappings": true}}'
    printf '{"cniVersion": "1.0.0", "name": "flannel", "plugins": [{%s, "mtu": %d, "ipam": {"type": "host-local", "subnet": "%s"}}, %s]}\n' \
    "$bridge" "$FLANNEL_MTU" "$subnet" "$portmap" >$config.new
    mv $config.new $config
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: kube-system
  name: flannel
  labels: {k8s-app: flannel}
spec:
  selector:
    matchLabels: {k8s-app: flannel}
  template:
    metadata:
      labels: {k8s-app: flannel}
    spec:
      serviceAccountName: flannel
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: flannel
          image: "ghcr.io/flannel-io/flannel:v0.28.4"
          command: [/opt/bin/flanneld, --kube-subnet-mgr, --ip-masq, --iface=$(NODE_IP)]
          lifecycle:
            postStart:
              exec:
                command: [/bin/sh, /etc/kube-flannel/write-cni-config]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            # The load balancer answers before kube-proxy runs, and without it.
            - {name: KUBERNETES_SERVICE_HOST, value: "api.demo.holdfast.internal"}
            - {name: KUBERNETES_SERVICE_PORT, value: "443"}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-flannel, readOnly: true}
            - {name: cni, mountPath: /etc/cni/net.d}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
      volumes:
        - name: config
          configMap: {name: flannel}
        - name: cni
          hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
