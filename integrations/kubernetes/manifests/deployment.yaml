# A second kube-scheduler and the extender, in one pod so that they talk over loopback.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slotwise
  namespace: slotwise
spec:
  # Two extenders would give out the same GPUs, even during an update.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {app: slotwise}
  template:
    metadata:
      labels: {app: slotwise}
    spec:
      serviceAccountName: scheduler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kube-scheduler
          image: kube-scheduler
          command:
            - kube-scheduler
            - --config=/etc/slotwise/scheduler-config.yaml
            - --secure-port=0
            # Room can come free with no event that makes kube-scheduler try a refused pod again.
            # The flag is deprecated, and last tested with 1.34.3. If a later kube-scheduler refuses
            # it, delete it: such a pod then waits up to five minutes.
            - --pod-max-in-unschedulable-pods-duration=15s
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/slotwise, readOnly: true}
        - name: extender
          image: slotwise-kubernetes
          command: [slotwise-kubernetes, --policy=bin-packing]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # A pod has one service account. This hides the scheduler's behind the extender's own.
            - name: extender-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      volumes:
        - name: config
          configMap: {name: scheduler-config}
        - name: extender-token
          secret: {secretName: extender-token}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: extender-token
  namespace: slotwise
  annotations:
    kubernetes.io/service-account.name: extender
