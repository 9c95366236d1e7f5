# Needs a Secret named tempus-beat with CELERY_BROKER_URL and TEMPUS_DATABASE_URL. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tempus-beat
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: tempus-beat}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tempus-beat}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9808"
    spec:
      automountServiceAccountToken: false
      # Or a Service named tempus-metrics would set TEMPUS_METRICS_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tempus-beat}
      containers:
        - name: beat
          image: celery-tempus:0.2.0 # yours, built from beat/Dockerfile
          command: [celery, -A, service, beat, --loglevel=info]
          envFrom:
            - secretRef: {name: tempus-beat}
          env:
            - {name: TEMPUS_METRICS_HOST, value: 0.0.0.0}
            - {name: TEMPUS_METRICS_PORT, value: "9808"}
            - {name: TEMPUS_PROBE_HOST, value: 0.0.0.0}
            - {name: TEMPUS_PROBE_PORT, value: "8080"}
          ports:
            - {name: metrics, containerPort: 9808}
            - {name: probe, containerPort: 8080}
          # Not /ready: a restart does not mend a database that is down.
          startupProbe:
            httpGet: {path: /live, port: probe}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: probe}
            periodSeconds: 10
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /ready, port: probe}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tempus-beat
spec:
  minAvailable: 1
  # During a database outage no replica is ready, and that should not block draining a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tempus-beat}
