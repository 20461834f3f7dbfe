# Indexes what is new, then compacts. A failed run is tried again, and does only what is left.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: wsidask-nightly
spec:
  schedule: "0 1 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 82800
      template:
        metadata:
          labels: {wsidask/client: "true"}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
          volumes:
            - {name: tls, secret: {secretName: wsidask-tls}}
            - {name: cache, emptyDir: {}}
          containers:
            - name: ingest
              image: wsidask
              args:
                - sh
                - -ec
                # Status 3 says that the run finished, and that `wsidask slides` lists some as failed.
                - |
                  wsidask index "$SLIDES" --store "$STORE" --scheduler "$SCHEDULER" || test $? = 3
                  wsidask compact "$STORE" --scheduler "$SCHEDULER"
              envFrom:
                - configMapRef: {name: wsidask}
                - secretRef: {name: wsidask-writer}
              resources: {requests: {cpu: "1", memory: 4Gi}, limits: {memory: 4Gi}}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: tls, mountPath: /tls, readOnly: true}
                - {name: cache, mountPath: /cache}
