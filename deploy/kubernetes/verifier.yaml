# Apply it once the backfill is done. It changes no event, and its Job fails if the stores differ.
apiVersion: batch/v1
kind: CronJob
metadata: {name: crossfade-verifier}
spec:
  schedule: "0 3 * * 0"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6
      podFailurePolicy:
        rules:
          - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
          - {action: FailJob, onExitCodes: {operator: In, values: [1]}} # an answer, which a retry would not change
      template:
        metadata:
          labels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: verifier}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: verifier
              image: crossfade:local
              command: [verifier, run, --log-format, json]
              envFrom: [{secretRef: {name: crossfade}}]
              resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 1Gi}}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: config, mountPath: /etc/crossfade, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: config, configMap: {name: crossfade}}
            - {name: tmp, emptyDir: {}}
