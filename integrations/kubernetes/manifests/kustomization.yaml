apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - admission.yaml
  - deployment.yaml
configMapGenerator:
  - name: scheduler-config
    namespace: slotwise
    files:
      - scheduler-config.yaml
images:
  # Set the tag to your cluster's version. The last one tested is below.
  - name: kube-scheduler
    newName: registry.k8s.io/kube-scheduler
    newTag: v1.34.3
  # Set this to where you pushed the image of ../Containerfile.
  - name: slotwise-kubernetes
    newName: example.invalid/slotwise-kubernetes
    newTag: 0.3.0
