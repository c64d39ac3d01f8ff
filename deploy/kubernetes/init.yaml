# Run it first, and after each change of the config, with `kubectl create`.
apiVersion: batch/v1
kind: Job
metadata: {generateName: crossfade-init-}
spec:
  ttlSecondsAfterFinished: 86400
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [1]}} # an answer, which a retry would not change
  template:
    metadata:
      labels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: init}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: init
          image: crossfade:local
          command: [migrator, init, --log-format, json]
          envFrom: [{secretRef: {name: crossfade}}]
          resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/crossfade, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: crossfade}}
        - {name: tmp, emptyDir: {}}
