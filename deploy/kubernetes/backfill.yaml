# Run it in dual-write, with `kubectl create`. The pods share the ranges, and take over those of one that dies.
apiVersion: batch/v1
kind: Job
metadata: {generateName: crossfade-backfill-}
spec:
  parallelism: 4 # with no completions, the Job is done once its pods have ended and one has succeeded
  ttlSecondsAfterFinished: 604800
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [1]}} # an answer, which a retry would not change
  template:
    metadata:
      labels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: backfill}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: backfill
          image: crossfade:local
          command: [migrator, backfill, --log-format, json]
          envFrom: [{secretRef: {name: crossfade}}]
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/crossfade, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: crossfade}}
        - {name: tmp, emptyDir: {}}
