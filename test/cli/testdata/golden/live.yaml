clusterName: demo
region: us-west-2
kmsKeyArn: arn:aws:kms:us-west-2:123456789012:key/11111111-1111-1111-1111-111111111111
s3URI: s3://assets/clusters
amiId: ami-0123456789abcdef0
credentialDelivery: live
controller: {count: 3, drain: {timeout: 10m}}
worker:
  nodePools:
    - name: web
      drain: {timeout: 5m}
      rollingUpdate: {maxBatchSize: 5}
      autoScalingGroup: {minSize: 1, maxSize: 100}
      iam: {role: {managedPolicies: [{arn: "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore"}]}}
      customFiles:
        - {path: /etc/motd, content: hello}
        - {path: /etc/app/key, credential: app-key, restartUnits: [app, app-reload.target]}
oidc: {issuerUrl: "https://id.example.com", clientId: kubernetes, usernameClaim: email, groupsClaim: groups}
apiServerFlags: {anonymous-auth: "false", oidc-groups-prefix: "id:"}
podNetwork: {enabled: true}
