# Workers that hold the shards in memory. They take no indexing, and need only to read the store.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: wsidask-query
spec:
  cluster: wsidask
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: tls, secret: {secretName: wsidask-tls}}
        - {name: cache, emptyDir: {}}
      containers:
        - name: worker
          image: wsidask
          args:
            - dask
            - worker
            - $(SCHEDULER)
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            - --resources=query=1
            - --memory-limit=16GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - configMapRef: {name: wsidask}
            - secretRef: {name: wsidask-reader}
          resources: {requests: {cpu: "4", memory: 16Gi}, limits: {memory: 16Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: cache, mountPath: /cache}
