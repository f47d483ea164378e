clusterName: demo
region: us-west-2
s3URI: s3://bucket/prefix
amiId: ami-0123456789abcdef0
kmsKeyArn: arn:aws:kms:us-west-2:123456789012:key/first
additionalKmsKeyArns: [arn:aws:kms:eu-west-1:123456789012:key/second]
recoveryRecipients: [age1l90cgm47za8ymjep0kuytp65kcupts4ny8k72uc36qx6l0695ctq0snnx6]
keyAlgorithm: rsa-2048
tlsCADurationDays: 36500
tlsCertDurationDays: 36500
tlsBootstrap: {mode: expiring, ttl: 20m, maxWait: 3h}
authTokens: {publishRoster: true}
externalDNSName: k8s.example.com
internalDomainName: demo.example.internal
clusterDomain: k8s.local
serviceCIDR: 10.100.0.0/16
dnsServiceIP: 10.100.0.53
podCIDR: 10.200.0.0/16
customApiServerSettings: {additionalDnsSans: [b.example.com, a.example.com], additionalIPAddressSans: [192.0.2.7]}
vpc: {id: vpc-0123456789abcdef0}
vpcCIDR: 10.1.0.0/16
subnets:
  - {name: b, id: subnet-0123456789abcdef1, availabilityZone: us-west-2b, private: true}
  - {name: a, id: subnet-0123456789abcdef0, availabilityZone: us-west-2a, private: true}
  - {id: subnet-0123456789abcdef2, availabilityZone: us-west-2a}
apiLoadBalancer: {private: true}
hostedZoneId: Z0123456789
apiAccessAllowedSourceCIDRs: [198.51.100.0/24, 192.0.2.0/24]
sshAccessAllowedSourceCIDRs: [192.0.2.0/24]
keyName: ops
stackTags: {team: platform, cost: "012"}
kubernetesVersion: v1.35.0
containerd: {version: v2.1.5, sandboxImage: "registry.example.com/pause:3.10"}
mirrors: {kubernetes: "https://example.com/k", etcd: "https://example.com/e", containerd: "https://example.com/c"}
imageRepository: registry.example.com
kubeProxy: {flags: {v: 2}}
kubeDns: {version: v1.12.0, replicas: 3}
oidc: {issuerUrl: "https://id.example.com", clientId: kubernetes, usernameClaim: email, groupsClaim: groups}
apiServerFlags: {audit-log-maxage: 30}
controllerFlags: {v: 3}
kubeSchedulerFlags: {v: 4}
kubeletFlags: {max-pods: 50}
etcd:
  count: 3
  version: v3.6.6
  flags: {log-level: warn}
  dataVolume: {size: 40, type: gp2}
controller:
  count: 2
  instanceType: m7g.large
  nodeLabels: {tier: control}
worker:
  nodePools:
    - name: web
      instanceType: c7i.large
      rootVolume: {size: 50, type: gp2}
      subnets: [{name: b}]
      securityGroupIds: [sg-0123456789abcdef0]
      iam: {role: {managedPolicies: [{arn: "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore"}]}}
      autoScalingGroup: {minSize: 2, maxSize: 9, rollingUpdateMinInstancesInService: 1}
      autoscaling: {clusterAutoscaler: {enabled: true}}
      nodeLabels: {tier: web}
      taints: [{key: dedicated, value: web, effect: NoSchedule}]
      customFiles:
        - {path: /etc/app/key, credential: app-key, permissions: "0640"}
        - {path: /etc/motd, content: hello}
    - {name: gpu-large, count: 2}
