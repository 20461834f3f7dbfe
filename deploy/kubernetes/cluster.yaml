# The scheduler and the indexing workers, for the Dask operator.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: wsidask
spec:
  scheduler:
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: wsidask, dask.org/component: scheduler}
      # The operator finds ports by these names. It cannot scale workers down without the second.
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786}
        - {name: http-dashboard, protocol: TCP, port: 8787}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: tls, secret: {secretName: wsidask-tls}}
        - {name: cache, emptyDir: {}}
      containers:
        - name: scheduler
          image: wsidask
          args: [dask, scheduler, "--host=tls://0.0.0.0:8786", --no-dashboard, "--dashboard-address=0.0.0.0:8787"]
          ports: [{name: health, containerPort: 8787}]
          readinessProbe: {httpGet: {path: /health, port: health}}
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: cache, mountPath: /cache}
  worker:
    replicas: 4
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
            - --resources=index=4
            - --memory-limit=8GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - configMapRef: {name: wsidask}
            - secretRef: {name: wsidask-writer}
          resources: {requests: {cpu: "4", memory: 8Gi}, limits: {memory: 8Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: cache, mountPath: /cache}
