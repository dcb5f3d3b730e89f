# The manifests, for the GPU Operator 25.10 or later with its defaults. There a pod gets NVIDIA's
# runtime only by asking for it, so the policies can leave alone the pods that do not.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../manifests
patches:
  - target: {kind: ValidatingAdmissionPolicy, name: slotwise-visible-gpus}
    patch: |-
      - {op: test, path: /spec/variables/0/name, value: nvidiaIsDefaultRuntime}
      - {op: replace, path: /spec/variables/0/expression, value: "false"}
