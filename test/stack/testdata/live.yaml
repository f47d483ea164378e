credentialDelivery: live
externalDNSName: k8s.example.com
etcd:
  count: 7
  iam: {role: {managedPolicies: [{arn: "arn:aws:iam::aws:policy/AdministratorAccess"}]}}
controller:
  count: 3
  iam: {role: {managedPolicies: [{arn: "arn:aws:iam::aws:policy/AdministratorAccess"}]}}
worker:
  nodePools:
    - name: web
    # Its name starts with another pool's.
    - name: web-batch
      iam: {role: {managedPolicies: [{arn: "arn:aws:iam::aws:policy/AdministratorAccess"}]}}
