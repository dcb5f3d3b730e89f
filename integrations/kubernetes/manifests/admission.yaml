# Keeps a tenant's pod on a shared node from seeing a GPU that it was not granted.
#
# NVIDIA's runtime gives a container whatever its NVIDIA_VISIBLE_DEVICES names. So the first policy
# ties that variable to the annotations, and the next two let only the extender write those.
#
# Tenants are all namespaces but kube-system, gpu-operator and those labelled slotwise/trusted=true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slotwise-visible-gpus
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers]
  matchConditions:
    # Other updates pass, so that a pod from before this policy can still be labelled or finalized.
    - name: could-gain-a-gpu
      expression: >-
        oldObject == null ||
        object.spec.?tolerations.orValue([]) != oldObject.spec.?tolerations.orValue([]) ||
        object.spec.?ephemeralContainers.orValue([]) != oldObject.spec.?ephemeralContainers.orValue([])
  variables:
    # Whether a pod with no runtimeClassName may get NVIDIA's runtime or hook on a shared node.
    # The overlay in ../gpu-operator turns it off.
    - name: nvidiaIsDefaultRuntime
      expression: "true"
    - name: containers
      expression: >-
        dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])) +
        dyn(object.spec.?ephemeralContainers.orValue([]))
    - name: asksForShare
      expression: >-
        variables.containers.exists(c, 'slotwise/milligpu' in c.?resources.?limits.orValue({}))
    - name: asksForForeignGpu
      expression: >-
        has(object.spec.resourceClaims) || variables.containers.exists(c,
          c.?resources.?limits.orValue({}).exists(name,
            (name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') ||
              name.startsWith('deviceclass.resource.kubernetes.io/')) &&
            c.resources.limits[name] != '0'))
    - name: namesCdiDevices
      expression: object.metadata.?annotations.orValue({}).exists(key, key.contains('cdi.k8s.io'))
    - name: hasMeansToGpu
      expression: >-
        variables.nvidiaIsDefaultRuntime || has(object.spec.runtimeClassName) ||
        variables.asksForShare || variables.asksForForeignGpu || variables.namesCdiDevices
    # A policy cannot look at nodes, so it goes by what lets a pod past their taint. An agent that
    # tolerates every taint and has no means to a GPU, such as a log collector, is left alone.
    - name: isChecked
      expression: >-
        variables.asksForShare || object.spec.?tolerations.orValue([]).exists(t,
          has(t.key) ? t.key == 'slotwise/shared' :
          t.?effect.orValue('NoSchedule') == 'NoSchedule' && variables.hasMeansToGpu)
    # An image's own value counts unless `env` overrides it, and of several entries the last wins.
    - name: unboundContainers
      expression: >-
        variables.containers.filter(c,
          !c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES') ||
          c.env.exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES' && e.?value.orValue('') != 'void' &&
            !(e.?valueFrom.?fieldRef.?fieldPath.orValue('') in [
              "metadata.annotations['slotwise/devices']", "metadata.annotations['slotwise/gpus']"])))
  validations:
    - expression: oldObject != null || !has(object.spec.nodeName) || !variables.hasMeansToGpu
      reason: Forbidden
      message: >-
        a pod that can get a GPU may not set nodeName, which ignores the slotwise/shared taint;
        use a nodeSelector on kubernetes.io/hostname
    - expression: "!variables.isChecked || !variables.asksForForeignGpu"
      reason: Forbidden
      message: >-
        a pod that can reach a slotwise/shared node may not ask for nvidia.com GPUs or resource
        claims; ask for slotwise/milligpu, or drop the toleration that lets it in
    - expression: "!variables.isChecked || size(variables.unboundContainers) == 0"
      reason: Forbidden
      messageExpression: >-
        'the pod can reach a slotwise/shared node, so container ' +
        string(variables.unboundContainers[0].name) + ' must set NVIDIA_VISIBLE_DEVICES in env: ' +
        "from the fieldRef metadata.annotations['slotwise/devices'], or to void for no GPU"
    - expression: "!variables.isChecked || !variables.namesCdiDevices"
      reason: Forbidden
      message: a pod that can reach a slotwise/shared node may not name devices in cdi.k8s.io annotations
    - expression: >-
        !variables.isChecked || !variables.containers.exists(c, c.?securityContext.?privileged.orValue(false))
      reason: Forbidden
      message: a pod that can reach a slotwise/shared node may not be privileged, since it would see every GPU
    - expression: >-
        !variables.isChecked || !variables.containers.exists(c,
          c.?volumeMounts.orValue([]).exists(m, m.mountPath.contains('nvidia-container-devices')))
      reason: Forbidden
      message: a pod that can reach a slotwise/shared node may not name devices by mounts in nvidia-container-devices
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slotwise-annotations
spec:
  matchConstraints:
    resourceRules:
      # A write to the status can change annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status]
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # A runtime reads cdi.k8s.io annotations again whenever a container starts.
    - name: guarded
      expression: >-
        ['slotwise/gpus', 'slotwise/devices', 'slotwise/node-gpus'] +
        variables.after.filter(key, oldObject != null && key.contains('cdi.k8s.io'))
    - name: changed
      expression: variables.guarded.filter(key, variables.before[?key] != variables.after[?key])
  validations:
    - expression: size(variables.changed) == 0
      reason: Forbidden
      messageExpression: >-
        'the annotation ' + string(variables.changed[0]) + ' decides which GPUs a pod sees; ' +
        'leave it out of a new pod, and do not change it later'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slotwise-bindings
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [bindings, pods/binding]
  matchConditions:
    - name: not-the-extender
      expression: request.userInfo.username != 'system:serviceaccount:slotwise:extender'
  validations:
    - expression: >-
        !object.metadata.?annotations.orValue({}).exists(key,
          key.startsWith('slotwise/') || key.contains('cdi.k8s.io'))
      reason: Forbidden
      message: only the slotwise extender may name GPUs in a Binding
    # A role with `*` on one namespace may bind pods, and a Binding ignores taints.
    - expression: authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
      reason: Forbidden
      message: only a scheduler of the whole cluster may bind a pod, since the node may be slotwise/shared
