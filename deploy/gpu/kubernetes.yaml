# Indexing workers with one GPU each, for the cluster in ../kubernetes. Set that cluster's own workers to
# `replicas: 0`, or they will take slides too. Build the image with the `models` extra:
#   docker build -f deploy/Dockerfile --build-arg EXTRAS=dicom,features,models,openslide -t wsidask-models .
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: wsidask-gpu
spec:
  cluster: wsidask
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      volumes:
        - {name: tls, secret: {secretName: wsidask-tls}}
        - {name: cache, emptyDir: {}}
      containers:
        - name: worker
          image: wsidask-models
          args:
            - dask
            - worker
            - $(SCHEDULER)
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=8
            - --resources=index=8
            - --memory-limit=32GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - configMapRef: {name: wsidask}
            - secretRef: {name: wsidask-writer}
            - secretRef: {name: wsidask-hub, optional: true}  # HF_TOKEN, for a gated model
          resources: {requests: {cpu: "8", memory: 32Gi}, limits: {memory: 32Gi, nvidia.com/gpu: "1"}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: cache, mountPath: /cache}
