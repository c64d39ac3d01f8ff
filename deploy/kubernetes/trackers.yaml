apiVersion: apps/v1
kind: Deployment
metadata: {name: crossfade-tracker}
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: tracker}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: tracker}
    spec:
      terminationGracePeriodSeconds: 50
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: tracker}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: tracker
          image: crossfade:local
          command: [tracker, serve, --log-format, json]
          envFrom: [{secretRef: {name: crossfade}}]
          ports: [{name: http, containerPort: 8080}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          # Not /readyz: a restart does not cure a store that is down.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          # The Service must stop sending before the tracker stops listening.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/crossfade, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: crossfade}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: crossfade}
spec:
  selector: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: tracker}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: crossfade-tracker}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: crossfade, app.kubernetes.io/component: tracker}