---
# The API server stores `1000m` as `1`, so a mistake can only be told by its size.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slotwise-tiny-asks
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      # The refusal of a pod would go to its controller, where nobody reads it.
      - apiGroups: [apps, batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, statefulsets, daemonsets, jobs, cronjobs]
  variables:
    - name: pod
      expression: >-
        dyn(object).spec.?jobTemplate.?spec.?template
          .or(dyn(object).spec.?template).orValue(dyn(object)).spec
    # A workload from before this policy can still be scaled, labelled or finalized.
    - name: isUnchanged
      expression: >-
        oldObject != null && variables.pod ==
          dyn(oldObject).spec.?jobTemplate.?spec.?template.or(dyn(oldObject).spec.?template).value().spec
    - name: tinyAsks
      expression: >-
        (variables.pod.containers + variables.pod.?initContainers.orValue([]))
          .map(c, string(c.?resources.?limits[?'slotwise/milligpu'].orValue('0')))
          .filter(ask, ask.matches('^([1-9]|1[0-6])$'))
  validations:
    - expression: size(variables.tinyAsks) == 0 || variables.isUnchanged
      reason: Forbidden
      messageExpression: >-
        'slotwise/milligpu is ' + variables.tinyAsks[0] + ', in thousandths of a GPU; ' +
        'for one whole GPU write 1000, not 1 or 1000m'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slotwise-visible-gpus
spec:
  policyName: slotwise-visible-gpus
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, gpu-operator]}
        - {key: slotwise/trusted, operator: NotIn, values: ["true"]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slotwise-annotations
spec:
  policyName: slotwise-annotations
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, gpu-operator]}
        - {key: slotwise/trusted, operator: NotIn, values: ["true"]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slotwise-bindings
spec:
  policyName: slotwise-bindings
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, gpu-operator]}
        - {key: slotwise/trusted, operator: NotIn, values: ["true"]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slotwise-tiny-asks
spec:
  policyName: slotwise-tiny-asks
  validationActions: [Deny]
