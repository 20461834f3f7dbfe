# A second fence beside TLS. A client's pod needs the label wsidask/client: "true".
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wsidask
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: wsidask}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: wsidask}
    - from:
        - podSelector:
            matchLabels: {wsidask/client: "true"}
      ports: [{port: 8786}]
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports: [{port: 8786}, {port: 8787}]
